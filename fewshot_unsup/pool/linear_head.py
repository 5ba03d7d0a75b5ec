"""Semi-supervised linear classifiers, which assume nothing about class sizes.

Throughout, `features` is (m + u, d) with the m labeled examples first, `targets` is one-hot (m, classes), and `weights`
is (d, classes).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.nn.functional import l2_normalize

_EPSILON = 1e-12
_MIN_INTERCEPT = 0.1
_INTERCEPT_PER_IMBALANCE = 3
_LOGISTIC_PENALTY = 0.002
_LOGISTIC_STEPS = 30
# Relative to scores of about 1 for the predicted class and 0 for the others.
_PSEUDO_LABEL_TEMPERATURE = 0.1
# The fraction of each class's pseudo-labels that each self-training iteration uses.
_PSEUDO_LABEL_FRACTIONS = (0.3, 0.45, 0.6, 0.75, 0.9, 1.0)
_RIDGE_PENALTY = 0.1
# The sample weight of a label. That of a pseudo-label is 1.
_LABEL_WEIGHT = 10.0
# At 1 a class's total weight is proportional to its label count, and at 0 to its pseudo-label count.
_BALANCE_EXPONENT = 0.7
# A class's labels have full weight up to this count, or up to this multiple of the lowest labeling rate.
_MIN_FULL_WEIGHT_LABELS = 8
_MAX_RELATIVE_LABELING_RATE = 2
# The class count at which the self-training weight is 0.5.
_HALF_WEIGHT_CLASS_COUNT = 40


def fit_head(features: Tensor, targets: Tensor, self_training_weight: float | None = None) -> Tensor:
    """Return the weighted mean of a supervised head and a self-trained head."""
    label_weights = compute_label_weights(features, targets)
    if self_training_weight is None:
        self_training_weight = _compute_self_training_weight(label_weights @ targets)
    supervised = fit_logistic_regression(features[: len(targets)], targets, label_weights)
    weights = (1 - self_training_weight) * supervised / _compute_mean_top_score(features @ supervised)
    if self_training_weight > 0:
        self_trained = _run_self_training(features, targets, label_weights, supervised)
        weights = weights + self_training_weight * self_trained / _compute_mean_top_score(features @ self_trained)
    return weights


def compute_label_weights(features: Tensor, targets: Tensor) -> Tensor:
    """Return sample weights (m,) in (0, 1] that undo the oversampling of classes, as by a bulk confirmation.

    Label counts act as class priors. A class's labeling rate is its label count over its size in the pool, which the
    nearest class mean estimates.
    """
    label_counts = targets.sum(0)
    class_means = l2_normalize(targets.T @ features[: len(targets)])
    predicted = (features[len(targets) :] @ class_means.T).argmax(1)
    class_sizes = label_counts + predicted.bincount(minlength=len(label_counts))
    min_rate = (label_counts / class_sizes)[label_counts > 0].min()
    max_counts = (_MAX_RELATIVE_LABELING_RATE * min_rate * class_sizes).clamp_min(_MIN_FULL_WEIGHT_LABELS)
    return targets @ (max_counts / label_counts).clamp_max(1)


def append_intercept(features: Tensor, targets: Tensor) -> Tensor:
    """Append a constant column, which grows with the class imbalance of `targets` beyond sampling noise.

    A small constant keeps decision boundaries near the pool's mean, which suits balanced classes but would split a
    dominant one.
    """
    imbalance = _measure_imbalance(compute_label_weights(features, targets) @ targets)
    return F.pad(features, (0, 1), value=_MIN_INTERCEPT + _INTERCEPT_PER_IMBALANCE * imbalance)


def fit_logistic_regression(examples: Tensor, targets: Tensor, sample_weights: Tensor) -> Tensor:
    """Fit `examples` (m, d) by Newton steps with a fixed Hessian and Nesterov momentum."""
    penalty = _LOGISTIC_PENALTY * torch.eye(examples.shape[1])
    weighted_examples = examples * sample_weights[:, None]
    # This is an upper bound on the Hessian (Böhning 1992), so no step needs a line search.
    inverse_hessian = torch.linalg.inv(0.5 * weighted_examples.T @ examples + penalty)
    weights = torch.zeros(examples.shape[1], targets.shape[1])
    lookahead = weights
    for step in range(_LOGISTIC_STEPS):
        residuals = (examples @ lookahead).softmax(1) - targets
        gradient = weighted_examples.T @ residuals + _LOGISTIC_PENALTY * lookahead
        previous = weights
        weights = lookahead - inverse_hessian @ gradient
        lookahead = weights + step / (step + 3) * (weights - previous)
    return weights


def compute_margins(scores: Tensor) -> Tensor:
    """Return the difference (n,) between each row's two highest `scores` (n, classes), or 0 with one class."""
    top_scores = scores.topk(min(2, scores.shape[1])).values
    return top_scores[:, 0] - top_scores[:, -1]


def _compute_self_training_weight(label_counts: Tensor) -> float:
    # With many classes, more pseudo-labels are wrong and least squares masks small ones. Beside one dominant class,
    # pseudo-labels make the others grow into it.
    return (1 - _measure_imbalance(label_counts)) / (1 + (len(label_counts) / _HALF_WEIGHT_CLASS_COUNT) ** 2)


def _measure_imbalance(label_counts: Tensor) -> float:
    """Return the distance of the class proportions from uniform beyond sampling noise, in [0, 1)."""
    example_count, class_count = label_counts.sum(), len(label_counts)
    squared_deviation = (label_counts / example_count - 1 / class_count).square().sum()
    sampling_variance = (1 - 1 / class_count) / example_count
    return float((squared_deviation - sampling_variance).clamp_min(0).sqrt())


def _run_self_training(features: Tensor, targets: Tensor, label_weights: Tensor, weights: Tensor) -> Tensor:
    """Iterate ridge regression on the labels and a growing fraction of each class's most confident pseudo-labels."""
    penalty = _RIDGE_PENALTY / len(features) * torch.eye(features.shape[1])
    for fraction in _PSEUDO_LABEL_FRACTIONS:
        scores = features @ weights
        sample_weights = (_rank_margins_by_class(scores) < fraction).float()
        sample_weights[: len(targets)] = (_LABEL_WEIGHT * label_weights).clamp_min(1)
        is_used = sample_weights > 0
        pseudo_labels = _compute_pseudo_labels(scores, targets)[is_used]
        sample_weights = sample_weights[is_used]
        # Without rebalancing, the classes with the most pseudo-labels would absorb the others.
        class_weights = (label_weights @ targets) / (sample_weights @ pseudo_labels).clamp_min(_EPSILON)
        sample_weights = sample_weights * (pseudo_labels @ class_weights**_BALANCE_EXPONENT)
        rows = features[is_used]
        weighted_rows = rows * (sample_weights / sample_weights.sum())[:, None]
        weights = torch.linalg.solve(weighted_rows.T @ rows + penalty, weighted_rows.T @ pseudo_labels)
    return weights


def _rank_margins_by_class(scores: Tensor) -> Tensor:
    """Return, for each row, the fraction of rows with the same predicted class that have a larger margin."""
    predicted = scores.argmax(1)
    order = compute_margins(scores).argsort(descending=True, stable=True)
    order = order[predicted[order].argsort(stable=True)]
    class_sizes = predicted.bincount()
    class_offsets = class_sizes.cumsum(0) - class_sizes
    return (order.argsort() - class_offsets[predicted]) / class_sizes[predicted]


def _compute_pseudo_labels(scores: Tensor, targets: Tensor) -> Tensor:
    """Return soft labels for every row. The labeled rows keep their `targets`."""
    pseudo_labels = (scores / (_PSEUDO_LABEL_TEMPERATURE * _compute_mean_top_score(scores))).softmax(1)
    pseudo_labels[: len(targets)] = targets
    return pseudo_labels


def _compute_mean_top_score(scores: Tensor) -> Tensor:
    return scores.amax(1).mean().clamp_min(_EPSILON)
