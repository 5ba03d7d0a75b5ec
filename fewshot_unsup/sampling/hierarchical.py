"""Tasks whose labels are groups of finer classes."""

from typing import final

import numpy as np

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.images import ImageSource, LabelSource
from fewshot_unsup.images.labels.sequences import resolve_label_sequence
from fewshot_unsup.sampling.class_index import LabelIndex, build_group_index, report_omitted_classes
from fewshot_unsup.sampling.pool_sampler import PoolSampler


@final
class HierarchicalTaskSampler(PoolSampler):
    """Tasks whose label is the group of an image: a character's alphabet, or a species' superclass.

    A task draws `ways` different groups, then `subgroups` classes from each. Support and queries are different images
    of those classes. Classes and groups that are too small for that are omitted.

    Args:
        images: Any source of images.
        labels: The fine class of each image.
        groups: The group of each image.
        ways: Groups in a task.
        subgroups: Fine classes from each group.
        shots: Support examples of each fine class.
        queries: Queries of each fine class.
        unseen_subgroups: If above 0, the queries come from this many other classes of the group.
        batch_size: Tasks in a batch.
        seed: Fixes the whole stream.
        length: Batches in one pass. None is endless.

    Raises:
        ValueError: If fewer than `ways` groups are large enough.

    Example:
        >>> alphabets = fu.HierarchicalTaskSampler(train.images, train.labels, train.groups, ways=2, subgroups=3)
    """

    arguments = ("ways", "subgroups", "shots", "queries", "unseen_subgroups")

    def __init__(
        self,
        images: ImageSource,
        labels: LabelSource,
        groups: LabelSource,
        *,
        ways: int,
        subgroups: int,
        shots: int = 5,
        queries: int = 5,
        unseen_subgroups: int = 0,
        batch_size: int = 8,
        seed: int = 0,
        length: int | None = None,
    ) -> None:
        super().__init__(images, None, False, batch_size, seed, length)
        check_counts(2, ways=ways)
        check_counts(subgroups=subgroups, shots=shots, queries=queries)
        check_counts(0, unseen_subgroups=unseen_subgroups)
        self.ways = ways
        self.subgroups = subgroups
        self.unseen_subgroups = unseen_subgroups
        self.shots = shots
        self.queries = queries
        self._images_per_class = max(shots, queries) if unseen_subgroups else shots + queries
        labels = resolve_label_sequence(labels, images, len(self.pool))
        groups = resolve_label_sequence(groups, (), len(self.pool), "groups")
        self._classes = LabelIndex(labels).select_eligible(
            ways, self._images_per_class, kind="class", members="examples", remedy="Lower shots or queries."
        )
        self._groups = build_group_index(labels, groups, self._classes).select_eligible(
            ways, subgroups + unseen_subgroups, kind="group", members="classes", remedy="Lower subgroups."
        )
        self.omitted_classes = report_omitted_classes(labels, self._classes, self._groups)

    def fingerprint(self) -> dict[str, object]:
        checksum = self._classes.compute_checksum() + self._groups.compute_checksum()
        return {"set of labels": checksum} | super().fingerprint()

    def choose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        groups = self._groups.draw_labels(rng, self.batch_size, self.ways)
        classes = self._groups.draw_members(rng, groups, self.subgroups + self.unseen_subgroups)
        indices = self._classes.draw_members(rng, classes, self._images_per_class)
        support = indices[:, :, : self.subgroups, : self.shots]
        queries = indices[:, :, -(self.unseen_subgroups or self.subgroups) :, -self.queries :]
        return support.reshape(*groups.shape, -1), queries.reshape(*groups.shape, -1)
