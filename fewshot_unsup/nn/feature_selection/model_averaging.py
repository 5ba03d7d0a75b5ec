"""Bayesian model averaging over candidate feature weightings, for each task.

Each candidate's likelihood is estimated by leave-one-out classification of the support, either by attention over the
other examples or by distance to their class means. The candidates are then averaged by their posterior.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fewshot_unsup.nn.class_groups import map_within_classes
from fewshot_unsup.nn.functional import l2_normalize

_ATTENTIONAL_EXPONENTS = (4, 8, 16)
_BETWEEN_CLASS_EXPONENTS = (1, 2, 4)
# Log priors, relative to 0 for the between-class scores. The attentional scores include the left-out example.
_IDENTITY_PRIOR = 1.5
_UNIFORM_PRIOR = -2.0
_ATTENTIONAL_PRIOR = -2.5
# Candidate norms of the weight vector. They are evaluated at MatchingNet's default temperature.
_NORMS = (0.5**0.5, 1.0)
_TEMPERATURE = 0.25
# The nearest mean is the same at any temperature, so the likelihood is marginalized over several.
_MEANS_TEMPERATURES = (1 / 4, 1 / 16, 1 / 64)
_MIN_LIKELIHOOD = 0.02  # Bounds the influence of an outlier.
_MAX_LEFT_OUT = 64
# The log posterior is quantized, so its derivative is exactly zero. Encoders train worse with a gradient through it.
_LOG_POSTERIOR_STEP = 0.25
# Scores are near 1, so smaller differences are rounding errors.
_SCORE_TOLERANCE = 1e-4


class PosteriorAverage(NamedTuple):
    """The posterior average of the candidates.

    Attributes:
        weights: (..., 1, d), with a maximum of 1. They do not depend on the features' units.
        scale: (..., 1, d), the factor for the standardized features. It includes the identity candidate.
        identity_probability: (..., 1, 1), the posterior probability of the raw features.
    """

    weights: Tensor
    scale: Tensor
    identity_probability: Tensor


def average_candidates(
    x: Tensor, labels: Tensor, sample_weights: Tensor, stds: Tensor, attentional_scores: Tensor, by_means: bool
) -> PosteriorAverage:
    """Average the candidate weightings of standardized features `x` (..., n, d), with `sample_weights` (..., n, 1).

    `stds` (..., 1, d) are the raw features' standard deviations (0 if constant). `attentional_scores` are in [0, 1].
    """
    is_varying = stds > 0
    validator = _LeaveOneOut(x, labels, sample_weights)
    score = validator.score_by_means if by_means else validator.score_by_attention
    between, between_left_out = (rescale_scores(std, is_varying) for std in validator.compute_between_class_std())
    uniform = is_varying.to(x.dtype)
    # Each candidate's log prior, its weights, and its weights without each left-out example.
    candidates = [(_IDENTITY_PRIOR, stds, stds), (_UNIFORM_PRIOR, uniform, uniform)]
    candidates += [(_ATTENTIONAL_PRIOR, attentional_scores**k, attentional_scores**k) for k in _ATTENTIONAL_EXPONENTS]
    candidates += [(0.0, between**k, between_left_out**k) for k in _BETWEEN_CLASS_EXPONENTS]
    with torch.no_grad():
        log_joints = [prior + score(l2_normalize(weights * is_varying)) for prior, _, weights in candidates]
        log_posterior = (torch.stack(log_joints, -2) / _LOG_POSTERIOR_STEP).round() * _LOG_POSTERIOR_STEP
    unit_weights = torch.cat([l2_normalize(weights * is_varying) for _, weights, _ in candidates], -2)

    posterior = _normalize_posterior(log_posterior)
    probabilities = posterior.sum(-1, keepdim=True)
    identity_probability = probabilities[..., :1, :]
    unit_scale = l2_normalize((probabilities * unit_weights).sum(-2, keepdim=True))
    # A geometric mean, since the norm of the raw features can have any order of magnitude.
    norm = (stds.square().sum(-1, keepdim=True) + 1e-12) ** (identity_probability / 2)
    for index, candidate_norm in enumerate(_NORMS):
        norm = norm * candidate_norm ** posterior[..., 1:, index, None].sum(-2, keepdim=True)

    selection_probabilities = _normalize_posterior(log_posterior[..., 1:, :]).sum(-1, keepdim=True)
    weights = (selection_probabilities * unit_weights[..., 1:, :]).sum(-2, keepdim=True)
    weights = weights / weights.amax(-1, keepdim=True).clamp_min(1e-6)
    return PosteriorAverage(weights, unit_scale * norm, identity_probability)


def rescale_scores(scores: Tensor, is_varying: Tensor) -> Tensor:
    """Min-max scale `scores` (..., d) to [0, 1] over the non-constant features."""
    # A constant feature scores 0. As the minimum, it would compress the range of the others.
    maximum = scores.amax(-1, keepdim=True)
    scores = torch.where(is_varying, scores, maximum)
    minimum = scores.amin(-1, keepdim=True)
    return (scores - minimum + _SCORE_TOLERANCE) / (maximum - minimum + _SCORE_TOLERANCE)


class _LeaveOneOut:
    """Classifies m of the n examples, each from all the others. Every class has equal weight."""

    def __init__(self, x: Tensor, labels: Tensor, sample_weights: Tensor) -> None:
        self.x = x
        self.means = map_within_classes(_compute_class_mean, x, labels)
        self.sample_weights = sample_weights
        self.indices, self.counts = _select_left_out(x, sample_weights)
        self.left_out = x.take_along_dim(self.indices, -2)
        self.same_class = labels.unsqueeze(-1).take_along_dim(self.indices, -2) == labels.unsqueeze(-2)
        self.sizes = self.same_class.sum(-1, keepdim=True).to(x.dtype)
        self.remaining_sizes = (self.sizes - 1).clamp_min(1)
        key_weights = sample_weights.mT * torch.where(self.same_class, self.sizes / self.remaining_sizes, 1)
        is_self = self.indices == torch.arange(x.shape[-2], device=x.device)
        self.log_key_weights = key_weights.log().masked_fill(is_self, -1e9)

    def compute_between_class_std(self) -> tuple[Tensor, Tensor]:
        """Return the std of the class means (..., 1, d), and the same without each left-out example (..., m, d)."""
        variance = (self.sample_weights * self.means.square()).sum(-2, keepdim=True)
        mean = self.means.take_along_dim(self.indices, -2)
        shift = (mean - self.left_out) / self.remaining_sizes
        class_weight = self.sample_weights.take_along_dim(self.indices, -2) * self.sizes
        left_out_variance = variance + class_weight * shift * (2 * mean + shift) - (class_weight * shift).square()
        return (variance + 1e-12).sqrt(), (left_out_variance.clamp_min(0) + 1e-12).sqrt()

    def score_by_attention(self, weights: Tensor) -> Tensor:
        """Return the log likelihood of the labels (..., norms), under unit `weights` (..., 1 or m, d)."""
        distances = self._compute_distances(weights, self.x)
        return torch.stack([self._compute_log_likelihood(distances, _TEMPERATURE / norm**2) for norm in _NORMS], -1)

    def score_by_means(self, weights: Tensor) -> Tensor:
        """Return the same log likelihood for a nearest-class-mean classifier."""
        distances = self._compute_distances(weights, self.means)
        # Excluding an example from its class mean scales their distance by size / (size - 1).
        distances = torch.where(self.same_class, distances * (self.sizes / self.remaining_sizes).square(), distances)
        scores = [self._compute_log_likelihood(distances, temperature) for temperature in _MEANS_TEMPERATURES]
        marginal = torch.stack(scores, -1).logsumexp(-1, keepdim=True)
        return marginal.expand(*marginal.shape[:-1], len(_NORMS))

    def _compute_distances(self, weights: Tensor, keys: Tensor) -> Tensor:
        """Return squared distances (..., m, n) from the left-out examples to `keys` (..., n, d)."""
        squares = weights.square()
        weighted = squares * self.left_out
        return (weighted * self.left_out).sum(-1, keepdim=True) - 2 * weighted @ keys.mT + squares @ keys.square().mT

    def _compute_log_likelihood(self, distances: Tensor, temperature: float) -> Tensor:
        attention = self.log_key_weights.sub(distances, alpha=1 / temperature).softmax(-1)
        likelihoods = (attention * self.same_class).sum(-1) + _MIN_LIKELIHOOD
        return (self.counts * likelihoods.log()).sum(-1)


def _select_left_out(x: Tensor, sample_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices to leave out (..., m, 1), and the effective sample count of each (..., m or 1)."""
    effective_size = (1 / sample_weights.square().sum(-2)).clamp_max(_MAX_LEFT_OUT)
    if x.shape[-2] <= _MAX_LEFT_OUT:
        indices = torch.arange(x.shape[-2], device=x.device).unsqueeze(1).expand_as(sample_weights)
        return indices, effective_size * sample_weights[..., 0]
    # Systematic sampling along one projection, so that the order of the rows does not matter.
    projection = torch.arange(1, x.shape[-1] + 1, device=x.device).sin()
    order = (x * projection).sum(-1).argsort(-1)
    # With an offset of 0.5, quantiles would coincide with the cumulative sums of equal weights.
    quantiles = (torch.arange(_MAX_LEFT_OUT, device=x.device) + 0.382) / _MAX_LEFT_OUT
    cumulative_weights = sample_weights[..., 0].gather(-1, order).cumsum(-1)
    positions = (cumulative_weights.unsqueeze(-2) < quantiles.unsqueeze(1)).sum(-1)
    return order.gather(-1, positions).unsqueeze(-1), effective_size / _MAX_LEFT_OUT


def _compute_class_mean(rows: Tensor, same_class: Tensor) -> Tensor:
    return (same_class.to(rows.dtype) @ rows / same_class.sum(2, keepdim=True)).expand_as(rows)


def _normalize_posterior(log_posterior: Tensor) -> Tensor:
    return log_posterior.flatten(-2).softmax(-1).view(log_posterior.shape)
