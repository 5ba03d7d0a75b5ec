"""Relevance feedback: ranks a pool by how likely each image is to belong to one class."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.images import Label

_SUBSAMPLE_SIZE = 4000
# The total sample weight of the pool as weak negatives. That of one label is 1.
_POOL_WEIGHT = 50.0
# Added to the pool's covariance, as a fraction of its mean eigenvalue.
_SHRINKAGE = 0.4
# A smaller pool gives a noisier covariance, so its shrinkage grows in inverse proportion.
_MIN_COVARIANCE_ROWS = 2000
_EPSILON = 1e-6


def search_class(
    pool: Tensor,
    class_name: Label,
    count: int,
    examples: Tensor,
    labels: Sequence[Label | None],
    excluded_indices: Sequence[int] = (),
    *,
    seed: int = 0,
) -> list[int]:
    """Return the indices of the `count` rows of `pool` that most likely belong to `class_name`, the best first.

    Args:
        pool: (n, views, width), from a `PoolEmbedding`. It may contain the examples.
        class_name: The class to search for. It is compared as text, so "3" matches the label 3.
        count: The number of rows to return. There are fewer only if too few rows remain.
        examples: (m, views, width), from the same embedding.
        labels: The class of each example, or None for one that is of no class. All other classes are negatives.
        excluded_indices: Rows that must not be returned, such as labeled and skipped ones.
        seed: The random seed.

    Raises:
        ValueError: If no example has the label `class_name`.
    """
    check_counts(count=count)
    is_positive = torch.tensor([label is not None and str(label) == str(class_name) for label in labels])
    if not is_positive.any():
        classes = sorted({label for label in labels if label is not None}, key=str)
        raise ValueError(f"No image has the label {class_name!r}. Label at least one, or search for one of {classes}.")
    with set_autocast(pool.device, None):
        weights = _fit_ranking_weights(pool.flatten(1), examples.flatten(1), is_positive.to(pool.device), seed)
        scores = (pool.flatten(1) @ weights).cpu()
    is_candidate = torch.ones(len(pool), dtype=torch.bool)
    is_candidate[list(excluded_indices)] = False
    candidates = is_candidate.nonzero()[:, 0]
    return candidates[scores[candidates].topk(min(count, len(candidates))).indices].tolist()


def _fit_ranking_weights(pool: Tensor, examples: Tensor, is_positive: Tensor, seed: int) -> Tensor:
    """Return weights (d,) by ridge regression on `examples` (m, d), with the rows of `pool` (n, d) as weak negatives.

    The weak negatives suppress directions in which the whole pool varies, so one positive example suffices.
    """
    subsample = pool[torch.from_numpy(np.random.default_rng(seed).permutation(len(pool))[:_SUBSAMPLE_SIZE])]
    mean = subsample.mean(0)
    subsample = subsample - mean
    examples = examples - mean
    covariance = subsample.T @ subsample / len(subsample)
    shrinkage = _SHRINKAGE * max(1, _MIN_COVARIANCE_ROWS / len(subsample))
    covariance.diagonal().add_(shrinkage * covariance.diagonal().mean() + _EPSILON)
    return torch.linalg.solve(examples.T @ examples + _POOL_WEIGHT * covariance, examples[is_positive].sum(0))
