"""Attentional feature selection (Day, Viñas, Simidjievski and Liò 2022)."""

from typing import Literal, NamedTuple, final

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_choice, check_counts, check_positive
from fewshot_unsup.nn.class_groups import map_within_classes
from fewshot_unsup.nn.feature_selection.model_averaging import average_candidates, rescale_scores
from fewshot_unsup.nn.feature_selection.tabular import check_same_columns, convert_features, encode_labels
from fewshot_unsup.nn.functional import compute_balanced_weights, l2_normalize

Values = Tensor | ArrayLike


class _Selection(NamedTuple):
    """Each is (..., 1, d), but `attended` is (..., n, d)."""

    weights: Tensor
    center: Tensor
    scale: Tensor
    attended: Tensor


@final
class AttentionalFeatureSelector(nn.Module):
    """Weights each feature by its relevance to one task. It has no parameters, and reads only the support.

    The features are standardized, and each example is repeatedly replaced by an attention-weighted average of its
    class. Features that are unrelated to the class average out, so the remaining dispersion scores each feature.

    By default it then averages several candidate weightings by their leave-one-out likelihood on the support: powers
    of those scores, powers of the between-class standard deviation, and no selection.

    Every class has equal weight, whatever its size. A constant feature gets weight 0. If the support is uninformative
    (one example per class, or equal scores), all other features get weight 1.

    Args:
        repetitions: Iterations of self-attention.
        temperature: Divides the attention logits. If it is too high, each class collapses to its mean, and features
            that matter only in combination are lost.
        dispersion: Mean absolute deviation ("mad") or standard deviation ("std").
        rescale: Min-max scale the scores to [0, 1]. Raw scores differ by only a few per cent.
        power: The exponent of the weights. 1 is the paper's, and higher values select more sharply. None chooses it
            for each task, or means 1 without `rescale`.
        top_k: Instead, give the k best features weight 1 and the rest 0.
        attention: "dot" or "cosine".
        spread_floor: Added to each feature's standard deviation when standardizing.
        weigh_standardised: Whether `select` weights the standardized features or the raw ones.

    Raises:
        ValueError: When it is called, if a value or a label is missing, or the shapes do not match.

    Example:
        >>> bits = torch.randint(2, (200, 6))
        >>> weights = fu.AttentionalFeatureSelector()(bits, bits[:, 1] ^ bits[:, 4])
        >>> (weights > 0.5).tolist()
        [False, True, False, False, True, False]
    """

    replayable = False  # It may read class sizes on the host.

    def __init__(
        self,
        repetitions: int = 5,
        *,
        temperature: float = 0.5,
        dispersion: Literal["mad", "std"] = "mad",
        rescale: bool = True,
        power: float | None = None,
        top_k: int | None = None,
        attention: Literal["dot", "cosine"] = "dot",
        spread_floor: float = 0.0,
        weigh_standardised: bool = True,
    ) -> None:
        super().__init__()
        check_counts(0, repetitions=repetitions)
        check_counts(top_k=1 if top_k is None else top_k)
        check_positive(temperature=temperature, power=1 if power is None else power, spread_floor=spread_floor or 1)
        check_choice("dispersion", dispersion, ("mad", "std"))
        check_choice("attention", attention, ("dot", "cosine"))
        self.repetitions = repetitions
        self.temperature = temperature
        self.dispersion = dispersion
        self.rescale = rescale
        self.power = power
        self.top_k = top_k
        self.attention = attention
        self.spread_floor = spread_floor
        self.weigh_standardised = weigh_standardised

    def forward(self, features: Values, labels: Values) -> Tensor:
        """Return weights (..., d) for features (..., n, d) or a DataFrame, and integer or string labels (..., n)."""
        return self._compute_selection(features, labels).weights.squeeze(-2)

    def scaling(self, features: Values, labels: Values, *, by_means: bool = False) -> tuple[Tensor, Tensor]:
        """Return the center and scale, each (..., 1, d), such that `(x - center) * scale` are the selected features.

        With `by_means`, the exponent is chosen for a method that compares with class means, as `ProtoNet` does.
        """
        selection = self._compute_selection(features, labels, by_means)
        if self.weigh_standardised:
            return selection.center, selection.scale
        return torch.zeros_like(selection.center), selection.weights

    def select(
        self, support: Values, labels: Values, queries: Values, *, by_means: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the support (..., n, d) and queries (..., q, d), both transformed by `scaling` of the support."""
        check_same_columns(support, queries)
        support = convert_features(support)
        queries = convert_features(queries)
        self._check_finite(queries)
        center, scale = self.scaling(support, labels, by_means=by_means)
        return (support - center) * scale, (queries - center) * scale

    def attend(self, features: Values, labels: Values) -> Tensor:
        """Return the standardized features (..., n, d) after self-attention, whose dispersion gives the scores."""
        return self._compute_selection(features, labels).attended

    def _compute_selection(self, table: Values, raw_labels: Values, by_means: bool = False) -> _Selection:
        features = convert_features(table)
        labels = encode_labels(raw_labels).to(features.device)
        self._check_inputs(features, labels)
        sample_weights = compute_balanced_weights(labels, features.dtype).unsqueeze(-1)
        center = _compute_weighted_mean(features, sample_weights)
        variance = _compute_weighted_mean((features - center).square(), sample_weights)
        is_varying = variance > (4 * torch.finfo(features.dtype).eps * center).square() + 1e-12
        stds = torch.where(is_varying, variance, 1).sqrt() + self.spread_floor
        standardized = (features - center) * (is_varying / stds)
        is_one_shot = (labels.sort(-1).values.diff(dim=-1) != 0).all(-1)[..., None, None]
        is_usable = is_varying | ~is_varying.any(-1, keepdim=True)
        with set_autocast(features.device, None):
            attended = map_within_classes(self._apply_self_attention, standardized, labels)
            scores = self._measure_dispersion(attended, sample_weights)
            weights = torch.where(is_one_shot, 1, self._convert_to_weights(scores, is_varying)) * is_usable
            if self.power is not None or self.top_k is not None or not self.rescale:
                return _Selection(weights, center, weights * is_varying / stds, attended)
            average = average_candidates(standardized, labels, sample_weights, stds * is_varying, weights, by_means)
        # With one example per class, or only constant features, the transform is the identity.
        is_uninformative = is_one_shot | ~is_varying.any(-1, keepdim=True)
        return _Selection(
            weights=torch.where(is_uninformative, weights, average.weights),
            center=torch.where(is_uninformative, 0, center * (1 - average.identity_probability)),
            scale=torch.where(is_uninformative, 1, average.scale / stds),
            attended=attended,
        )

    def _apply_self_attention(self, x: Tensor, same_class: Tensor) -> Tensor:
        # Written out, since fused attention has no second derivative.
        attention_mask = torch.where(same_class, 0, -torch.inf).to(x.dtype)
        for _ in range(self.repetitions):
            keys = l2_normalize(x) if self.attention == "cosine" else x
            x = torch.baddbmm(attention_mask, keys, keys.mT, alpha=1 / self.temperature).softmax(2) @ x
        return x

    def _measure_dispersion(self, attended: Tensor, sample_weights: Tensor) -> Tensor:
        deviations = attended - _compute_weighted_mean(attended, sample_weights)
        if self.dispersion == "mad":
            return _compute_weighted_mean(deviations.abs(), sample_weights)
        return (_compute_weighted_mean(deviations.square(), sample_weights) + 1e-12).sqrt()

    def _convert_to_weights(self, scores: Tensor, is_varying: Tensor) -> Tensor:
        if self.top_k is not None:
            top_indices = scores.masked_fill(~is_varying, -1).topk(self.top_k).indices
            return torch.zeros_like(scores).scatter(-1, top_indices, 1)
        if self.rescale:
            scores = rescale_scores(scores, is_varying)
        return scores.clamp_min(1e-8) ** (self.power or 1)

    def _check_inputs(self, features: Tensor, labels: Tensor) -> None:
        if features.ndim < 2 or features.shape[:-1] != labels.shape or features.numel() == 0:
            raise ValueError(
                f"The selector needs features (..., n, d) and one label for each row (..., n), but got "
                f"{tuple(features.shape)} and {tuple(labels.shape)}."
            )
        if labels.is_floating_point():
            raise TypeError(f"The selector needs integer class labels, but got {labels.dtype}. Use labels.long().")
        if self.top_k is not None and self.top_k > features.shape[-1]:
            raise ValueError(f"top_k={self.top_k} is more than the {features.shape[-1]} features. Lower it.")
        self._check_finite(features)

    def _check_finite(self, features: Tensor) -> None:
        # In a training step, NaN propagates to the loss, where it is detected without a GPU synchronization.
        if not (self.training and features.requires_grad) and not features.isfinite().all():
            index = tuple((~features.isfinite()).nonzero()[0].tolist())
            raise ValueError(
                f"The selector needs finite features, but got {features[index].item()} at index {index}. "
                "Fill in or drop the missing values."
            )


def _compute_weighted_mean(x: Tensor, sample_weights: Tensor) -> Tensor:
    # Relative to the first row, so that rounding in the sample weights cannot make a constant feature vary.
    origin = x[..., :1, :].detach()
    return origin + (sample_weights * (x - origin)).sum(-2, keepdim=True)
