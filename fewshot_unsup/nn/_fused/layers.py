"""The fusible layers, and the parsers that create them from a backbone's calls to torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import is_tensor_like

from fewshot_unsup._utils.device import get_autocast_dtype
from fewshot_unsup.nn.layers.batch_norm import Moments, MomentsCallback, apply_batch_norm

Pair = tuple[int, int]
IntOrPair = int | Sequence[int]


@dataclass(frozen=True)
class Window:
    """The sliding window of a convolution or a max-pool. Each pair is (vertical, horizontal)."""

    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    def get_output_size(self, input_size: Sequence[int]) -> list[int]:
        axes = zip(input_size, self.size, self.stride, self.padding, self.dilation, strict=True)
        return [(length + 2 * pad - gap * (size - 1) - 1) // stride + 1 for length, size, stride, pad, gap in axes]


class Conv(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    window: Window
    groups: int
    autocast_dtype: torch.dtype | None


class Norm(NamedTuple):
    """Batch norm by `mean` and `variance` or, given `on_moments`, by its input's moments, which it passes to that."""

    weight: Tensor | None
    bias: Tensor | None
    eps: float
    mean: Tensor | None
    variance: Tensor | None
    on_moments: MomentsCallback | None


class Rectifier(NamedTuple):
    negative_slope: float
    inplace: bool


class MaxPool(NamedTuple):
    window: Window


Layer = Conv | Norm | Rectifier | MaxPool


class TensorSpec(NamedTuple):
    shape: Sequence[int]
    dtype: torch.dtype
    device: torch.device


def infer_output_spec(layer: Layer, input_spec: TensorSpec) -> TensorSpec | None:
    """Return the spec of the output of `layer`, or None if it does not accept `input_spec`."""
    (count, channels, *size), dtype, device = input_spec
    if isinstance(layer, Conv):
        has_matching_dtype = layer.autocast_dtype or dtype == layer.weight.dtype
        if channels != layer.weight.shape[1] * layer.groups or device != layer.weight.device or not has_matching_dtype:
            return None
        channels, dtype = layer.weight.shape[0], layer.autocast_dtype or dtype
    if isinstance(layer, Conv | MaxPool):
        size = layer.window.get_output_size(size)
    if isinstance(layer, Norm):
        has_wrong_width = any(part is not None and part.shape != (channels,) for part in (layer.weight, layer.mean))
        if has_wrong_width or (layer.on_moments and count * size[0] * size[1] == 1):
            return None
    return TensorSpec((count, channels, *size), dtype, device) if min(size) > 0 else None


def parse_layer(function: Callable[..., object], args: Sequence[Any], kwargs: dict[str, Any]) -> Layer | None:
    """Return the layer that the call applies to `args[0]`, or None if it is not fusible."""
    if function not in _PARSERS or not args:
        return None
    options = [*args[1:], *kwargs.values()]
    if any(is_tensor_like(value) and type(value) not in (Tensor, nn.Parameter) for value in options):
        return None
    return _PARSERS[function](*args[1:], **kwargs)


# Each parser has the signature of its torch function, without the input tensor.


def _parse_conv(
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Conv | None:
    if weight.ndim != 4 or weight.is_complex() or weight.is_meta:
        return None
    size = _to_pair(weight.shape[2:])
    if padding == "valid":
        padding = 0
    if padding == "same" and _to_pair(stride) == (1, 1) and all(length % 2 for length in size):
        padding = [length // 2 * gap for length, gap in zip(size, _to_pair(dilation), strict=True)]
    if isinstance(padding, str):
        return None
    window = Window(size, _to_pair(stride), _to_pair(padding), _to_pair(dilation))
    return Conv(weight, bias, window, groups, get_autocast_dtype(weight))


def _parse_batch_norm(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Norm:
    if training:
        return Norm(weight, bias, eps, None, None, partial(_update_running_stats, running_mean, running_var, momentum))
    return Norm(weight, bias, eps, running_mean, running_var, None)


def _update_running_stats(
    mean: Tensor | None, variance: Tensor | None, momentum: float, moments: Moments, count: int
) -> None:
    if mean is not None and variance is not None:
        # Through `data`, since torch's own update is hidden from autograd too.
        mean.data.lerp_(moments.mean.detach().to(mean.dtype), momentum)
        variance.data.lerp_(count / (count - 1) * moments.variance.detach().to(variance.dtype), momentum)


def _parse_relu(inplace: bool = False) -> Rectifier:
    return Rectifier(0.0, inplace)


def _parse_leaky_relu(negative_slope: float = 0.01, inplace: bool = False) -> Rectifier | None:
    # Only a monotonic rectifier commutes with a max-pool.
    return Rectifier(negative_slope, inplace) if negative_slope >= 0 else None


def _parse_max_pool(
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> MaxPool | None:
    if ceil_mode or return_indices:
        return None
    return MaxPool(Window(*map(_to_pair, (kernel_size, stride or kernel_size, padding, dilation))))


def _to_pair(value: IntOrPair) -> Pair:
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)


_PARSERS: dict[object, Callable[..., Layer | None]] = {
    F.conv2d: _parse_conv,
    F.batch_norm: _parse_batch_norm,
    apply_batch_norm: Norm,
    F.relu: _parse_relu,
    torch.relu: _parse_relu,
    Tensor.relu: _parse_relu,
    torch.relu_: partial(_parse_relu, inplace=True),
    Tensor.relu_: partial(_parse_relu, inplace=True),
    F.leaky_relu: _parse_leaky_relu,
    F.max_pool2d: _parse_max_pool,
    torch.max_pool2d: _parse_max_pool,
}
