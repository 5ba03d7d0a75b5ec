"""A 3x3 convolution by Winograd's algorithm (Lavin and Gray 2016), which needs a quarter of the multiplications.

Input tiles and filters are transformed so that the convolution becomes one matrix product per interpolation point.
Autograd differentiates these steps, so derivatives of every order save the same fraction and share the transforms.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup.nn._fused.layers import Conv
from fewshot_unsup.nn._fused.tiles import AxisTransform, Matrix, TileTransform

_TILE_SIDE = 4
# The finite interpolation points. Opposite pairs make the transforms sparse, and magnitudes near 1 accurate.
_POINTS = (0, 0.75, -0.75, 1.5, -1.5)
# Transformed tiles per chunk of images. The allocator reuses buffers of this size, and they stay in cache.
_MAX_CHUNK_BYTES = 8 * 2**20
# The highest estimated time, as a fraction of a direct convolution's, at which the algorithm is used.
_MAX_RELATIVE_COST = 0.85


def should_use_winograd(x: Tensor, conv: Conv) -> bool:
    """Return whether the algorithm supports `conv` on packed `x`, and is faster than a direct convolution."""
    window = conv.window
    is_dense_3x3 = (window.size, window.stride, window.dilation, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
    # The transforms would amplify the rounding errors of a 16-bit dtype. On a GPU, cuDNN selects the algorithm.
    if not is_dense_3x3 or not x.is_cpu or (conv.autocast_dtype or x.dtype).itemsize < 4:
        return False
    return _estimate_relative_cost(x, conv) <= _MAX_RELATIVE_COST


def _estimate_relative_cost(x: Tensor, conv: Conv) -> float:
    """Return the time as a fraction of a direct convolution's. The constants are fitted to timings with AVX2."""
    height, width = conv.window.get_output_size(x.shape[2:])
    tile_count = len(x) * math.ceil(height / _TILE_SIDE) * math.ceil(width / _TILE_SIDE)
    cost_per_tile = 1.2 + 22 / conv.weight.shape[1] + 22 / conv.weight.shape[2]
    filter_transform_cost = 32
    return (_TILE_SIDE + 2) ** 2 * (tile_count * cost_per_tile + filter_transform_cost) / (9 * len(x) * height * width)


def apply_winograd(x: Tensor, conv: Conv) -> Tensor:
    """Apply `conv` to packed `x`."""
    input_transform, filter_transform, output_transform = _make_transforms(x, conv)
    # As packed 3x3 maps, one for each output channel.
    filters = filter_transform.apply(conv.weight.permute(1, 3, 4, 0, 2).flatten(3).permute(0, 3, 1, 2))
    bytes_per_image = input_transform.tile_count * len(filters) * max(filters.shape[1:]) * x.itemsize
    chunk_count = math.ceil(len(x) * bytes_per_image / _MAX_CHUNK_BYTES)

    def convolve_chunk(chunk: Tensor) -> Tensor:
        return output_transform.apply_transpose(_Product.apply(input_transform.apply(chunk), filters.mT))

    y = convolve_chunk(x) if chunk_count == 1 else torch.cat([convolve_chunk(chunk) for chunk in x.chunk(chunk_count)])
    return y if conv.bias is None else y + conv.bias.reshape(-1, 1, 1).to(y.dtype)


def _make_transforms(x: Tensor, conv: Conv) -> list[TileTransform]:
    """Return the transforms of the input and of the filters, and the transposed transform of the output."""
    input_matrix, filter_matrix, output_matrix = _make_matrices()
    input_axes = []
    output_axes = []
    output_size = conv.window.get_output_size(x.shape[2:])
    for length, output_length, padding in zip(x.shape[2:], output_size, conv.window.padding, strict=True):
        tile_count = math.ceil(output_length / _TILE_SIDE)
        input_axes.append(AxisTransform(input_matrix, length, tile_count, _TILE_SIDE, padding))
        output_axes.append(AxisTransform(output_matrix, output_length, tile_count, _TILE_SIDE, padding=0))
    filter_axes = 2 * [AxisTransform(filter_matrix, length=3, tile_count=1, stride=1, padding=0)]
    return [TileTransform(axes[0], axes[1], len(conv.weight)) for axes in (input_axes, filter_axes, output_axes)]


@cache
def _make_matrices() -> list[Matrix]:
    """Return the one-dimensional transforms. They are those of polynomial multiplication, transposed."""

    def make_evaluation_matrix(term_count: int) -> np.ndarray:
        at_infinity = np.eye(term_count)[-1]
        return np.vstack([np.vander(_POINTS, term_count, increasing=True), at_infinity])

    interpolation = np.linalg.inv(make_evaluation_matrix(_TILE_SIDE + 2))
    interpolation[abs(interpolation) < 1e-12] = 0
    matrices = interpolation.T, make_evaluation_matrix(3), make_evaluation_matrix(_TILE_SIDE)
    return [tuple(map(tuple, matrix.tolist())) for matrix in matrices]


class _Product(torch.autograd.Function):
    """`bmm`, whose gradients keep their inputs' innermost axis. Torch's own would need a transposing copy."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return left.bmm(right)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        d_left = _multiply_like(left, d_output, right.mT) if ctx.needs_input_grad[0] else None
        d_right = _multiply_like(right, left.mT, d_output) if ctx.needs_input_grad[1] else None
        return d_left, d_right


def _multiply_like(like: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`, transposed in memory if `like` is."""
    return _Product.apply(left, right) if like.stride(2) == 1 else _Product.apply(right.mT, left.mT).mT
