"""Precision, recall and the confusion matrix of an audit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup.images import Label
from fewshot_unsup.statistics.intervals import Interval, IntervalEstimate, compute_clopper_pearson_bounds


@dataclass(frozen=True, eq=False, repr=False)
class Metrics:
    """How good the predictions are for each class. `Predictions.compute_metrics` returns it.

    A fraction is NaN, and its interval 0 to 1, if the audit has no image to measure it on.

    Attributes:
        classes: The names of the rows and columns.
        confusion: (classes, classes) how many audited images of each true class (row) got each prediction (column).
    """

    classes: tuple[Label, ...]
    confusion: np.ndarray

    @property
    def precision(self) -> dict[Label, float]:
        """Of the images that are predicted as each class, the fraction that belong to it."""
        return {name: estimate.value for name, estimate in self.estimate_rates("precision").items()}

    @property
    def recall(self) -> dict[Label, float]:
        """Of the images of each class, the fraction that are predicted as it."""
        return {name: estimate.value for name, estimate in self.estimate_rates("recall").items()}

    @property
    def precision_intervals(self) -> dict[Label, Interval]:
        """The 95% Clopper-Pearson interval of each precision."""
        return {name: (estimate.low, estimate.high) for name, estimate in self.estimate_rates("precision").items()}

    @property
    def recall_intervals(self) -> dict[Label, Interval]:
        """The 95% Clopper-Pearson interval of each recall."""
        return {name: (estimate.low, estimate.high) for name, estimate in self.estimate_rates("recall").items()}

    def __repr__(self) -> str:
        precision = self.estimate_rates("precision")
        recall = self.estimate_rates("recall")
        class_sizes = zip(self.classes, self.confusion.sum(1).tolist(), strict=True)
        rows = [[name, size, str(precision[name]), str(recall[name])] for name, size in class_sizes]
        title = f"{self.confusion.trace():,} of {self.confusion.sum():,} audited images are correct. 95% intervals:"
        return f"{title}\n\n{format_markdown_table(['class', 'audited', 'precision', 'recall'], rows)}"

    def estimate_rates(self, kind: Literal["precision", "recall"]) -> dict[Label, IntervalEstimate]:
        """Return each class's precision or recall together with its interval."""
        correct_counts = self.confusion.diagonal()
        totals = self.confusion.sum(0 if kind == "precision" else 1)
        rates = np.where(totals > 0, correct_counts / totals.clip(1), np.nan)
        rows = np.stack([rates, *compute_clopper_pearson_bounds(correct_counts, totals)], 1).tolist()
        return {name: IntervalEstimate(*row) for name, row in zip(self.classes, rows, strict=True)}
