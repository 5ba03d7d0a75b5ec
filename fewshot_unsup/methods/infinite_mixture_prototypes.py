"""Infinite Mixture Prototypes (Allen, Shelhamer, Shin and Tenenbaum 2019), in its supervised form."""

import math
from functools import partial
from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_positive
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.class_groups import map_within_classes
from fewshot_unsup.nn.feature_selection.selector import AttentionalFeatureSelector
from fewshot_unsup.nn.functional import class_max, class_means, count_class_sizes, similarity

_MIN_MASS = 1e-3


@final
class InfiniteMixturePrototypes(MetricMethod):
    """Fits a variable number of prototypes per class (DP-means), and classifies a query by the nearest.

    Each class starts with a cluster at its mean. Then any example that is far from all its class's clusters seeds
    another. The paper visits examples in the order given; we go from the farthest from its class mean to the nearest,
    so that the order of the support does not matter.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        concentration: Higher values make more clusters.
        variance: The clusters' initial variance, which is learned.
        selector: Weights the features of each task before the comparison.
        balance_classes: Cancel the bias towards larger classes with logit offsets. See `MetricMethod`.

    Example:
        >>> fu.InfiniteMixturePrototypes(fu.Conv4(channels=1)).loss(tasks.draw(0)).backward()
    """

    replayable = True

    def __init__(
        self,
        backbone: nn.Module,
        concentration: float = 0.1,
        variance: float = 5.0,
        *,
        selector: AttentionalFeatureSelector | None = None,
        balance_classes: bool | None = None,
    ) -> None:
        super().__init__(backbone, selector, balance_classes=balance_classes)
        check_positive(concentration=concentration, variance=variance)
        self.concentration = concentration
        self.variance = variance
        self.log_variance = nn.Parameter(torch.tensor(math.log(variance)))

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        return self._score_nearest_cluster(self._fit_clusters(support, labels, ways), queries, ways)

    def adapt_features(self, support: Tensor, support_y: Tensor, ways: int) -> Adapted:
        adapted = super().adapt_features(support, support_y, ways)
        with set_autocast(support.device, None):
            return adapted | self._fit_clusters(self._apply_selection(adapted, support), support_y, ways)

    def _compare_adapted(self, adapted: Adapted, queries: Tensor) -> Tensor:
        if "clusters" not in adapted:  # Files of format 1 hold only the support.
            return super()._compare_adapted(adapted, queries)
        return self._score_nearest_cluster(adapted, queries, adapted["empty"].shape[1])

    def _score_nearest_cluster(self, mixture: Adapted, queries: Tensor, ways: int) -> Tensor:
        scores = similarity(queries, mixture["clusters"], "euclidean") / (2 * self.log_variance.exp())
        return class_max(scores, mixture["owners"], ways + 1)[..., :ways]

    def _fit_clusters(self, support: Tensor, labels: Tensor, ways: int) -> Adapted:
        """Return every candidate cluster (one per class, then one per example) and its class."""
        variance = self.log_variance.detach().exp()
        means = class_means(support.detach(), labels, ways)
        mean_distances = (support.detach() - means.gather(1, labels.unsqueeze(2).expand_as(support))).square().sum(2)
        threshold = self._compute_threshold(means, labels, variance).unsqueeze(1).expand_as(mean_distances)
        rows = torch.cat([support, mean_distances.unsqueeze(2), threshold.unsqueeze(2)], dim=2)
        sum_features = partial(_sum_cluster_features, variance=variance)
        class_sums, example_sums = map_within_classes(sum_features, rows, labels).chunk(2, dim=2)
        sums = torch.cat([class_means(class_sums, labels, ways), example_sums], dim=1)
        mass = sums[..., -1].detach()
        cluster_labels = torch.cat([torch.arange(ways, device=labels.device).expand(len(labels), -1), labels], dim=1)
        return {
            "clusters": sums[..., :-1] / mass.clamp_min(_MIN_MASS).unsqueeze(2),
            "owners": cluster_labels.masked_fill(mass <= _MIN_MASS, ways),  # An extra class, which is dropped.
        }

    def _compute_threshold(self, means: Tensor, labels: Tensor, variance: Tensor) -> Tensor:
        """Return the squared distance (B,) beyond which an example seeds a cluster."""
        is_present = count_class_sizes(labels, means.shape[1]).unsqueeze(2) > 0
        class_count = is_present.sum(1, keepdim=True)
        deviations = (means - means.sum(1, keepdim=True) / class_count) * is_present
        feature_variances = deviations.square().sum(1, keepdim=True) / (class_count - 1).clamp_min(1)
        between_variance = feature_variances.mean((1, 2))
        return variance * (means.shape[2] * torch.log1p(between_variance / variance) - 2 * math.log(self.concentration))


def _sum_cluster_features(rows: Tensor, same_class: Tensor, variance: Tensor) -> Tensor:
    """Return, for each example, the feature sum and mass of its class's initial cluster, then of its own cluster.

    Rows (G, m, d + 2) hold the features, the squared distance from the class's mean, and the threshold.
    """
    features = rows[..., :-2]
    mean_distances, threshold = rows[..., -2:].detach().unbind(2)
    distances = -similarity(features.detach(), features.detach(), "euclidean")
    distances = distances.masked_fill(~(same_class & same_class.mT), torch.inf)
    is_seed = _select_cluster_seeds(distances, mean_distances, threshold)
    seed_distances = distances.masked_fill(~is_seed.unsqueeze(1), torch.inf)
    distances = torch.cat([mean_distances.unsqueeze(2), seed_distances], dim=2)
    responsibilities = (-distances / (2 * variance)).softmax(2).mT
    features_and_ones = torch.cat([features, torch.ones_like(features[..., :1])], dim=2)
    example_sums = responsibilities[:, 1:] @ features_and_ones
    class_sums = (responsibilities[:, :1] * same_class) @ features_and_ones
    return torch.cat([class_sums.expand_as(example_sums), example_sums], dim=2)


def _select_cluster_seeds(distances: Tensor, mean_distances: Tensor, threshold: Tensor) -> Tensor:
    """Return a mask (G, m) of the examples that seed a cluster, from their pairwise distances (G, m, m)."""
    groups = torch.arange(len(distances), device=distances.device)
    is_seed = torch.zeros_like(mean_distances, dtype=torch.bool)
    min_distances = mean_distances
    for example in mean_distances.argsort(dim=1, descending=True).T:
        starts_cluster = min_distances[groups, example] > threshold[groups, example]
        is_seed[groups, example] = starts_cluster
        updated_distances = min_distances.minimum(distances[groups, example])
        min_distances = torch.where(starts_cluster.unsqueeze(1), updated_distances, min_distances)
    return is_seed
