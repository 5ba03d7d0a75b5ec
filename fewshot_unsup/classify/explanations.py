"""Explains a prediction by its nearest labeled examples and by a patch attribution."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup.classify.attribution import compute_heat_map
from fewshot_unsup.classify.cross_validation import check_finite
from fewshot_unsup.classify.examples import Name
from fewshot_unsup.images import Images, Label
from fewshot_unsup.images.io.errors import DecodeErrors, report_decode_errors
from fewshot_unsup.methods import LinearProbe, Method
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.nn.inference import InferenceRunner


class LabeledExample(NamedTuple):
    """One of a classifier's examples.

    Attributes:
        name: Its file, or its index if it has none. After `Classifier.load`, a file is only its name.
        label: Its class.
        content_hash: The hash of its content, or "" if that is unknown.
    """

    name: Name
    label: Label
    content_hash: str


@dataclass(frozen=True, eq=False)
class Explanation:
    """Why one image got its prediction. `Classifier.explain_predictions` returns them.

    Attributes:
        path: The image's file, if it has one.
        label: The predicted class.
        probability: The probability of that class.
        neighbors: The labeled examples of any class that are nearest in the embedding, the nearest first.
        image: (C, H, W) the preprocessed image, or (d,) for a feature vector.
        heat_map: (rows, columns) each patch's estimated contribution to the log-odds of `label`. It covers `image`.
            A negative value is evidence against the class. For a feature vector it is None.

    Example:
        >>> [explanation] = classifier.explain_predictions(["a.jpg"])
        >>> explanation.label in classifier.classes
        True
    """

    path: Path | None
    label: Label
    probability: float
    neighbors: tuple[LabeledExample, ...]
    image: Tensor = field(repr=False)
    heat_map: Tensor | None = field(repr=False)


@dataclass(frozen=True)
class Explainer:
    """The parts of a `Classifier` that explanations need. `embeddings` (m, e) has a row for each of `examples`."""

    method: Method
    adapted: Adapted
    temperature: float
    classes: Sequence[Label]
    examples: Sequence[LabeledExample]
    embeddings: Tensor | None
    device: torch.device

    def explain_images(self, images: Images, neighbor_count: int, progress: bool) -> list[Explanation]:
        """Return an explanation of each image, or raise one error that lists every unreadable file."""
        errors: DecodeErrors = {}
        explanations: list[Explanation] = []
        for batch in images.iter_batches(errors, progress=progress):
            for image in batch:
                with InferenceRunner(self.method, self.device).use_eval_mode():
                    path = images.paths[len(explanations)] if images.paths else None
                    explanations.append(self._explain_image(convert_to_float(image), path, neighbor_count))
        report_decode_errors(images.paths or (), errors)
        return explanations

    def _explain_image(self, image: Tensor, path: Path | None, neighbor_count: int) -> Explanation:
        inputs = self.method.as_input(image.detach().to(self.device))
        logits, features = self.method.predict_with_features(self.adapted, inputs[None, None])
        probabilities = (logits[0] / self.temperature).softmax(1)
        check_finite(probabilities)
        target = int(probabilities.argmax())
        compute_log_odds = partial(self._compute_log_odds, target=target)
        backbone = getattr(self.method, "backbone", None)
        return Explanation(
            path=path,
            label=self.classes[target],
            probability=float(probabilities[0, target]),
            neighbors=self._find_neighbors(features, neighbor_count),
            image=image.detach().cpu(),
            heat_map=compute_heat_map(compute_log_odds, inputs, backbone) if image.ndim == 3 else None,
        )

    def _find_neighbors(self, features: Tensor, count: int) -> tuple[LabeledExample, ...]:
        """Return the `count` examples nearest to the backbone's `features` (1, 1, d)."""
        if self.embeddings is None:
            return ()
        embedding = LinearProbe.project_features(self.adapted, features)[0].cpu()
        distances = (self.embeddings - embedding).norm(dim=1)
        return tuple(self.examples[index] for index in distances.argsort(stable=True)[:count].tolist())

    def _compute_log_odds(self, images: Tensor, target: int) -> Tensor:
        """Return the summed log-odds of class `target`. Unlike a probability, their gradient does not saturate."""
        logits = self.method.predict(self.adapted, images[None])[0] / self.temperature
        is_other = torch.arange(logits.shape[1], device=logits.device) != target
        return (logits[:, target] - logits[:, is_other].logsumexp(1)).sum()
