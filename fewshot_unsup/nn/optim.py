"""Muon (Jordan et al. 2024), for networks in which a normalization layer follows each convolution.

`torch.optim.Muon` takes only matrices, and computes in bfloat16, which many CPUs lack.
"""

from collections.abc import Callable
from typing import Any, final

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from fewshot_unsup._utils.validation import check_fractions, check_positive

# Five iterations of this odd polynomial bring every singular value that is not tiny to between 0.7 and 1.2.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


@final
class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates.

    A layer's filters are rescaled to a root-mean-square norm of 1, which the following normalization layer cancels, so
    `lr` is their relative change per step. Vector parameters, such as batch norm scales, get updates of norm `lr`.

    Args:
        params: Parameters or parameter groups.
        lr: The learning rate. About 0.03 suits `Conv4`.
        momentum: The decay factor of the gradient accumulator.
        weight_decay: Decoupled as in AdamW, and applied to vector parameters only.
    """

    def __init__(self, params: ParamsT, lr: float = 0.03, momentum: float = 0.9, weight_decay: float = 0.0) -> None:
        check_positive(lr=lr)
        check_fractions(momentum=momentum)
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update_parameter(weight, weight.grad, group)
        return loss

    def _update_parameter(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:
            state["velocity"] = torch.zeros_like(weight)
        velocity = state["velocity"]
        velocity.mul_(group["momentum"]).add_(gradient)
        nesterov_gradient = gradient.add(velocity, alpha=group["momentum"])
        update = _scale_to_norm(nesterov_gradient, 1)
        if weight.ndim > 1:
            update = _orthogonalize_matrix(update.flatten(1)).view(weight.shape)
            weight.copy_(_scale_to_norm(weight, len(weight) ** 0.5))
        else:
            weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(update, alpha=group["lr"])


def _scale_to_norm(tensor: Tensor, norm: float) -> Tensor:
    return tensor * (norm / tensor.norm().clamp_min(1e-12))


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Approximate U Vᵀ by Newton-Schulz iteration, for a `matrix` U S Vᵀ whose norm is at most 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T.contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        higher_terms = cubic * gram + quintic * gram @ gram
        matrix = linear * matrix + higher_terms @ matrix
    return matrix
