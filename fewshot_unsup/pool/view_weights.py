"""View weights that maximize the marginal likelihood of the labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ITERATIONS = 20
# The cost is cubic in the example count, and this many suffice to estimate a few weights.
_MAX_EXAMPLES = 400
_INITIAL_NOISE = 0.3
_MIN_NOISE = 0.02


def fit_view_weights(examples: Tensor, labels: Tensor) -> Tensor:
    """Return weights (views,) that sum to 1, given shuffled `examples` (m, views, width) and their `labels` (m,).

    The model is a Gaussian process whose kernel is noise plus a weighted sum of the views' linear kernels.
    MacKay's fixed-point iteration maximizes its marginal likelihood.
    """
    examples = examples[:_MAX_EXAMPLES]
    labels = labels[:_MAX_EXAMPLES]
    example_count, view_count, _ = examples.shape
    uniform_weights = torch.full((view_count,), 1 / view_count)
    # The weights are identifiable only with both a same-class pair and a different-class pair.
    if not 1 < len(labels.unique()) < example_count:
        return uniform_weights
    targets = F.one_hot(labels).float()
    targets = targets - targets.mean(0)
    target_kernel = targets @ targets.T
    target_kernel = target_kernel / target_kernel.diagonal().mean()
    identity = torch.eye(example_count)
    views = examples.transpose(0, 1)
    kernels = torch.cat([views @ views.mT, identity[None]])
    weights = torch.cat([uniform_weights, torch.tensor([_INITIAL_NOISE])])
    for _ in range(_ITERATIONS):
        precision = torch.linalg.inv(torch.tensordot(weights, kernels, 1) + _MIN_NOISE * identity)
        data_fit = torch.tensordot(kernels, precision @ target_kernel @ precision)
        complexity = torch.tensordot(kernels, precision)
        weights = weights * data_fit / complexity.clamp_min(1e-12)
    view_weights = weights[:view_count].clamp_min(1e-12)
    return view_weights / view_weights.sum()
