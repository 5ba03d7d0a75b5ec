"""Near-duplicate detection on embedded features."""

import torch
from torch import Tensor

# The duplicate threshold, as a fraction of the median cosine distance to the `_NEIGHBOR_RANK`-th neighbor.
_RELATIVE_THRESHOLD = 0.1
_NEIGHBOR_RANK = 10
# Bounds on that threshold: the floor is the rounding error of a cosine, and the cap applies to sparse pools.
_MIN_THRESHOLD, _MAX_THRESHOLD = 1e-5, 0.03
_SAMPLE_SIZE = 256
_BATCH_SIZE = 512
_PREFILTER_COLUMNS = 64


def find_original_indices(features: Tensor) -> Tensor:
    """Return the index (n,) of each row's first near-duplicate, which is its own index if it has no earlier one.

    Each row of `features` (n, d) has norm 1 or 0, and the last rows are in random order.
    """
    indices = torch.arange(len(features))
    originals = indices.clone()
    is_zero = features.norm(dim=1) < 0.5
    threshold = _estimate_threshold(features)
    # The distance in a few high-variance columns is a cheap lower bound, which rules out most pairs.
    reduced = features[:, features[-_SAMPLE_SIZE:].square().sum(0).argsort()[-_PREFILTER_COLUMNS:]]
    max_distance = (2 * (threshold + _MIN_THRESHOLD)) ** 0.5
    for batch in indices.split(_BATCH_SIZE):
        is_near = torch.cdist(reduced[batch], reduced[: batch[0]]).amin(0) <= max_distance
        candidates = torch.cat([is_near.nonzero()[:, 0], batch])
        is_duplicate = features[batch] @ features[candidates].T >= 1 - threshold
        is_duplicate |= is_zero[batch, None] & is_zero[candidates]
        is_duplicate |= batch[:, None] == candidates
        originals[batch] = candidates[is_duplicate.max(1).indices]
    # Path compression: a duplicate of a duplicate maps to the original.
    while not torch.equal(originals[originals], originals):
        originals = originals[originals]
    return originals


def mask_originals(original_indices: Tensor) -> Tensor:
    """Return a mask (n,) of the rows that have no earlier near-duplicate, given `find_original_indices`' result."""
    return original_indices == torch.arange(len(original_indices))


def _estimate_threshold(features: Tensor) -> float:
    distances = 1 - features[-_SAMPLE_SIZE:] @ features.T
    distances[distances < _MIN_THRESHOLD] = torch.inf
    median_distance = distances.kthvalue(min(_NEIGHBOR_RANK, len(features))).values.median()
    return float((_RELATIVE_THRESHOLD * median_distance).clamp(_MIN_THRESHOLD, _MAX_THRESHOLD))
