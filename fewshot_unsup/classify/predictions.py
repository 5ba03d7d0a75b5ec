"""A classifier's predictions."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.classify import outputs
from fewshot_unsup.classify.accuracy import Accuracy
from fewshot_unsup.classify.audit import Groups, compute_accuracy, compute_metrics, estimate_grouped_proportions
from fewshot_unsup.classify.drift import DriftDetector, DriftReport
from fewshot_unsup.classify.summary import PredictionSummary
from fewshot_unsup.images import Label, LabelTable, Picks, read_table
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.labels.values import normalize_label
from fewshot_unsup.statistics import Metrics, ProportionEstimate


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """One prediction for each image, in the order given.

    Attributes:
        probabilities: (n, classes).
        classes: The name of each column.
        threshold: A label is None, for "none of these", where its probability is below this.
        paths: The file of each image, if they came from files.
        skipped: Files that could not be read. They have no prediction, and are not in `paths`.
        scores: (n,) the out-of-distribution (OOD) score: the higher, the less like the images that the model knows.
        limit: A label is None where its score is above this. `reject=` sets it.
        examples: The indices of images that the classifier had labels for. An audit leaves them out.
        hashes: The content hash of each image, if it is known.
        drift_detector: The classifier's, if it has one.
        drift_residuals: (n, k) its output for each image, so that `detect_drift` embeds nothing.
    """

    probabilities: Tensor
    classes: tuple[Label, ...]
    threshold: float = 0.0
    paths: tuple[Path, ...] | None = None
    skipped: tuple[Path, ...] = ()
    scores: Tensor | None = None
    limit: float = math.inf
    examples: frozenset[int] = frozenset()
    hashes: tuple[str, ...] | None = None
    drift_detector: DriftDetector | None = None
    drift_residuals: Tensor | None = None

    @cached_property
    def labels(self) -> list[Label | None]:
        """The likeliest class of each image, or None for "none of these"."""
        is_accepted = self.confidence.double() >= self.threshold
        if self.scores is not None:
            is_accepted &= self.scores <= self.limit
        rows = zip(self.probabilities.argmax(1).tolist(), is_accepted.tolist(), strict=True)
        return [self.classes[index] if accepted else None for index, accepted in rows]

    @property
    def confidence(self) -> Tensor:
        """(n,) the probability of the likeliest class."""
        return self.probabilities.amax(1)

    def apply_labels(self, labels: LabelTable) -> "Predictions":
        """Return a copy in which your label replaces each prediction that contradicts it, with probability 1.

        Raises:
            ValueError: If a row cannot be matched, or a label is not among the classes.

        Example:
            >>> predictions.apply_labels({0: "oak"}).labels[0]
            'oak'
        """
        columns = {normalize_label(name): column for column, name in enumerate(self.classes)}
        columns_by_image = {}
        keys = [content_hash or index for index, content_hash in enumerate(self.hashes or [""] * len(self))]
        for index, label in read_table(labels, self.paths, len(self), self.hashes).by_index.items():
            if normalize_label(label) not in columns:
                raise ValueError(f"The label {label!r} is not among the classes {self.classes}. Adapt again first.")
            columns_by_image[keys[index]] = columns[normalize_label(label)]
        probabilities = self.probabilities.clone()
        scores = None if self.scores is None else self.scores.clone()
        for index, key in enumerate(keys):
            if key in columns_by_image and self.labels[index] != self.classes[columns_by_image[key]]:
                probabilities[index] = 0
                probabilities[index, columns_by_image[key]] = 1
                if scores is not None:
                    scores[index] = 0
        return replace(self, probabilities=probabilities, scores=scores)

    def audit(self, count: int = 30, seed: int = 0) -> Picks:
        """Draw a random sample to label, for `accuracy`, `compute_metrics` and `estimate_proportions`.

        30 labels give the accuracy to about 14 points either way, and 100 to about 8.

        Returns:
            `count` images, or all if there are fewer. None is one of the classifier's own examples.

        Example:
            >>> predictions.audit(10).to_csv("audit.csv")  # Fill it in, and pass it to `accuracy`.
        """
        check_counts(count=count)
        # A random stream of its own, independent of the one with which a pool of this seed was subsampled.
        order = np.random.default_rng([seed, len(self)]).permutation(len(self)).tolist()
        indices = [index for index in order if index not in self.examples][:count]
        return Picks(indices, self.paths, len(self), all_hashes=self.hashes)

    def accuracy(self, labels: LabelTable) -> Accuracy:
        """Return the fraction of the labelled images that are predicted correctly, with its 95% interval.

        It holds for all the images if those were drawn at random. The classifier's own examples do not count. None is
        correct only for a label that is not among the classes.

        Raises:
            ValueError: If no other image is labelled, or a row cannot be matched.

        Example:
            >>> predictions.audit(10).to_csv("audit.csv")  # Fill it in.
            >>> low, high = predictions.accuracy("audit.csv").interval
        """
        return compute_accuracy(self, labels)

    def compute_metrics(self, labels: LabelTable) -> Metrics:
        """Return each class's precision and recall with 95% intervals, and the confusion matrix.

        Args:
            labels: The labels of the images of `audit`.

        Raises:
            ValueError: If a row cannot be matched, or the labelled images are evidently not a random sample.

        Example:
            >>> predictions.audit(10).to_csv("audit.csv")  # Fill it in.
            >>> recall = predictions.compute_metrics("audit.csv").recall["oak"]
        """
        return compute_metrics(self, labels)

    def estimate_proportions(self, labels: LabelTable, groups: Groups | None = None) -> ProportionEstimate:
        """Return each class's fraction and count with 95% intervals, corrected for the model's errors by an audit.

        Args:
            labels: The labels of the images of `audit`. They may name classes that the classifier lacks.
            groups: A group for each image, such as its slide or site, or a function from its path to its group.

        Raises:
            ValueError: If a row cannot be matched, or the labelled images are evidently not a random sample.

        Example:
            >>> predictions.audit(10).to_csv("audit.csv")  # Fill it in.
            >>> estimate = predictions.estimate_proportions("audit.csv", groups=lambda path: path.parent.name)
            >>> low, high = estimate.groups["unlabelled"].intervals["oak"]
        """
        return estimate_grouped_proportions(self, labels, groups)

    def detect_drift(self, indices: Sequence[int] | None = None) -> DriftReport:
        """Test whether these images differ from the pool, as after a change of camera, lighting, focus or compression.

        A change in class proportions alone is not drift. No image is read again.

        Args:
            indices: Test only these images, such as those of one site, or those that `Pool.add_images` appended.

        Returns:
            The verdict, its p-value, and the images that show the change most strongly.

        Raises:
            ValueError: For a single image, or unless `Pool.adapt` made the classifier from at least 20 images.

        Example:
            >>> classifier = fu.Pool.learn("unlabelled/").adapt({"0.jpg": "oak", "1.jpg": "birch"})
            >>> classifier.predict("unlabelled/").detect_drift(range(20, 30)).is_drifted
            False
        """
        if self.drift_detector is None or self.drift_residuals is None:
            raise ValueError(
                "detect_drift needs the statistics of a pool of at least 20 different images, and this classifier has "
                "none. Make it with Pool.learn(images).adapt(labels)."
            )
        rows = list(range(len(self)) if indices is None else map(int, indices))
        return self.drift_detector.test_residuals(self.drift_residuals, self.paths, rows)

    def calibration_error(self, true_labels: Sequence[Label] | Tensor) -> float:
        """Return the expected calibration error: the mean gap between confidence and accuracy over ten bins.

        Raises:
            ValueError: Unless there is one true label for each image.

        Example:
            >>> gap = classifier.predict(["a.jpg", "b.png"]).calibration_error(["oak", "birch"])
        """
        targets = true_labels.tolist() if isinstance(true_labels, Tensor) else list(true_labels)
        if len(targets) != len(self) or not set(targets) & set(self.classes):
            raise ValueError(
                f"true_labels must be {len(self)} of {self.classes}, but got {len(targets)}: {targets[:3]}..."
            )
        pairs = zip(self.probabilities.argmax(1).tolist(), targets, strict=True)
        is_correct = torch.tensor([self.classes[index] == target for index, target in pairs])
        bins = (10 * self.confidence).long().clamp_max(9)
        gaps = torch.bincount(bins, self.confidence - is_correct.float())
        return float(gaps.abs().sum() / len(self))

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the predictions as a table, for `pandas.DataFrame`.

        Returns:
            The columns: "image" (its path or index), "label", "confidence", "p(NAME)" for each class, and "score".

        Example:
            >>> list(predictions.to_dict())
            ['image', 'label', 'confidence', 'p(birch)', 'p(oak)', 'score']
        """
        columns: dict[str, list[Any]] = {
            "image": list(range(len(self)) if self.paths is None else map(str, self.paths)),
            "label": list(self.labels),
            "confidence": self.confidence.tolist(),
        }
        for name, probabilities in zip(self.classes, self.probabilities.T.tolist(), strict=True):
            columns[f"p({name})"] = probabilities
        if self.scores is not None:
            columns["score"] = self.scores.tolist()
        return columns

    def to_csv(self, path: PathLike) -> None:
        """Write the table of `to_dict`, and each image's content hash if known. "None of these" is a blank label.

        Raises:
            FileExistsError: If `path` may hold a person's labels, as edited predictions do.

        Example:
            >>> predictions.to_csv("predictions.csv")
        """
        outputs.write_predictions_csv(self, path)

    def to_folders(self, folder: PathLike) -> None:
        """Copy each image into a subdirectory named for its class, or "none of these". Nothing is moved or overwritten.

        Characters that a directory's name cannot hold become "_", and a name that is taken gets a number.

        Raises:
            FileExistsError: If an image is there already, under another class. Nothing is then copied.
            ValueError: If the images did not come from files, or a file has changed since it was classified.

        Example:
            >>> predictions.to_folders("sorted/")
        """
        outputs.copy_to_class_directories(self, Path(folder).expanduser())

    def __len__(self) -> int:
        return len(self.probabilities)

    def __repr__(self) -> str:
        return repr(PredictionSummary(Counter(self.labels), self.skipped))
