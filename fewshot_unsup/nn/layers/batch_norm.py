"""Stateless batch norm: a backbone's layers return their batch statistics, or use those of another batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, wrap_torch_function

from fewshot_unsup._utils.device import promote_to_float32


class Moments(NamedTuple):
    """The mean and biased variance of one layer's input: (channels,), or (B, channels) for B tasks."""

    mean: Tensor
    variance: Tensor


Statistics = dict[str, Moments]
"""Moments by layer name."""

MomentsCallback = Callable[[Moments, int], None]
"""Receives the moments of a batch norm's input, and its number of values per channel."""


def get_batch_norms(backbone: nn.Module) -> dict[str, Any]:
    """Return the batch norm layers of `backbone`, by name."""
    norm_types = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
    return {name: layer for name, layer in backbone.named_modules() if isinstance(layer, norm_types)}


def is_frozen(norm: Any) -> bool:
    """Return whether a batch norm's weight is frozen, in which case its running statistics are frozen too."""
    # By name, since pruning and parametrizations compute `norm.weight` from parameters of their own.
    is_trainable = any(weight.requires_grad for name, weight in norm.named_parameters() if "weight" in name)
    return norm.affine and norm.track_running_stats and not is_trainable


class StatelessBatchNorm(TorchFunctionMode):
    """While active, batch norm updates no running statistics, so `torch.func` can transform it.

    `used_statistics` collects the moments that each call normalizes by.

    Args:
        network: A temporary shallow copy, since hooks are registered on it.
        frozen_names: The layers that use their running statistics.
        trainable_weights: A functional call in eval mode uses its running statistics, unless its weight is among these.
        statistics: The moments to normalize by. If empty, each call uses those of its input.
    """

    def __init__(
        self, network: nn.Module, frozen_names: set[str], trainable_weights: list[Tensor], statistics: Statistics
    ) -> None:
        super().__init__()
        self.frozen_names = frozen_names
        self.trainable_weights = trainable_weights
        self.statistics = statistics
        self.used_statistics: Statistics = {}
        self.call_names: set[str] = set()
        self.layer_name = ""
        self.is_inside_layer = False
        for name, layer in get_batch_norms(network).items():
            layer.register_forward_pre_hook(partial(self._set_current_layer, name, True))
            layer.register_forward_hook(partial(self._set_current_layer, name, False))

    def __torch_function__(self, func: Callable[..., object], types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm:
            return self._run_batch_norm(*args, **kwargs)
        if func is torch.batch_norm:
            x, weight, bias, mean, variance, training, momentum, eps, _ = args
            return self._run_batch_norm(x, mean, variance, weight, bias, training, momentum, eps)
        return func(*args, **(kwargs or {}))

    def _set_current_layer(self, name: str, is_inside: bool, *_: object) -> None:
        self.layer_name = name
        self.is_inside_layer = is_inside

    def _run_batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        if self.is_inside_layer and self.layer_name in self.frozen_names:
            return F.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
        name = self.layer_name
        while name in self.call_names:  # Each call of a shared layer has its own moments. Saved files use these names.
            name += "+"
        self.call_names.add(name)
        if self.statistics:
            moments = self.statistics[name]
        elif self.is_inside_layer or training or any(weight is other for other in self.trainable_weights):
            return apply_batch_norm(x, weight, bias, eps, None, None, partial(self._record_moments, name))
        else:
            moments = Moments(running_mean, running_var)
        self.used_statistics[name] = moments
        return apply_batch_norm(x, weight, bias, eps, moments.mean, moments.variance, None)

    def _record_moments(self, name: str, moments: Moments, count: int) -> None:
        self.used_statistics[name] = moments


@wrap_torch_function(lambda x, *_: (x,))  # The fused path then traces it as one call.
def apply_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    mean: Any,
    variance: Any,
    on_moments: MomentsCallback | None,
) -> Tensor:
    """Normalize by `mean` and `variance` or, given `on_moments`, by the moments of `x`, which are passed to it."""
    if on_moments:
        axes = [0, *range(2, x.ndim)]
        count = x.numel() // x.shape[1]
        # Sums, since the backward pass of a mean would divide a full-size tensor.
        batch_mean = promote_to_float32(x.sum(axes)) / count
        x = x + broadcast_channels(-batch_mean, x)
        mean, variance = torch.zeros_like(batch_mean), promote_to_float32((x * x).sum(axes)) / count
        on_moments(Moments(batch_mean, variance), count)
    scale, shift = compute_scale_and_shift(mean, variance, weight, bias, eps)
    return x * broadcast_channels(scale, x) + broadcast_channels(shift, x)


def compute_scale_and_shift(
    mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    """Return batch norm as a per-channel affine map, `x * scale + shift`."""
    scale = torch.rsqrt(variance + eps)
    if weight is not None:
        scale = scale * weight
    shift = -mean * scale
    return scale, shift if bias is None else shift + bias


def broadcast_channels(values: Tensor, like: Tensor) -> Tensor:
    """Cast and reshape per-channel `values` so that they broadcast against `like` (n, C, ...)."""
    return values.to(like.dtype).reshape(-1, *[1] * (like.ndim - 2))
