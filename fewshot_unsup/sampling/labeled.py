"""Tasks from real classes."""

from typing import final

import numpy as np

from fewshot_unsup._utils.transforms import Transform
from fewshot_unsup._utils.validation import check_counts, check_range
from fewshot_unsup.images import ImageSource, LabelSource
from fewshot_unsup.images.labels.sequences import resolve_label_sequence
from fewshot_unsup.sampling.class_index import LabelIndex, build_group_index, report_omitted_classes
from fewshot_unsup.sampling.pool_sampler import PoolSampler


@final
class LabeledTaskSampler(PoolSampler):
    """Draws `ways` classes, then `shots` support and `queries` query examples from each, with none in both.

    A class with fewer examples than the maximum `shots` plus `queries` is omitted. `omitted_classes` lists those, and
    an evaluation result counts them.

    Args:
        images: Any source of images.
        labels: An integer or string for each image: real classes or pseudo-labels. By default the source's own.
        ways: Classes in a task, or an inclusive range (low, high) to draw that number from, as Meta-Album does. It is
            capped at the number of eligible classes.
        shots: Support examples in a class, or an inclusive range. All classes of a task have equally many.
        queries: Queries in a class.
        within: The group of each image, such as its alphabet. Each task then takes all its classes from one group,
            which makes them harder to distinguish. A group with fewer classes than the minimum `ways` is omitted.
        augmentation: Applied to support and queries, for supervised training.
        batch_size: Tasks in a batch, which share one draw of `ways` and `shots`. By default 8, or 1 if either is a
            range, so that tasks are independent.
        seed: Fixes the whole stream.
        length: Batches in one pass. None is endless.

    Raises:
        ValueError: If there are fewer eligible classes than the minimum `ways`.

    Example:
        >>> test_tasks = fu.LabeledTaskSampler(test.images, test.labels, ways=5, shots=1, queries=3)
        >>> test_tasks.draw(0).query_y.shape
        torch.Size([8, 15])
    """

    arguments = ("ways", "shots", "queries")

    def __init__(
        self,
        images: ImageSource,
        labels: LabelSource | None = None,
        *,
        ways: int | tuple[int, int] = 5,
        shots: int | tuple[int, int] = 1,
        queries: int = 5,
        within: LabelSource | None = None,
        augmentation: Transform | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        length: int | None = None,
    ) -> None:
        min_ways, max_ways = _get_bounds("ways", ways, 2)
        min_shots, max_shots = _get_bounds("shots", shots, 1)
        check_counts(queries=queries)
        if batch_size is None:
            batch_size = 8 if (min_ways, min_shots) == (max_ways, max_shots) else 1
        super().__init__(images, augmentation, True, batch_size, seed, length)
        self.ways = min_ways if min_ways == max_ways else (min_ways, max_ways)
        self.shots = min_shots if min_shots == max_shots else (min_shots, max_shots)
        self.queries = queries
        labels = resolve_label_sequence(labels, images, len(self.pool))
        self._classes = LabelIndex(labels).select_eligible(
            min_ways, max_shots + queries, kind="class", members="examples", remedy="Lower shots or queries."
        )
        self._groups = None
        if within is not None:
            groups = resolve_label_sequence(within, (), len(self.pool), "within")
            self._groups = build_group_index(labels, groups, self._classes).select_eligible(
                1, min_ways, kind="group", members="classes", remedy="Lower ways."
            )
        self.omitted_classes = report_omitted_classes(labels, self._classes, self._groups)

    def fingerprint(self) -> dict[str, object]:
        group_checksum = self._groups.compute_checksum() if self._groups else ""
        return {"set of labels": self._classes.compute_checksum() + group_checksum} | super().fingerprint()

    def choose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self._groups:
            groups = rng.integers(len(self._groups.names), size=self.batch_size)
            ways = _draw_count(rng, self.ways, limit=int(self._groups.counts[groups].min()))
            classes = self._groups.draw_members(rng, groups, ways)
        else:
            ways = _draw_count(rng, self.ways, limit=len(self._classes.names))
            classes = self._classes.draw_labels(rng, self.batch_size, ways)
        shots = _draw_count(rng, self.shots, limit=int(self._classes.counts.min()))
        indices = self._classes.draw_members(rng, classes, shots + self.queries)
        return indices[..., :shots], indices[..., shots:]


def _get_bounds(name: str, count: int | tuple[int, int], minimum: int) -> tuple[int, int]:
    """Validate a count or an inclusive range of counts, and return its lower and upper bound."""
    if not isinstance(count, tuple | list):
        count = (count, count)
    for bound in count:
        check_counts(minimum, **{name: bound})
    check_range(name, count)
    return int(count[0]), int(count[1])


def _draw_count(rng: np.random.Generator, count: int | tuple[int, int], limit: int) -> int:
    """Return a fixed `count` without using `rng`, or a uniform sample of a range, at most `limit`."""
    if not isinstance(count, tuple):
        return count
    return int(rng.integers(count[0], min(count[1], limit), endpoint=True))
