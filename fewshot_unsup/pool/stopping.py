"""The stopping criterion of active learning: stable predictions, and labels throughout the pool."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup.images import Label
from fewshot_unsup.pool.linear_head import append_intercept, fit_head
from fewshot_unsup.pool.subsample import draw_subsample

_SUBSAMPLE_SIZE = 1500
_MAX_CHANGED_FRACTION = 0.07
_MAX_UNLABELED_FRACTION = 0.05
# With fewer labels, the predictions can be stable only because a class has not been found yet.
_MIN_LABEL_COUNT = 40
_MIN_LABELS_PER_CLASS = 4
_MIN_REGION_COUNT = 20
_REGIONS_PER_CLASS = 2
_MIN_ROWS_PER_REGION = 5
_CLUSTERING_COMPONENTS = 64


class UnlabeledRegion(NamedTuple):
    """A cluster of the pool in which no image is labeled or skipped.

    Attributes:
        image_index: The pool index of the image nearest to its centroid.
        fraction: Its size, as a fraction of the unlabeled images.
    """

    image_index: int
    fraction: float


@dataclass(frozen=True)
class LabelingProgress:
    """Whether more labels are likely to improve the classifier. `Pool.assess_labels` returns it.

    Attributes:
        label_count: The number of labeled images.
        recent_label_count: The size of the newer half of the labels.
        changed_fraction: The fraction of unlabeled images whose predicted class that half changed. It is None with
            fewer than two classes.
        unlabeled_regions: The clusters that have no label, the largest first.
        should_stop: Whether the predictions are stable, and nearly every image is in a cluster that has a label.

    Example:
        >>> pool.assess_labels({"0.jpg": "oak", "1.jpg": "birch"}).should_stop
        False
    """

    label_count: int
    recent_label_count: int
    changed_fraction: float | None
    unlabeled_regions: tuple[UnlabeledRegion, ...]
    should_stop: bool

    @property
    def unlabeled_fraction(self) -> float:
        """The total size of `unlabeled_regions`, as a fraction of the unlabeled images."""
        return sum(region.fraction for region in self.unlabeled_regions)

    def __str__(self) -> str:
        advice = "You can stop labelling." if self.should_stop else "Continue labelling."
        coverage = f"{self.unlabeled_fraction:.0%} of the unlabelled images are in regions that have no label."
        if self.changed_fraction is None:
            return f"{advice} The labels name fewer than two classes. {coverage}"
        labels = f"{self.recent_label_count:,} of {self.label_count:,} labels"
        return f"{advice} The last {labels} changed {self.changed_fraction:.0%} of the predictions. {coverage}"


def assess_progress(
    pool: Tensor, examples: Tensor, labels: Sequence[Label | None], *, seed: int = 0
) -> LabelingProgress:
    """Compare the predictions from all labels with those from the older half, and find the regions without a label.

    Args:
        pool: (n, views, width), from a `PoolEmbedding`. It may contain the examples.
        examples: (m, views, width), from the same embedding, the oldest first.
        labels: The class of each example, or None for a skipped one.
        seed: The random seed.

    Raises:
        ValueError: If the shapes do not match, or a feature is not finite.
    """
    class_indices = {name: index for index, name in enumerate(dict.fromkeys(x for x in labels if x is not None))}
    targets = torch.tensor([-1 if label is None else class_indices[label] for label in labels], dtype=torch.int64)
    class_count = len(class_indices)
    label_count = int((targets >= 0).sum())
    recent_label_count = label_count // 2
    rng = np.random.default_rng(seed)
    with set_autocast(torch.device("cpu"), None):
        subsample = draw_subsample(pool, examples, targets, _SUBSAMPLE_SIZE, rng)
        observed, unlabeled = subsample.features.split([len(examples), len(subsample.pool_indices)])
        if len(unlabeled) == 0:
            return LabelingProgress(label_count, recent_label_count, 0.0 if class_count > 1 else None, (), True)
        changed_fraction = None
        if class_count > 1:
            changed_fraction = _compute_changed_fraction(unlabeled, observed[targets >= 0], targets[targets >= 0], rng)
    region_count = max(_MIN_REGION_COUNT, _REGIONS_PER_CLASS * class_count)
    regions = _find_unlabeled_regions(unlabeled, subsample.pool_indices, observed, region_count, seed)
    should_stop = (
        changed_fraction is not None
        and changed_fraction <= _MAX_CHANGED_FRACTION
        and sum(region.fraction for region in regions) <= _MAX_UNLABELED_FRACTION
        and label_count >= max(_MIN_LABEL_COUNT, _MIN_LABELS_PER_CLASS * class_count)
    )
    return LabelingProgress(label_count, recent_label_count, changed_fraction, regions, should_stop)


def _compute_changed_fraction(unlabeled: Tensor, examples: Tensor, targets: Tensor, rng: np.random.Generator) -> float:
    """Return the fraction of `unlabeled` (u, d) whose prediction the newer half of `examples` (m, d) changes."""
    order = torch.arange(len(targets))
    # Rows that are grouped by class, as class directories are, have lost their chronological order.
    if len(targets.unique_consecutive()) == len(targets.unique()):
        order = torch.from_numpy(rng.permutation(len(targets)))
    older = order[: len(order) - len(order) // 2]
    previous = _predict_classes(unlabeled, examples[older], targets[older])
    return float((_predict_classes(unlabeled, examples, targets) != previous).float().mean())


def _predict_classes(unlabeled: Tensor, examples: Tensor, targets: Tensor) -> Tensor:
    classes, class_indices = targets.unique(return_inverse=True)
    one_hot = F.one_hot(class_indices).float()
    features = append_intercept(torch.cat([examples, unlabeled]), one_hot)
    weights = fit_head(features, one_hot)
    return classes[(features[len(examples) :] @ weights).argmax(1)]


def _find_unlabeled_regions(
    unlabeled: Tensor, pool_indices: Tensor, examples: Tensor, region_count: int, seed: int
) -> tuple[UnlabeledRegion, ...]:
    """Cluster `unlabeled` (u, d) by k-means, and return the clusters that contain none of `examples` (m, d)."""
    rows = torch.cat([unlabeled, examples])[:, :_CLUSTERING_COMPONENTS].numpy()
    count = len(unlabeled)
    region_count = min(region_count, max(1, count // _MIN_ROWS_PER_REGION))
    centroids, _ = scipy.cluster.vq.kmeans(rows[:count], region_count, iter=1, rng=seed)
    clusters, distances = scipy.cluster.vq.vq(rows, centroids)
    regions = []
    for cluster in np.setdiff1d(clusters[:count], clusters[count:]):
        members = np.flatnonzero(clusters == cluster)
        regions.append(UnlabeledRegion(int(pool_indices[members[distances[members].argmin()]]), len(members) / count))
    return tuple(sorted(regions, key=lambda region: -region.fraction))
