"""Selects the kernels for a block: a convolution, a batch norm, a rectifier and a max-pool, each optional."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot_unsup._utils.device import promote_to_float32
from fewshot_unsup.nn._fused.batch_norm import normalize_and_pool
from fewshot_unsup.nn._fused.convolution import apply_conv
from fewshot_unsup.nn._fused.layers import Conv, Layer, MaxPool, Norm, Rectifier, Window
from fewshot_unsup.nn._fused.patches import PatchCache, get_patches
from fewshot_unsup.nn._fused.pooling import RectifiedPool
from fewshot_unsup.nn._fused.stem import RELU_POOL_2X2, run_stem
from fewshot_unsup.nn.layers.batch_norm import broadcast_channels, compute_scale_and_shift


class Block(NamedTuple):
    """The rectifier (`negative_slope`) and the pool commute, so their order is not stored."""

    conv: Conv | None = None
    norm: Norm | None = None
    negative_slope: float | None = None
    pool: Window | None = None


class BatchMoments(NamedTuple):
    """The moments (B, C) of a norm's input, and its number of values per channel."""

    mean: Tensor
    variance: Tensor
    value_count: int


def group_into_blocks(layers: Sequence[Layer]) -> list[Block]:
    """Group `layers` into as few blocks as their order allows."""
    blocks = [Block()]
    for layer in layers:
        last = blocks[-1]
        match layer:
            case Conv():
                blocks.append(Block(conv=layer))
            case Norm() if last.norm is None and last.negative_slope is None and last.pool is None:
                blocks[-1] = last._replace(norm=layer)
            case Norm():
                blocks.append(Block(norm=layer))
            case Rectifier() if last.negative_slope is None:
                blocks[-1] = last._replace(negative_slope=layer.negative_slope)
            case Rectifier():
                blocks.append(Block(negative_slope=layer.negative_slope))
            case MaxPool() if last.pool is None:
                blocks[-1] = last._replace(pool=layer.window)
            case MaxPool():
                blocks.append(Block(pool=layer.window))
    return blocks[1:] if isinstance(layers[0], Conv) else blocks


def run_block(x: Tensor, block: Block, task_count: int, cache: PatchCache | None) -> tuple[Tensor, BatchMoments | None]:
    """Return the output for packed `x`, and the moments if the block's norm uses batch statistics."""
    conv, norm = block.conv, block.norm
    pool = RectifiedPool(block.negative_slope, block.pool)
    patches = get_patches(x, conv, task_count, cache) if conv else None
    moments = None
    if norm and norm.on_moments:
        if conv is None or patches is None:
            return _run_with_batch_statistics(x, conv, norm, pool, task_count)
        moments = BatchMoments(*patches.compute_output_moments(conv), patches.patch_count)
        norm = norm._replace(mean=moments.mean, variance=moments.variance)
    if conv and norm and (patches or _has_more_pixels_than_weights(x, conv)):
        conv = _fold_norm(conv, norm)
        norm = None
    if conv and patches and pool == RELU_POOL_2X2:
        return run_stem(patches, conv), moments
    y = apply_conv(x, conv) if conv else x
    if norm:
        scale, shift = (broadcast_channels(values, y) for values in _compute_affine(norm, None))
        y = torch.addcmul(shift, y, scale)
    return pool.apply(y, inplace=y is not x), moments


def _run_with_batch_statistics(
    x: Tensor, conv: Conv | None, norm: Norm, pool: RectifiedPool, task_count: int
) -> tuple[Tensor, BatchMoments]:
    y = apply_conv(x, conv._replace(bias=None)) if conv else x  # The norm cancels the convolution's bias.
    gain = y.new_ones(y.shape[1]) if norm.weight is None else norm.weight.flatten()
    shift = y.new_zeros(y.shape[1]) if norm.bias is None else norm.bias.flatten()
    bias = conv.bias if conv else None
    if bias is not None:
        shift = shift + 0 * bias.flatten()  # Its gradient is then zero, not None.
    output, mean, rstd = normalize_and_pool(y, promote_to_float32(gain), promote_to_float32(shift), norm.eps, pool)
    mean = mean.view(task_count, -1)
    variance = rstd.view(task_count, -1) ** -2 - norm.eps
    return output, BatchMoments(mean if bias is None else mean + bias, variance, y.numel() // y.shape[1])


def _has_more_pixels_than_weights(x: Tensor, conv: Conv) -> bool:
    """Return whether an output channel is larger than its filter, so that scaling the filter is cheaper."""
    pixel_count = x.numel() // x.shape[1] // (conv.window.stride[0] * conv.window.stride[1])
    return pixel_count >= conv.weight.shape[2:].numel()


def _fold_norm(conv: Conv, norm: Norm) -> Conv:
    """Return the convolution that equals `conv` followed by `norm`, whose statistics are known."""
    scale, shift = _compute_affine(norm, conv.bias)
    weight = conv.weight * scale[:, :, None, None, None]
    return conv._replace(weight=weight.to(conv.weight.dtype), bias=shift)


def _compute_affine(norm: Norm, input_bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the scale and shift of `x -> norm(x + input_bias)`."""
    assert norm.mean is not None and norm.variance is not None
    mean = norm.mean if input_bias is None else norm.mean - input_bias
    return compute_scale_and_shift(mean, norm.variance, norm.weight, norm.bias, norm.eps)
