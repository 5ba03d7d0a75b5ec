"""The cross-validation results of a classifier."""

import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup._utils.validation import check_positive
from fewshot_unsup.classify.accuracy import Accuracy
from fewshot_unsup.classify.examples import Name
from fewshot_unsup.classify.predictions import Predictions
from fewshot_unsup.images import Label

# With more classes, the confusion matrix is too wide to print.
_MAX_PRINTED_CLASSES = 30
# Classes count as well separated from this agreement on. A margin is then an outlier if it is this many median
# absolute deviations below the median.
_MIN_AGREEMENT = 0.85
_OUTLIER_DEVIATIONS = 7


class Mistake(NamedTuple):
    """A suspected label error. `probability` is the held-out probability of `label`, and `likelier` the prediction."""

    image: Name
    label: Label
    likelier: Label
    probability: float


@dataclass(frozen=True, eq=False, repr=False)
class HeldOut:
    """The cross-validated prediction for each labeled example, except the only example of a class.

    Near-duplicates are held out together.

    Attributes:
        probabilities: (n, classes), calibrated.
        truth: (n,) indices into `classes`.
        classes: The class names.
        folds: The number of folds: n for leave-one-out, and fewer where that would be slow.
        names: The file or index of each example.
        picked: Whether the examples may come from active learning. Each is then isolated in feature space, so
            these predictions do not estimate the classifier's accuracy. Use `Predictions.audit`.
    """

    probabilities: Tensor
    truth: Tensor
    classes: tuple[Label, ...]
    folds: int
    names: list[Name] = field(default_factory=list)
    picked: bool = False

    @property
    def confusion(self) -> Tensor:
        """The confusion matrix (classes, classes). Rows are labels, and columns are predictions."""
        class_count = len(self.classes)
        cells = self.truth * class_count + self.probabilities.argmax(1)
        return torch.bincount(cells, minlength=class_count**2).view(class_count, class_count)

    @property
    def agreement(self) -> float:
        """The fraction of predictions that equal their label. It compares models on the same examples."""
        return float(self._is_correct.double().mean())

    @property
    def accuracy(self) -> float:
        """The estimated accuracy of the classifier, or NaN if `picked`."""
        return self._mask_if_picked(self.agreement)

    @property
    def balanced_accuracy(self) -> float:
        """The mean per-class recall, or NaN if `picked`."""
        class_sizes = torch.bincount(self.truth)
        recalls = torch.bincount(self.truth, self._is_correct.double()) / class_sizes
        return self._mask_if_picked(float(recalls[class_sizes > 0].mean()))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval for `accuracy`, or NaNs if `picked`."""
        low, high = Accuracy(int(self._is_correct.sum()), len(self.truth)).interval
        return self._mask_if_picked(low), self._mask_if_picked(high)

    @property
    def calibration_error(self) -> float:
        """As for `Predictions`, or NaN if `picked`. The temperature was fitted to the same examples."""
        predictions = Predictions(self.probabilities, tuple(range(len(self.classes))))
        return self._mask_if_picked(predictions.calibration_error(self.truth))

    @property
    def _is_correct(self) -> Tensor:
        return self.probabilities.argmax(1) == self.truth

    def _mask_if_picked(self, estimate: float) -> float:
        if not self.picked:
            return estimate
        warnings.warn(
            "The result is NaN because the examples are not a random sample (picked=True). To measure the classifier, "
            "label predictions.audit() and pass those labels to predictions.accuracy().",
            stacklevel=3,
        )
        return math.nan

    def likely_mistakes(self, *, min_odds: float = 25.0) -> list[Mistake]:
        """Return the labels that the other examples contradict strongly, the strongest contradiction first.

        A label is contradicted strongly if another class is `min_odds` times as probable, or if its margin is an
        outlier among classes that are otherwise well separated.

        Args:
            min_odds: Lower it to review more labels. At 1, every prediction that differs from its label is listed.
        """
        check_positive(min_odds=min_odds)
        log_probabilities = self.probabilities.double().clamp_min(1e-45).log()
        labels = self.truth[:, None]
        best_alternative = log_probabilities.scatter(1, labels, -torch.inf).amax(1)
        margins = log_probabilities.gather(1, labels)[:, 0] - best_alternative
        # Incorrect labels flatten the calibrated probabilities, so the odds alone would miss them in small sets.
        median = margins.median()
        outlier_threshold = median - _OUTLIER_DEVIATIONS * (margins - median).abs().median()
        is_outlier = (margins < outlier_threshold) & (self.agreement >= _MIN_AGREEMENT)
        is_mistake = ~self._is_correct & ((-margins >= math.log(min_odds)) | is_outlier)
        names = self.names or range(len(self.truth))
        order = margins.argsort(stable=True)
        return [
            Mistake(
                image=names[index],
                label=self.classes[self.truth[index]],
                likelier=self.classes[self.probabilities[index].argmax()],
                probability=float(self.probabilities[index, self.truth[index]]),
            )
            for index in order[is_mistake[order]].tolist()
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "probabilities": self.probabilities,
            "truth": self.truth,
            "classes": self.classes,
            "folds": self.folds,
            "names": [str(name) if isinstance(name, Path) else name for name in self.names],
            "picked": self.picked,
        }

    @staticmethod
    def from_dict(saved: dict[str, Any], classes: tuple[Label, ...]) -> "HeldOut":
        names = [Path(name) if isinstance(name, str) else name for name in saved["names"]]
        return HeldOut(saved["probabilities"], saved["truth"], classes, saved["folds"], names, saved["picked"])

    def summary(self) -> str:
        """Return the accuracy and its interval or, if `picked`, the number of likely mistakes."""
        if self.picked:
            return f"{len(self.likely_mistakes())} of {len(self.truth)} labels may be incorrect"
        scheme = "leave-one-out" if self.folds == len(self.truth) else f"{self.folds}-fold"
        low, high = self.interval
        text = f"{self.accuracy:.0%} (95% interval {low:.0%} to {high:.0%}; {scheme} on {len(self.truth)} examples)"
        is_balanced = len(self.truth.unique(return_counts=True)[1].unique()) == 1
        return text if is_balanced else f"{text}, balanced {self.balanced_accuracy:.0%}"

    def __repr__(self) -> str:
        sections = [f"Held-out accuracy {self.summary()}"]
        if self.picked:
            sections = [f"{self.summary()}. To measure the classifier, label predictions.audit()."]
        elif len(self.classes) <= _MAX_PRINTED_CLASSES:
            rows = [(name, *counts) for name, counts in zip(self.classes, self.confusion.tolist(), strict=True)]
            sections.append(format_markdown_table(["true / predicted", *self.classes], rows))
        mistakes = [
            (getattr(mistake.image, "name", mistake.image), mistake.label, mistake.likelier)
            for mistake in self.likely_mistakes()[:5]
        ]
        if mistakes:
            sections.append(format_markdown_table(["likely mistake", "label", "predicted"], mistakes))
        return "\n\n".join(sections)
