"""Estimates the number of images per class from unlabeled features."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

# The number of rows whose neighbor distances are measured.
_SAMPLE_SIZE = 512
# A row within this cosine distance is a near-duplicate, or the row itself.
_DUPLICATE_DISTANCE = 2e-3
# Ranks beyond this fraction of the rows reflect the boundary of the pool, not of a class.
_MAX_CLASS_FRACTION = 0.1
# The class boundary lies at this fraction of the log-distance increase over the steepest rank interval.
_BOUNDARY_FRACTION = 0.65


def estimate_class_size(features: Tensor, rng: np.random.Generator) -> int:
    """Return the neighbor rank at which a typical row of `features` (n, d) reaches its class boundary.

    Doubling the rank adds little distance within a class or outside it, and most across the boundary.
    """
    features = F.normalize(features.detach(), dim=1)
    sample_indices = rng.permutation(len(features))[:_SAMPLE_SIZE].tolist()
    distances = 1 - features[sample_indices] @ features.T
    distances[distances < _DUPLICATE_DISTANCE] = 2  # The maximum cosine distance.
    max_rank = max(2, int(_MAX_CLASS_FRACTION * len(features)))
    log_distances = distances.topk(max_rank, largest=False).values.log()
    doubling_increase = log_distances[:, 1::2] - log_distances[:, : max_rank // 2]
    start = int(doubling_increase.median(0).values.argmax())
    medians = log_distances[:, start : 2 * start + 2].median(0).values
    is_within_class = medians <= medians[0].lerp(medians[-1], _BOUNDARY_FRACTION)
    return start + int(is_within_class.sum()) + 1
