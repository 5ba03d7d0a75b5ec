"""Cross-validation of a pool's head, and the logit scale that calibrates it."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.classify.cross_validation import CrossValidation, assign_stratified_folds
from fewshot_unsup.pool.accuracy_prior import MIN_UNLABELED_ROWS, compute_pool_statistics, predict_accuracy

_FOLD_COUNT = 5
DEFAULT_LOGIT_SCALE = 6.0
# The predicted accuracy weighs as much as this many held-out examples.
_PRIOR_WEIGHT = 60
_MAX_PRIOR_ROWS = 1000
# The scale of the prior on the log logit scale, where too few rows are unlabeled to predict the accuracy.
_LOG_PRIOR_SCALE = 0.4


def cross_validate_head(
    fit_weights: Callable[[Tensor, Tensor], Tensor],
    features: Tensor,
    targets: Tensor,
    original_indices: Tensor,
    rng: np.random.Generator,
) -> CrossValidation:
    """Score each example with a head fitted with that example and its near-duplicates among the unlabeled rows.

    Args:
        fit_weights: Maps features and targets to weights, as `fit_head` does.
        features: (m + u, d), the examples first.
        targets: (m, classes), one-hot.
        original_indices: (m,) the index of each example's first near-duplicate.
        rng: Shuffles the examples before the fold assignment.
    """
    examples, unlabeled = features[: len(targets)], features[len(targets) :]
    labels = targets.argmax(1)
    shuffled = torch.from_numpy(rng.permutation(original_indices.unique().numpy()))
    folds = assign_stratified_folds(labels, shuffled, original_indices, _FOLD_COUNT)
    scores = torch.zeros_like(targets)
    is_validated = torch.zeros(len(targets), dtype=torch.bool)
    for fold in folds.unique():
        is_held_out = folds == fold
        if is_held_out.all():
            continue
        train_targets = targets[~is_held_out]
        weights = fit_weights(torch.cat([examples[~is_held_out], examples[is_held_out], unlabeled]), train_targets)
        scores[is_held_out] = examples[is_held_out] @ weights
        is_validated[is_held_out] = train_targets.any(0)[labels[is_held_out]]
    return CrossValidation(scores, is_validated, min(_FOLD_COUNT, int(is_validated.sum())))


def fit_logit_scale(features: Tensor, scores: Tensor, validation: CrossValidation, labels: Tensor) -> float:
    """Return the MAP factor on the scores that makes the top-class probability match the accuracy.

    The prior favors a mean confidence on the pool that equals `predict_accuracy`. The likelihood is that of the
    held-out predictions, and dominates with many labels. The arguments are those of `compute_pool_statistics`.
    """
    log_ratios = torch.linspace(-3.2, 2, 105)
    candidates = DEFAULT_LOGIT_SCALE * log_ratios.exp()
    if len(scores) >= MIN_UNLABELED_ROWS:
        accuracy = predict_accuracy(compute_pool_statistics(features, scores, validation, labels)).expand_as(candidates)
        mean_confidence = _compute_confidence(scores[:_MAX_PRIOR_ROWS], candidates).mean(1)
        prior = _PRIOR_WEIGHT * F.binary_cross_entropy(mean_confidence, accuracy, reduction="none")
    else:
        prior = 2.5 * (log_ratios / _LOG_PRIOR_SCALE).square().log1p()  # Student's t around the default.
    held_out_scores = validation.logits[validation.is_validated]
    is_correct = (held_out_scores.argmax(1) == labels[validation.is_validated]).float()
    confidence = _compute_confidence(held_out_scores, candidates)
    losses = F.binary_cross_entropy(confidence, is_correct.expand_as(confidence), reduction="none").sum(1)
    return float(candidates[(prior + losses).argmin()])


def _compute_confidence(scores: Tensor, scales: Tensor) -> Tensor:
    """Return the top-class probabilities (scales, n), clamped to bound the influence of one incorrect label."""
    return torch.stack([(scale * scores).softmax(1).amax(1) for scale in scales]).clamp_max(0.999)
