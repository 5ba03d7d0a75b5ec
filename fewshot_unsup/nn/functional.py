"""Similarities between feature vectors, and reductions by class."""

from typing import Literal

import torch
from torch import Tensor

Similarity = Literal["euclidean", "cosine", "dot"]


def similarity(queries: Tensor, keys: Tensor, kind: Similarity) -> Tensor:
    """Return similarities (..., Q, S) of (..., Q, d) and (..., S, d). "euclidean" is the negative squared distance."""
    if kind == "cosine":
        return l2_normalize(queries) @ l2_normalize(keys).mT
    if kind == "dot":
        return queries @ keys.mT
    # The expanded square needs no (Q, S, d) tensor and no root; centering keeps it accurate far from the origin.
    center = keys.detach().mean(-2, keepdim=True)
    queries = queries - center
    keys = keys - center
    return 2 * queries @ keys.mT - queries.square().sum(-1, keepdim=True) - keys.square().sum(-1).unsqueeze(-2)


def get_class_masks(labels: Tensor, ways: int) -> Tensor:
    """Return boolean masks (..., ways, S) for labels (..., S)."""
    return labels.unsqueeze(-2) == torch.arange(ways, device=labels.device).unsqueeze(-1)


def sum_by_class(values: Tensor, labels: Tensor, ways: int) -> Tensor:
    """Return the class sums (..., ways, d) of values (..., S, d) with labels (..., S)."""
    if not values.is_cpu:
        # `scatter_add` is nondeterministic on a GPU, where the extra arithmetic of a matmul is negligible.
        return get_class_masks(labels, ways).to(values.dtype) @ values
    indices, values = torch.broadcast_tensors(labels.long().unsqueeze(-1), values)
    return values.new_zeros(*values.shape[:-2], ways, values.shape[-1]).scatter_add(-2, indices, values)


def count_class_sizes(labels: Tensor, ways: int) -> Tensor:
    """Return the class sizes (..., ways) for labels (..., S)."""
    sizes = torch.zeros(*labels.shape[:-1], ways, dtype=torch.int64, device=labels.device)
    return sizes.scatter_add(-1, labels.long(), torch.ones_like(labels, dtype=torch.int64))


def class_means(features: Tensor, labels: Tensor, ways: int) -> Tensor:
    """Return the class means (..., ways, d) of features (..., S, d) with labels (..., S). An empty class gets 0."""
    return sum_by_class(features, labels, ways) / count_class_sizes(labels, ways).clamp_min(1).unsqueeze(-1)


def compute_balanced_weights(labels: Tensor, dtype: torch.dtype) -> Tensor:
    """Return sample weights (..., S) that sum to 1, with the same total for every class. Labels are any integers."""
    labels = labels.long().contiguous()
    sorted_labels = labels.sort().values
    sizes = torch.searchsorted(sorted_labels, labels, right=True) - torch.searchsorted(sorted_labels, labels)
    weights = 1 / sizes.to(dtype)
    return weights / weights.sum(-1, keepdim=True)


def class_max(scores: Tensor, labels: Tensor, ways: int) -> Tensor:
    """Return the class maxima (..., Q, ways) of scores (..., Q, S) with labels (..., S). An empty class gets 0."""
    maxima = scores.new_zeros(*scores.shape[:-1], ways)
    return maxima.scatter_reduce(-1, labels.unsqueeze(-2).expand_as(scores), scores, "amax", include_self=False)


def l2_normalize(x: Tensor) -> Tensor:
    """Scale the last axis to unit norm. Unlike a clamped norm, this is smooth at zero."""
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-12)
