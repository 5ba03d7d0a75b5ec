"""A block's max-pool and rectifier. Pooling comes first, so that the rectifier has fewer values to process."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.nn._fused.layers import Window
from fewshot_unsup.nn._fused.piecewise import apply_piecewise_linear

aten = torch.ops.aten


@dataclass(frozen=True)
class MaxPoolOp:
    """A max-pool over maps of `input_size`, or the identity if `window` is None. Indices are flat pixel positions."""

    window: Window | None
    input_size: tuple[int, ...]

    def compute_with_indices(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.window is None:
            return x, x.new_empty(0, dtype=torch.long)
        return aten.max_pool2d_with_indices.default(x, *_get_arguments(self.window))

    def gather_values(self, x: Tensor, indices: Tensor) -> Tensor:
        """Return the values of `x` at the argmax `indices`."""
        if self.window is None:
            return x
        pooled = _flatten_pixels(x).gather(1, _flatten_pixels(indices))
        return pooled.unflatten(1, indices.shape[2:]).permute(0, 3, 1, 2)

    def scatter_values(self, values: Tensor, indices: Tensor) -> Tensor:
        """Return maps of `input_size` with `values` at the argmax `indices`, and zero elsewhere."""
        values = values.contiguous(memory_format=torch.channels_last)
        if self.window is None:
            return values
        # `max_unpool2d` is the fastest on a CPU, but cannot sum overlapping windows and raises in deterministic mode.
        may_overlap = self.window.stride != self.window.size or self.window.dilation != (1, 1)
        if values.is_cpu and not may_overlap and not torch.are_deterministic_algorithms_enabled():
            return aten.max_unpool2d.default(values, indices, self.input_size).to(values.dtype)  # Autocast promotes it.
        shape = (*values.shape[:2], *self.input_size)
        x = torch.empty(shape, dtype=values.dtype, device=values.device, memory_format=torch.channels_last)
        return aten.max_pool2d_with_indices_backward.default(values, x, *_get_arguments(self.window), False, indices)


@dataclass(frozen=True)
class RectifiedPool:
    """A max-pool over `window`, then a rectifier with `negative_slope`. None omits either step."""

    negative_slope: float | None
    window: Window | None

    def apply(self, y: Tensor, inplace: bool) -> Tensor:
        """Pool and rectify `y`, which may be overwritten if `inplace`."""
        if self.window is None:
            return self.apply_rectifier(y, inplace)
        return self.apply_rectifier(apply_piecewise_linear(self.get_max_pool(y), y), inplace=True)

    def get_max_pool(self, y: Tensor) -> MaxPoolOp:
        return MaxPoolOp(self.window, tuple(y.shape[2:]))

    def apply_rectifier(self, y: Tensor, inplace: bool) -> Tensor:
        if self.negative_slope is None:
            return y
        return F.leaky_relu(y, self.negative_slope, inplace) if self.negative_slope else F.relu(y, inplace)

    def apply_slope(self, values: Tensor, output: Tensor | None) -> Tensor:
        """Multiply `values` by the rectifier's derivative, given its `output`."""
        if self.negative_slope is None:
            return values
        if self.negative_slope:
            return aten.leaky_relu_backward.default(values, output, self.negative_slope, True)
        return aten.threshold_backward.default(values, output, 0)


def _get_arguments(window: Window) -> tuple[object, ...]:
    return window.size, window.stride, window.padding, window.dilation


def _flatten_pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)
