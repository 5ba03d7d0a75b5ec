"""The fused path: runs convolutions, batch norms, rectifiers and max-pools together, with hand-written derivatives.

Its results equal those of eager execution, up to rounding. `run_with_fallback` is the entry point.
"""

import os
import weakref
from collections.abc import Callable

import torch
from torch import nn

from fewshot_unsup._utils.torch_private import has_hooks, is_compiled
from fewshot_unsup.nn._fused.errors import FusionUnsupported, LowRankUnsupported
from fewshot_unsup.nn._fused.low_rank import LowRankWeight
from fewshot_unsup.nn._fused.patches import PatchCache
from fewshot_unsup.nn._fused.tracing import FusionTracer

__all__ = [
    "FusionTracer",
    "FusionUnsupported",
    "LowRankUnsupported",
    "LowRankWeight",
    "PatchCache",
    "run_with_fallback",
    "supports_fused_path",
]

# The convolutions of every backbone that has raised `FusionUnsupported`.
_EAGER_CONVOLUTIONS: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def run_with_fallback[Result](backbone: nn.Module, run: Callable[[bool], Result]) -> Result:
    """Return `run(True)` if the fused path supports `backbone`, else `run(False)`.

    Only `FusionUnsupported` causes a second call. Every other exception propagates.
    """
    if supports_fused_path(backbone):
        try:
            return run(True)
        except FusionUnsupported:
            _EAGER_CONVOLUTIONS.update(_get_convolutions(backbone))
    return run(False)


def supports_fused_path(backbone: nn.Module) -> bool:
    """Return whether the fused path is enabled, and `backbone` has convolutions but no hooks or compiled modules."""
    if torch.compiler.is_compiling() or os.environ.get("FEWSHOT_UNSUP_FUSED") == "0":
        return False
    convolutions = _get_convolutions(backbone)
    if not convolutions or any(layer in _EAGER_CONVOLUTIONS for layer in convolutions):
        return False
    return not any(has_hooks(layer) or is_compiled(layer) for layer in backbone.modules())


def _get_convolutions(backbone: nn.Module) -> list[nn.Module]:
    return [layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d)]
