"""An inverted index from each label to the examples that have it."""

import copy
import warnings
import zlib
from typing import Self

import numpy as np

from fewshot_unsup.sampling.pool_sampler import draw_distinct

_MAX_LISTED_LABELS = 5


class LabelIndex:
    """Maps each distinct label to the indices of its members. A label ID is an index into `names`.

    Attributes:
        names: The distinct labels, sorted.
        counts: The number of members of each label.
    """

    def __init__(self, labels: np.ndarray) -> None:
        self.names, self.counts = np.unique(labels, return_counts=True)
        self._order = np.argsort(labels, kind="stable")
        self._starts = self.counts.cumsum() - self.counts

    def compute_checksum(self) -> str:
        """Return a digest of the partition into labels. It does not depend on the names."""
        return f"{zlib.crc32(self._order.tobytes() + self.counts.tobytes()):08x}"

    def draw_labels(self, rng: np.random.Generator, task_count: int, count: int) -> np.ndarray:
        """Return (task_count, count) label IDs, distinct within each row."""
        return draw_distinct(rng, np.full(task_count, len(self.names)), count)

    def draw_members(self, rng: np.random.Generator, label_ids: np.ndarray, count: int) -> np.ndarray:
        """Return (*label_ids.shape, count) indices of distinct members of each label."""
        return self.get_members(label_ids[..., None], draw_distinct(rng, self.counts[label_ids], count))

    def get_members(self, label_ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the index of the member at `offsets` within each label."""
        return self._order[self._starts[label_ids] + offsets]

    def get_all_members(self) -> np.ndarray:
        """Return the indices of the members of every label."""
        return np.concatenate([self._order[i : i + count] for i, count in zip(self._starts, self.counts, strict=True)])

    def select_eligible(self, min_count: int, min_size: int, *, kind: str, members: str, remedy: str) -> Self:
        """Return an index of the labels that have at least `min_size` members.

        Raises:
            ValueError: If there are fewer than `min_count` of them. The other arguments are for its message.
        """
        if len(self.names) < min_count:
            raise ValueError(
                f"A {min_count}-way task needs {min_count} {kind} labels, but there are {len(self.names)}. Lower ways."
            )
        is_eligible = self.counts >= min_size
        if is_eligible.sum() < min_count:
            undersized = np.flatnonzero(~is_eligible)[:_MAX_LISTED_LABELS]
            sizes = ", ".join(f"{kind} {self.names.tolist()[i]!r} has {self.counts[i]}" for i in undersized)
            raise ValueError(
                f"{is_eligible.sum()} of {len(self.names)} {kind} labels are eligible, of {min_count} needed. A task "
                f"needs {min_size} {members} from each {kind}, but {sizes}. {remedy}"
            )
        index = copy.copy(self)
        index.names = self.names[is_eligible]
        index.counts = self.counts[is_eligible]
        index._starts = self._starts[is_eligible]
        return index


def build_group_index(labels: np.ndarray, groups: np.ndarray, classes: LabelIndex) -> LabelIndex:
    """Return an index from each group to its label IDs in `classes`, given the label and group of every example."""
    names, first_indices, label_ids = np.unique(labels, return_index=True, return_inverse=True)
    is_inconsistent = groups[first_indices][label_ids] != groups
    if is_inconsistent.any():
        raise ValueError(
            f"Each class must belong to one group, but class {labels[is_inconsistent].tolist()[0]!r} is in several. "
            "Give classes of different groups different labels."
        )
    return LabelIndex(groups[first_indices[np.isin(names, classes.names)]])


def report_omitted_classes(
    labels: np.ndarray, classes: LabelIndex, groups: LabelIndex | None = None
) -> tuple[object, ...]:
    """Return the distinct `labels` that are not in `classes` or in none of `groups`, with a warning if any are."""
    eligible = classes.names if groups is None else classes.names[groups.get_all_members()]
    omitted = tuple(np.setdiff1d(labels, eligible).tolist())
    if omitted:
        warnings.warn(
            f"Tasks omit {len(omitted)} of {len(omitted) + len(eligible)} classes, such as {omitted[0]!r}, because the "
            "class or its group is too small for a task. The sampler's omitted_classes lists them.",
            stacklevel=3,
        )
    return omitted
