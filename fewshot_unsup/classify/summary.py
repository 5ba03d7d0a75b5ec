"""The totals of predictions that were written to a file."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup.classify.drift import DriftReport
from fewshot_unsup.images import Label
from fewshot_unsup.images.labels.values import REJECTION_LABEL

_MAX_REPR_CLASSES = 30


@dataclass(frozen=True, eq=False, repr=False)
class PredictionSummary:
    """The result of `Classifier.predict_to_csv`.

    Attributes:
        label_counts: The number of images with each label, which is None for "none of these".
        skipped: Files that could not be read. They have no row.
        drift: The drift test of the chunk of consecutive files that differs most from the pool, with a p-value that is
            corrected for the number of chunks. None for fewer than 20 images, or if the classifier has no such test.
    """

    label_counts: Counter[Label | None]
    skipped: tuple[Path, ...] = ()
    drift: DriftReport | None = None

    def __len__(self) -> int:
        return self.label_counts.total()

    def __repr__(self) -> str:
        largest = self.label_counts.most_common(_MAX_REPR_CLASSES)
        rows = [(REJECTION_LABEL if label is None else label, count) for label, count in largest]
        if other_count := len(self) - sum(count for _, count in rows):
            rows.append(("others", other_count))
        skipped = f", {len(self.skipped)} unreadable files skipped" if self.skipped else ""
        return f"Predictions for {len(self):,} images{skipped}\n\n{format_markdown_table(['label', 'images'], rows)}"
