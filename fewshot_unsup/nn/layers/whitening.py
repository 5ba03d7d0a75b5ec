"""Partial ZCA whitening."""

from collections.abc import Callable
from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_counts

# Each PCA component is scaled by its variance to this power. Full whitening, at -0.5, would amplify noise.
_EXPONENT = -0.35
# Added to each variance, as a fraction of their mean.
_VARIANCE_FLOOR = 0.01


@final
class Whitening(nn.Module):
    """Centers features (..., width) and partially whitens them. It is the identity until `measure` is called.

    `MetaLearner.fit` refits it on unaugmented images whenever the weights are about to be used.
    """

    replayable = True

    mean: Tensor
    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        check_counts(width=width)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width))
        # Not a hook, which would take the backbone off the fused path, and so change its rounding.
        self._recorded_batches: list[Tensor] | None = None

    def forward(self, features: Tensor) -> Tensor:
        if self._recorded_batches is not None:
            self._recorded_batches.append(features.flatten(0, -2))
        with set_autocast(features.device, None):
            return (features - self.mean) @ self.matrix

    def measure(self, run: Callable[[], object]) -> None:
        """Fit the mean and matrix to the features that reach this layer during `run()`."""
        batches: list[Tensor] = []
        self._recorded_batches = batches
        try:
            run()
        finally:
            self._recorded_batches = None
        rows = torch.cat(batches).detach().cpu().double()
        variances, components = torch.linalg.eigh(rows.T.cov())
        scales = (variances + _VARIANCE_FLOOR * variances.mean() + 1e-12) ** _EXPONENT
        self.mean.copy_(rows.mean(0))
        # Rotating back (ZCA) makes the result independent of the components' arbitrary signs.
        self.matrix.copy_(components * scales @ components.T)
