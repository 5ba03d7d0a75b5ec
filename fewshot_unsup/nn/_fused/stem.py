"""The stem: convolution, bias, 2x2 max-pool and ReLU on the input images, without storing the full-size output.

It is a matrix product with the images' patches. The four corners of the pool's windows lie in four separate planes, so
pooling and unpooling are elementwise. They reinterpret floats as integers, which is exact for comparing and masking and
avoids converting bfloat16.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from fewshot_unsup.nn._fused.convolution import ConvOp
from fewshot_unsup.nn._fused.layers import Conv, Window
from fewshot_unsup.nn._fused.patches import Patches
from fewshot_unsup.nn._fused.piecewise import apply_piecewise_linear
from fewshot_unsup.nn._fused.pooling import RectifiedPool

RELU_POOL_2X2 = RectifiedPool(0.0, Window(size=(2, 2), stride=(2, 2), padding=(0, 0), dilation=(1, 1)))

_POINTWISE = Window(size=(1, 1), stride=(1, 1), padding=(0, 0), dilation=(1, 1))
_INTEGER_DTYPES = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# Full-size output per chunk on a CPU. The allocator reuses buffers of this size, and they stay in cache.
_MAX_CHUNK_BYTES = 8 * 2**20


def run_stem(patches: Patches, conv: Conv) -> Tensor:
    """Apply `conv`, then `RELU_POOL_2X2`."""
    weight = conv.weight.flatten(2)
    bias = weight.new_zeros(weight.shape[:2]) if conv.bias is None else conv.bias
    filters = torch.cat([weight, bias.unsqueeze(2)], dim=2).flatten(0, 1)
    stem = _Stem(ConvOp(_POINTWISE, patches.task_count), filters.shape, filters.dtype, torch.is_grad_enabled())
    return apply_piecewise_linear(stem, filters, patches.corner_planes).squeeze(1).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class _Stem:
    """A function of `filters` (B * C_out, d + 1). An index is its corner's code, or 0 where the ReLU is inactive."""

    op: ConvOp
    filter_shape: torch.Size
    filter_dtype: torch.dtype
    needs_indices: bool

    def compute_with_indices(self, filters: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        output = _allocate_output(patches, filters)
        indices = torch.empty_like(_view_bits(output))
        kernel = _to_kernel(filters, patches)
        codes = _make_corner_codes(output)
        for chunk, pooled, chunk_indices in _iter_chunks(patches, output, indices):
            y = self._apply_kernel(chunk, kernel)
            halves = torch.maximum(y[:, :2], y[:, 2:])
            torch.maximum(halves[:, :1], halves[:, 1:], out=pooled).relu_()
            if self.needs_indices:
                is_maximum = _view_bits(y).eq_(_view_bits(pooled).clamp_min(1))
                torch.amax(is_maximum.mul_(codes), 1, keepdim=True, out=chunk_indices)
        return output, indices

    def gather_values(self, filters: Tensor, indices: Tensor, patches: Tensor) -> Tensor:
        output = _allocate_output(patches, filters)
        kernel = _to_kernel(filters, patches)
        codes = _make_corner_codes(patches)
        for chunk, pooled, chunk_indices in _iter_chunks(patches, output, indices):
            masked = _make_argmax_mask(chunk_indices, codes).mul_(_view_bits(self._apply_kernel(chunk, kernel)))
            halves = masked[:, :2] | masked[:, 2:]
            torch.bitwise_or(halves[:, :1], halves[:, 1:], out=_view_bits(pooled))
        return output

    def scatter_values(self, d_output: Tensor, indices: Tensor, patches: Tensor) -> Tensor:
        d_filters = patches.new_zeros(self.filter_shape, dtype=self.filter_dtype)
        kernel = _to_kernel(d_filters, patches)
        codes = _make_corner_codes(d_output)
        for chunk, d_pooled, chunk_indices in _iter_chunks(patches, d_output.contiguous(), indices):
            d_y = _make_argmax_mask(chunk_indices, codes).mul_(_view_bits(d_pooled)).view(patches.dtype)
            _, d_kernel, _ = self.op.backward(_to_maps(d_y), _to_maps(chunk), kernel, (False, True, False))
            d_filters += d_kernel.flatten(1)
        return d_filters

    def _apply_kernel(self, patches: Tensor, kernel: Tensor) -> Tensor:
        return self.op.forward(_to_maps(patches), kernel).permute(0, 2, 3, 1).unflatten(0, (-1, 4))


def _iter_chunks(patches: Tensor, pooled: Tensor, indices: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split the three tensors along the image axis."""
    count = -(-4 * indices.nbytes // _MAX_CHUNK_BYTES) if patches.is_cpu else 1
    return zip(patches.chunk(count), pooled.chunk(count), indices.chunk(count), strict=True)


def _make_argmax_mask(indices: Tensor, codes: Tensor) -> Tensor:
    """Return 1 at the argmax corner of each window, else 0."""
    return torch.eq(indices, codes, out=indices.new_empty(len(indices), 4, *indices.shape[2:]))


def _make_corner_codes(like: Tensor) -> Tensor:
    """The codes descend, so that a tie selects the first corner, as in torch's max-pool."""
    return torch.arange(4, 0, -1, dtype=_INTEGER_DTYPES[like.itemsize], device=like.device).view(4, 1, 1, 1)


def _allocate_output(patches: Tensor, filters: Tensor) -> Tensor:
    return patches.new_empty(len(patches), 1, *patches.shape[2:4], len(filters))


def _to_kernel(filters: Tensor, like: Tensor) -> Tensor:
    return filters.to(like.dtype).contiguous().view(len(filters), 1, 1, -1).permute(0, 3, 1, 2)


def _to_maps(x: Tensor) -> Tensor:
    return x.flatten(0, 1).permute(0, 3, 1, 2)


def _view_bits(x: Tensor) -> Tensor:
    return x.view(_INTEGER_DTYPES[x.itemsize])
