"""Fits the OOD scorer of a pool's classifier to the pool and its labeled examples."""

import torch
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup.classify.cluster_scorer import ClusterScorer, compute_coverage_term
from fewshot_unsup.nn.functional import class_means, l2_normalize, similarity
from fewshot_unsup.pool.summary import PoolSummary

_EPSILON = 1e-12
_RIDGE_PENALTY = 0.15
_CLUSTER_LOGIT_SCALE = 20
_MAX_LABELED_COSINE = 0.999
# With fewer unlabeled images, the embedding fits them too closely for their coverage to predict that of new images.
_MIN_COVERAGE_COUNT = 300
# The fraction of valid images for which either term exceeds 1, and the coverage term's part of that fraction, which is
# larger if the pool shows an unlabeled class.
_TOTAL_TAIL = 0.05
_COVERAGE_TAIL, _COVERAGE_TAIL_WITH_UNLABELED_CLASS = 0.02, 0.04
# Above these robust z-scores, an image is an outlier and a cluster is an unlabeled class. Neither counts as valid.
_MAX_DISTANCE_Z, _MAX_COVERAGE_Z = 4, 2.5
# An unlabeled class is also further from its nearest example than other clusters are, by at least this z-score.
_MIN_REMOTENESS_Z = 0.5
_MIN_OUTLIER_DISTANCE_RATIO = 1.5
_MAD_TO_STD = 1.4826


def fit_cluster_scorer(summary: PoolSummary, example_features: Tensor, embedded_examples: Tensor) -> ClusterScorer:
    """Return the scorer for labeled examples with these features (m, d) and this embedding (m, views, width)."""
    with set_autocast(torch.device("cpu"), None):
        columns = example_features[:, summary.start : summary.start + summary.features.shape[1]].float().cpu()
        centers = _average_by_cluster(summary.features, summary.clusters)
        label_gaps = -similarity(centers, columns, "euclidean").amax(1)
        distances = _compute_leave_one_out_distances(summary, centers, label_gaps)
        log_distances = distances.clamp_min(_EPSILON).log()
        is_valid = _compute_robust_z(log_distances, log_distances) <= _MAX_DISTANCE_Z
        is_valid |= distances <= _MIN_OUTLIER_DISTANCE_RATIO * distances.median()
        weight, cluster_coverage, is_valid, coverage_tail = _fit_coverage(
            summary, embedded_examples.flatten(1).cpu(), is_valid
        )
        distance_scale = float(distances[is_valid].quantile(1 - _TOTAL_TAIL + coverage_tail).clamp_min(_EPSILON))
        coverage = compute_coverage_term(summary.embedded @ weight.T, cluster_coverage)
        reference_scores = torch.maximum(distances / distance_scale, coverage)[is_valid].sort().values
    return ClusterScorer(summary.start, centers, label_gaps, distance_scale, weight, cluster_coverage, reference_scores)


def _compute_leave_one_out_distances(summary: PoolSummary, centers: Tensor, label_gaps: Tensor) -> Tensor:
    """Return (n,) the distance term of each row, as if the row were not part of its own cluster's mean."""
    squared_distances = -similarity(summary.features, centers, "euclidean")
    sizes = torch.bincount(summary.clusters)[summary.clusters]
    squared_distances[torch.arange(len(sizes)), summary.clusters] *= (sizes / (sizes - 1).clamp_min(1)).square()
    return (squared_distances + label_gaps).amin(1).clamp_min(0).sqrt()


def _fit_coverage(summary: PoolSummary, examples: Tensor, is_valid: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    """Return the scorer's `coverage_weight` and `cluster_coverage`, the rows that remain valid, and the tail."""
    rows = l2_normalize(summary.embedded)
    examples = l2_normalize(examples)
    is_unlabeled = (rows @ examples.T).amax(1) < _MAX_LABELED_COSINE
    if (is_valid & is_unlabeled).sum() < _MIN_COVERAGE_COUNT:
        return torch.zeros(2, rows.shape[1]), torch.zeros(1), is_valid, 0.0
    # One-class ridge regression. The embedding is centered, so what the examples lack is pushed the opposite way.
    gram = examples.T @ examples + _RIDGE_PENALTY * torch.eye(rows.shape[1])
    direction = -torch.linalg.solve(gram, examples.sum(0))
    cluster_directions = l2_normalize(_average_by_cluster(rows, summary.clusters))
    weight = torch.cat([direction[None], _CLUSTER_LOGIT_SCALE * cluster_directions])
    cluster_coverage = _average_by_cluster(rows @ direction[:, None], summary.clusters)[:, 0]
    nearest_cosines = (cluster_directions @ examples.T).amax(1)
    remoteness = (nearest_cosines.median() - nearest_cosines) / nearest_cosines.std(correction=0).clamp_min(_EPSILON)
    cluster_coverage += cluster_coverage.std(correction=0) * remoteness
    coverage = compute_coverage_term(rows @ weight.T, cluster_coverage)

    cluster_means = _average_by_cluster(coverage[:, None], summary.clusters)[:, 0]
    is_valid = is_valid & is_unlabeled
    is_uncovered = _compute_robust_z(cluster_means, coverage[is_valid]) > _MAX_COVERAGE_Z
    is_uncovered &= remoteness > _MIN_REMOTENESS_Z
    tail = _COVERAGE_TAIL_WITH_UNLABELED_CLASS if (is_valid & is_uncovered[summary.clusters]).any() else _COVERAGE_TAIL
    is_valid &= ~is_uncovered[summary.clusters]
    median = coverage[is_valid].median()
    scale = (coverage[is_valid].quantile(1 - tail) - median).clamp_min(_EPSILON)
    weight[0] /= scale
    # The head receives `summary.embedded`, whose rows have the same norm, but not 1.
    return weight / summary.embedded.norm(dim=1).median(), (cluster_coverage - median) / scale, is_valid, tail


def _average_by_cluster(values: Tensor, clusters: Tensor) -> Tensor:
    return class_means(values, clusters, int(clusters.max()) + 1)


def _compute_robust_z(values: Tensor, population: Tensor) -> Tensor:
    """Return the z-scores of `values`, by the median and the median absolute deviation of `population`."""
    median = population.median()
    return (values - median) / (_MAD_TO_STD * (population - median).abs().median()).clamp_min(_EPSILON)
