"""A method that has adapted to named classes."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import resolve_device
from fewshot_unsup._utils.validation import check_counts, check_fractions
from fewshot_unsup.classify.accuracy import Accuracy
from fewshot_unsup.classify.cluster_scorer import ClusterScorer
from fewshot_unsup.classify.cross_validation import check_finite
from fewshot_unsup.classify.drift import DriftDetector, DriftReport
from fewshot_unsup.classify.example_identity import find_by_hash, find_by_name, hash_examples, shorten_names
from fewshot_unsup.classify.examples import Name
from fewshot_unsup.classify.explanations import Explainer, Explanation, LabeledExample
from fewshot_unsup.classify.export import export_model
from fewshot_unsup.classify.held_out import HeldOut
from fewshot_unsup.classify.inference_module import InferenceModule
from fewshot_unsup.classify.ood import NeighborScorer, OODScorer
from fewshot_unsup.classify.predictions import Predictions
from fewshot_unsup.classify.streaming import stream_predictions
from fewshot_unsup.classify.summary import PredictionSummary
from fewshot_unsup.images import Images, ImageSet, ImageSource, InputForm, Label, as_images
from fewshot_unsup.images.identity import hash_images
from fewshot_unsup.images.io.bit_depth import NATIVE_RANGE
from fewshot_unsup.images.io.errors import DecodeErrors, report_decode_errors
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.sources import iter_source_chunks
from fewshot_unsup.methods import Method
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.nn.module_copy import copy_module
from fewshot_unsup.storage.archive import read_archive, write_archive
from fewshot_unsup.storage.serialization import deserialize_model, serialize_model

_MAX_REPR_CLASSES = 30


class EmbeddedImages(ABC):
    """Images whose features are already computed, as a `Pool`'s are."""

    paths: tuple[Path, ...] | None
    hashes: tuple[str, ...] | None
    skipped: tuple[Path, ...]

    @abstractmethod
    def get_cached_features(self, method: Method) -> Tensor | None:
        """Return the features (n, d), or None unless the backbone of `method` computed them."""

    def get_cached_projection(self, adapted: Adapted) -> Tensor | None:
        """Return `LinearProbe.project_features` (n, e) of the cached features, or None unless that is cached too."""
        return None

    @abstractmethod
    def get_source(self) -> ImageSource:
        """Return the images themselves."""


class _Outputs(NamedTuple):
    """A row of `values` for each readable image, with its path and content hash where they are known."""

    values: Tensor
    paths: tuple[Path, ...] | None
    hashes: tuple[str, ...] | None
    skipped: tuple[Path, ...]


@final
@dataclass(eq=False, repr=False)
class Classifier:
    """An independent snapshot that classifies images. `Pool.adapt` and `MetaLearner.adapt` make it.

    It is always inductive, and computes in full precision so that other machines agree with it.

    Attributes:
        classes: The class names, sorted.
        temperature: Divides the logits, to calibrate them.
        held_out: Cross-validation results on the labeled examples. None if every class has only one.
        examples: The file or index of each labeled example. After `load`, a file is only its name.
        picked_from: The size of the collection that those indices refer to.
        example_hashes: The content hash of each example, or "" if it is unknown. An audit excludes those images.
        example_embeddings: (m, e) the features of each example, for explanations. They are not exported.
        example_targets: (m,) indices into `classes`.
        teacher_agreement: After `Pool.distill_classifier`, how often it matches its teacher on held-out images.

    Example:
        >>> classifier = learner.adapt("labelled/")
        >>> classifier.classes
        ('birch', 'oak')
    """

    method: Method
    adapted: Adapted
    classes: tuple[Label, ...]
    temperature: float
    held_out: HeldOut | None
    device: torch.device
    ood_scorer: OODScorer | None = None
    examples: list[Name] = field(default_factory=list)
    picked_from: int | None = None
    example_hashes: list[str] = field(default_factory=list)
    example_embeddings: Tensor | None = None
    example_targets: Tensor | None = None
    drift_detector: DriftDetector | None = None
    teacher_agreement: Accuracy | None = None

    @property
    def form(self) -> InputForm:
        """The preprocessing config: the size, channels and intensity range that images are converted to."""
        return self.method.input_form()

    def predict(
        self,
        images: ImageSource | EmbeddedImages,
        *,
        reject: float = 0.0,
        threshold: float = 0.0,
        skip_unreadable: bool = False,
        progress: bool = True,
    ) -> Predictions:
        """Classify any number of images, in batches.

        Args:
            images: Any source of images, a single one, or a `Pool`, whose features are used as they are.
            reject: Predict None, "none of these", for out-of-distribution (OOD) images and classes that have no label.
                About this fraction of valid images is rejected with them: try 0.05.
            threshold: Also predict None where the likeliest class has a lower probability than this.
            skip_unreadable: Skip damaged files with a warning. By default they are an error that names them all.
            progress: Show a progress bar if it takes more than a second.

        Returns:
            A prediction for each image, in the order given.

        Raises:
            UnreadableImagesError: If a file cannot be decoded, unless `skip_unreadable`.
            ValueError: If the images cannot be converted to `form`, or there are too few examples for `reject`.

        Example:
            >>> predictions = classifier.predict(["a.jpg", "b.png"], reject=0.05)
            >>> first, second = predictions.labels  # Each is one of the classes, or None.
        """
        check_fractions(threshold=threshold)
        ood_threshold = self._compute_ood_threshold(reject)
        outputs = self._run_inference(images, skip_unreadable, progress)
        probabilities, scores, residuals = outputs.values.tensor_split([len(self.classes), len(self.classes) + 1], 1)
        check_finite(probabilities)
        return Predictions(
            probabilities.contiguous(),
            self.classes,
            threshold,
            paths=outputs.paths,
            skipped=outputs.skipped,
            scores=scores[:, 0] if self.ood_scorer else None,
            limit=ood_threshold,
            examples=self._find_example_indices(outputs),
            hashes=outputs.hashes,
            drift_detector=self.drift_detector,
            drift_residuals=residuals,
        )

    def predict_to_csv(
        self,
        images: PathLike | Iterable[PathLike],
        path: PathLike,
        *,
        reject: float = 0.0,
        threshold: float = 0.0,
        skip_unreadable: bool = False,
        progress: bool = True,
    ) -> PredictionSummary:
        """Do `predict(images).to_csv(path)` for a directory or paths in bounded memory. Call it again to resume.

        Finished chunks are kept in a hidden directory next to `path` until the CSV is complete. One is reused only for
        the same classifier, arguments and unchanged files. Under `torchrun`, the ranks share the chunks.

        Returns:
            The number of images of each class, the skipped files, and a drift test.

        Raises:
            FileExistsError: If `path` may hold a person's labels or exceeds 32 MiB, or another run is writing it.
            UnreadableImagesError: At the first chunk with a file that cannot be decoded, unless `skip_unreadable`.

        Example:
            >>> len(classifier.predict_to_csv("unlabelled/", "predictions.csv"))
            30
        """
        return stream_predictions(self, images, Path(path).expanduser(), reject, threshold, skip_unreadable, progress)

    def detect_drift(
        self, images: ImageSource | EmbeddedImages, *, skip_unreadable: bool = False, progress: bool = True
    ) -> DriftReport:
        """Test whether a batch differs from the pool, as after a change of camera, lighting, focus or compression.

        A change in class proportions alone is not drift. This is `predict(images).detect_drift()`.

        Returns:
            The verdict, its p-value, and the images that show the change most strongly.

        Raises:
            ValueError: For a single image, or unless `Pool.adapt` made this classifier from at least 20 images.

        Example:
            >>> classifier = fu.Pool.learn("unlabelled/").adapt({"0.jpg": "oak", "1.jpg": "birch"})
            >>> classifier.detect_drift("unlabelled/").is_drifted
            False
        """
        return self.predict(images, skip_unreadable=skip_unreadable, progress=progress).detect_drift()

    def explain_predictions(
        self, images: ImageSource, *, neighbor_count: int = 3, progress: bool = True
    ) -> list[Explanation]:
        """Return each image's prediction, its nearest labeled examples, and a heat map of the patches that decided.

        It takes 3 to 15 times as long as `predict`. `fu.plots.explanations` shows the result.

        Args:
            images: Any source of images, or a single one.
            neighbor_count: The number of labeled examples for each image. Files of formats 1 and 2 store none.
            progress: Show a progress bar if it takes more than a second.

        Raises:
            UnreadableImagesError: If a file cannot be decoded.
            ValueError: If the images cannot be converted to `form`.

        Example:
            >>> [explanation] = classifier.explain_predictions(["a.jpg"])
            >>> len(explanation.neighbors)
            3
        """
        check_counts(0, neighbor_count=neighbor_count)
        targets = [] if self.example_targets is None else self.example_targets.tolist()
        labels = [self.classes[target] for target in targets]
        examples = list(map(LabeledExample, self.examples, labels, self.example_hashes))
        explainer = Explainer(
            self.method, self.adapted, self.temperature, self.classes, examples, self.example_embeddings, self.device
        )
        chunks = self._iter_preprocessed_chunks(images)
        return [result for chunk in chunks for result in explainer.explain_images(chunk, neighbor_count, progress)]

    def save(self, path: PathLike) -> None:
        """Write the weights, adapted state, preprocessing config and class names to one file, with no absolute path.

        Example:
            >>> classifier.save("trees.fsu")
        """
        names = shorten_names(self.examples)
        held_out = self.held_out and self.held_out.to_dict() | {"names": [names[name] for name in self.held_out.names]}
        contents = {
            "model": serialize_model(self.method),
            "adapted": self.adapted,
            "classes": self.classes,
            "temperature": self.temperature,
            "held_out": held_out,
            "strangeness": self.ood_scorer.to_dict() if isinstance(self.ood_scorer, NeighborScorer) else None,
            "cluster_scorer": self.ood_scorer.to_dict() if isinstance(self.ood_scorer, ClusterScorer) else None,
            "drift_detector": self.drift_detector and self.drift_detector.to_dict(),
            "examples": [names[name] for name in self.examples],
            "picked_from": self.picked_from,
            "example_hashes": self.example_hashes or hash_examples(self.examples),
            "example_embeddings": self.example_embeddings,
            "example_targets": self.example_targets,
            "teacher_agreement": self.teacher_agreement and list(self.teacher_agreement),
        }
        write_archive(path, "Classifier", contents)

    @staticmethod
    def load(
        path: PathLike,
        *,
        backbone: nn.Module | None = None,
        method: Method | None = None,
        device: torch.device | str | None = None,
    ) -> "Classifier":
        """Read a saved classifier. If its `backbone` or `method` is your own, pass a fresh instance of it.

        Returns:
            A classifier that gives the saved one's predictions.

        Raises:
            ValueError: If the file is damaged, or the rebuilt model's outputs differ from the saved ones.

        Example:
            >>> classifier.save("trees.fsu")
            >>> fu.Classifier.load("trees.fsu").classes
            ('birch', 'oak')
        """
        saved = read_archive(path, "Classifier")
        device = resolve_device(device)
        backbone = None if backbone is None else copy_module(backbone)
        method = copy.deepcopy(method)
        method = deserialize_model(saved["model"], backbone, method).to(device)
        adapted = {name: tensor.to(device) for name, tensor in saved["adapted"].items()}
        classes = tuple(saved["classes"])
        held_out = saved["held_out"] and HeldOut.from_dict(saved["held_out"], classes)
        neighbor_scorer = saved["strangeness"] and NeighborScorer.from_dict(saved["strangeness"]).to(device)
        cluster_scorer = saved["cluster_scorer"] and ClusterScorer.from_dict(saved["cluster_scorer"]).to(device)
        return Classifier(
            method,
            adapted,
            classes,
            saved["temperature"],
            held_out,
            device,
            ood_scorer=neighbor_scorer or cluster_scorer,
            examples=[Path(name) if isinstance(name, str) else name for name in saved["examples"]],
            picked_from=saved["picked_from"],
            example_hashes=saved["example_hashes"],
            example_embeddings=saved["example_embeddings"],
            example_targets=saved["example_targets"],
            drift_detector=saved["drift_detector"] and DriftDetector.from_dict(saved["drift_detector"]).to(device),
            teacher_agreement=saved["teacher_agreement"] and Accuracy(*saved["teacher_agreement"]),
        )

    def export(self, path: PathLike, *, preprocessing: bool = True) -> None:
        """Write a program that runs without this package: ONNX for ".onnx", or `torch.export`'s for ".pt2".

        It maps float32 "images" (n, channels, height, width) in [0, 1] to probabilities (n, classes), and in ONNX also
        to OOD scores (n,). Its metadata "classifier.json" holds the classes and the shape, "form.json" all of `form`,
        and "limits.json" the scores that 1%, 5% and 10% of valid images exceed.

        Args:
            path: The output file. ONNX weights of over 1.5 GiB go in a second file, with ".data" added to this name.
            preprocessing: Give an ONNX model the alternative input "pixels": one uint8 image (height, width, channels)
                of any size, which it resizes, pads and scales as `predict` does. This needs ONNX's optional inputs.

        Raises:
            ValueError: For any other suffix.

        Example:
            >>> classifier.export("trees.pt2")
        """
        with InferenceRunner(self.method, self.device).use_eval_mode():
            model = copy.deepcopy(InferenceModule(self.method, self.adapted, self.temperature, self.ood_scorer)).cpu()
        rejection_rates = (0.01, 0.05, 0.1) if self.ood_scorer and self.ood_scorer.can_reject else ()
        metadata = {
            "classifier.json": {"classes": self.classes, "shape": self.form.shape},
            "form.json": {key: value for key, value in self.form.to_dict().items() if value != math.inf},
            "limits.json": {rate: self._compute_ood_threshold(rate) for rate in rejection_rates},
        }
        export_model(model, self.form, metadata, Path(path).expanduser(), preprocessing)

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.form.shape))
        names = ", ".join(map(str, self.classes[:_MAX_REPR_CLASSES]))
        if len(self.classes) > _MAX_REPR_CLASSES:
            names += f" and {len(self.classes) - _MAX_REPR_CLASSES} more"
        quality = self.held_out or "With one example of each class, it is neither assessed nor calibrated."
        if self.teacher_agreement:
            quality = f"Agreement with its teacher on held-out images: {self.teacher_agreement}"
        return f"Classifier ({type(self.method).__name__}, {shape} inputs): {names}\n{quality}"

    def _run_inference(self, images: ImageSource | EmbeddedImages, skip_unreadable: bool, progress: bool) -> _Outputs:
        """Run the head on cached features if there are any, else the whole model on the pixels."""
        model = InferenceModule(self.method, self.adapted, self.temperature, self.ood_scorer, self.drift_detector)
        runner = InferenceRunner(self.method, self.device)
        skipped = images.skipped if isinstance(images, ImageSet | EmbeddedImages) else ()
        if isinstance(images, EmbeddedImages):
            features = images.get_cached_features(self.method)
            if features is not None:
                with runner.use_eval_mode():
                    values = model.predict_features(features, images.get_cached_projection(self.adapted), self.device)
                return _Outputs(values, images.paths, images.hashes, skipped)
            images = images.get_source()
        errors: DecodeErrors = {}
        batches = []
        hashes: list[str] = []
        for chunk in self._iter_preprocessed_chunks(images):
            batches.append(runner.map_images(model.predict_images, chunk, unreadable=errors, progress=progress).cpu())
            hashes += () if chunk.paths else hash_images(chunk)
        all_paths = chunk.paths or ()
        report_decode_errors(all_paths, errors, skip_unreadable)
        paths = tuple(path for index, path in enumerate(all_paths) if index not in errors)
        skipped += tuple(all_paths[index] for index in sorted(errors))
        return _Outputs(torch.cat(batches), paths or None, tuple(hashes) or None, skipped)

    def _iter_preprocessed_chunks(self, images: ImageSource) -> Iterator[Images]:
        # No image's prediction may depend on the intensity range of the others.
        config = replace(self.form, levels=self.form.levels or NATIVE_RANGE)
        # Color cannot matter to classes that were learned from grayscale examples.
        return (as_images(source, config, drop_colour=True) for source in iter_source_chunks(images))

    def _compute_ood_threshold(self, reject: float) -> float:
        if not 0 <= reject < 1:
            raise ValueError(f"reject is the fraction of valid images to lose, such as 0.05, but got {reject!r}.")
        if reject == 0:
            return math.inf
        if self.ood_scorer is None:
            raise ValueError("reject= needs OOD references, which this file of format 1 lacks. Adapt again.")
        return self.ood_scorer.compute_threshold(reject)

    def _find_example_indices(self, outputs: _Outputs) -> frozenset[int]:
        unhashed = [name for name, content_hash in zip_longest(self.examples, self.example_hashes) if not content_hash]
        by_name = find_by_name(unhashed, outputs.paths, len(outputs.values) == self.picked_from)
        return frozenset(by_name | find_by_hash(self.example_hashes, outputs.paths, outputs.hashes))
