"""The input patches (im2col) of a first convolution. Images have few channels, and are constant in an inner loop."""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup._utils.device import promote_to_float32
from fewshot_unsup.nn._fused.layers import Conv, Window

# Extracting larger patches costs more than it saves.
_MAX_PATCH_SIZE = 36
# Uncached patches save time only if the convolution's output is this many times larger than they are.
_MIN_FILTERS_PER_VALUE = 2
_MAX_CHUNK_VALUES = 2**20

PatchCache = dict[tuple[Window, torch.dtype], "Patches"]


def get_patches(x: Tensor, conv: Conv, task_count: int, cache: PatchCache | None) -> "Patches | None":
    """Return the patches of packed images `x`, or None if a direct convolution is faster."""
    patch_size = conv.weight.shape[2:].numel()
    if x.requires_grad or conv.groups > 1 or conv.window.dilation != (1, 1) or patch_size > _MAX_PATCH_SIZE:
        return None
    dtype = conv.autocast_dtype or x.dtype
    patches = Patches(x, task_count, conv.window, dtype)
    if cache is None:
        return patches if _MIN_FILTERS_PER_VALUE * patch_size <= conv.weight.shape[1] else None
    return cache.setdefault((conv.window, dtype), patches)


class Patches:
    """The patches of packed images `x` at every position of `window`. Each has d = `patch_size` values."""

    def __init__(self, x: Tensor, task_count: int, window: Window, dtype: torch.dtype) -> None:
        self.x = x
        self.task_count = task_count
        self.window = window
        self.dtype = dtype
        self.grid_size = window.get_output_size(x.shape[2:])
        self.patch_count = len(x) * math.prod(self.grid_size)
        self.patch_size = x.shape[1] // task_count * math.prod(window.size)
        pad_y, pad_x = window.padding
        self.padding = (pad_x, pad_x, pad_y, pad_y)

    def compute_output_moments(self, conv: Conv) -> tuple[Tensor, Tensor]:
        """Return the mean and variance (B, C_out) of the output of `conv`, from those of the patches."""
        mean, covariance = self._moments
        filters = conv.weight.flatten(2).to(mean.dtype)
        output_mean = (filters * mean.mT).sum(2)
        variance = (filters.bmm(covariance) * filters).sum(2).clamp_min(0)
        return output_mean if conv.bias is None else output_mean + conv.bias, variance

    @cached_property
    def corner_planes(self) -> Tensor:
        """(n, 4, H // 2, W // 2, B * (d + 1)): one plane per corner of a 2x2 pool. Patches end in 1, for the bias."""
        (stride_y, stride_x), (height, width) = self.window.stride, self.window.size
        rows = (self.grid_size[0] // 2 - 1) * 2 * stride_y + height
        columns = (self.grid_size[1] // 2 - 1) * 2 * stride_x + width
        padded = F.pad(self.x.to(self.dtype).permute(0, 2, 3, 1), (0, 0, *self.padding))
        corners = [padded[:, i : i + rows, j : j + columns] for i in (0, stride_y) for j in (0, stride_x)]
        images = torch.stack(corners, dim=1).flatten(0, 1).permute(0, 3, 1, 2)
        # A convolution with identity filters is much faster than a strided copy of such short runs.
        eye = torch.eye(self.patch_size + 1, dtype=self.dtype, device=self.x.device).repeat(self.task_count, 1)
        kernel = eye[:, :-1].reshape(len(eye), -1, height, width).contiguous(memory_format=torch.channels_last)
        bias = eye[:, -1].contiguous()
        patches = F.conv2d(images, kernel, bias, (2 * stride_y, 2 * stride_x), groups=self.task_count)
        return patches.permute(0, 2, 3, 1).contiguous().unflatten(0, (-1, 4))

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean (B, d, 1) and covariance (B, d, d)."""
        images = promote_to_float32(self.x).unflatten(1, (self.task_count, -1)).transpose(0, 1)
        position_count = math.prod(self.grid_size)
        values_per_image = self.task_count * self.patch_size * position_count
        chunk_size = max(1, _MAX_CHUNK_VALUES // values_per_image) if images.is_cpu else len(self.x)
        (stride_y, stride_x), (height, width) = self.window.stride, self.window.size
        # Centering first avoids cancellation in the subtraction below.
        offset = images.detach().mean((1, 2, 3, 4), keepdim=True)
        total = products = images.new_zeros(())
        for chunk in images.split(chunk_size, dim=1):
            padded = F.pad(chunk.contiguous(), self.padding) - offset
            windows = padded.unfold(3, height, stride_y).unfold(4, width, stride_x)
            patches = windows.permute(0, 1, 2, 5, 6, 3, 4).reshape(self.task_count, -1, self.patch_size, position_count)
            total = total + patches.sum(3, keepdim=True).sum(1)
            products = products + (patches @ patches.mT).sum(1)
        mean = total / self.patch_count
        return mean + offset.view(-1, 1, 1), products / self.patch_count - mean * mean.mT
