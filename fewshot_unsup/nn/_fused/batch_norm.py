"""Batch norm by batch statistics, then a `RectifiedPool`, with hand-written first and second derivatives.

Autograd's own second derivative takes about a hundred operations, many of them full-size.

With rstd = 1 / sqrt(variance + eps), ŷ = (y - mean) rstd and m() the mean over pixels, the norm's backward pass is
gain * P(a), where a is the unpooled gradient and P(a) = rstd (a - m(a) - ŷ m(a ŷ)).
"""

from typing import Any

import torch
from torch import Tensor
from torch.func import vjp

from fewshot_unsup.nn._fused.pooling import RectifiedPool
from fewshot_unsup.nn.layers.batch_norm import broadcast_channels

aten = torch.ops.aten


def normalize_and_pool(y: Tensor, gain: Tensor, shift: Tensor, eps: float, pool: RectifiedPool) -> tuple[Tensor, ...]:
    """Return the output, the mean and rstd. The last two, like `gain` and `shift`, have one value per channel."""
    return _Norm.apply(y, gain.contiguous(), shift.contiguous(), eps, pool)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, y: Tensor, gain: Tensor, shift: Tensor, eps: float, pool: RectifiedPool
    ) -> tuple[Tensor, ...]:
        normalized, mean, rstd = aten.native_batch_norm.default(y, gain, shift, None, None, True, 0.0, eps)
        pooled, indices = pool.get_max_pool(y).compute_with_indices(normalized)
        output = pool.apply_rectifier(pooled, inplace=True)
        ctx.eps, ctx.pool = eps, pool
        # Without a rectifier, the backbone may add a shortcut to the output in place.
        ctx.save_for_backward(y, gain, None if pool.negative_slope is None else output, mean, rstd, indices)
        ctx.set_materialize_grads(False)
        return output, mean, rstd

    @staticmethod
    def backward(ctx: Any, d_output: Any, d_mean: Any, d_rstd: Any) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        y, _, _, mean, rstd, _ = saved
        d_gain = d_shift = None
        if d_output is None:
            d_y = torch.zeros_like(y)
        else:
            d_y, d_gain, d_shift = _NormBackward.apply(d_output, *saved, ctx.eps, ctx.pool)
        if d_mean is not None or d_rstd is not None:
            count = y.numel() // len(mean)
            slope = torch.zeros_like(rstd) if d_rstd is None else d_rstd * rstd**3 / -count
            _add_affine(d_y, y, slope, (0 if d_mean is None else d_mean / count) - slope * mean)
        return d_y, d_gain, d_shift, None, None


class _NormBackward(torch.autograd.Function):
    """The backward pass of `_Norm`. Its own derivative in y includes the terms through the mean and rstd."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        *tensors, ctx.eps, ctx.pool = inputs
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        d_output, y, gain, output, mean, rstd, indices = tensors
        d_output = d_output.contiguous(memory_format=torch.channels_last)
        a = ctx.pool.get_max_pool(y).scatter_values(ctx.pool.apply_slope(d_output, output), indices)
        return _compute_gradients(a, y, gain, mean, rstd)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Tensor | None, ...]:
        needs_autograd = torch.is_grad_enabled() or cotangents[0] is None
        compute_vjp = _compute_autograd_vjp if needs_autograd else _compute_analytic_vjp
        return *compute_vjp(ctx, *cotangents), None, None, None, None, None, None


def _compute_analytic_vjp(ctx: Any, c: Tensor, c_gain: Tensor | None, c_shift: Tensor | None) -> tuple[Tensor, ...]:
    """Differentiate <c, gain P(a)>, which equals <a, gain P(c)>, in d_output, y and gain. c is the cotangent of d_y."""
    d_output, y, gain, output, mean, rstd, indices = ctx.saved_tensors
    max_pool = ctx.pool.get_max_pool(y)
    ones = torch.ones_like(gain)
    d_pooled = ctx.pool.apply_slope(d_output, output)
    p_a, sum_a_y, _ = _compute_gradients(max_pool.scatter_values(d_pooled, indices), y, ones, mean, rstd)
    p_c, sum_c_y, _ = _compute_gradients(c.contiguous(memory_format=torch.channels_last), y, ones, mean, rstd)
    pooled_p_c = max_pool.gather_values(p_c, indices)
    # In two stages, since a single sum would copy a low-precision tensor to float32 first.
    d_gain = (pooled_p_c * d_pooled).sum((2, 3)).sum(0, dtype=gain.dtype)
    tangent = pooled_p_c * broadcast_channels(gain, y)

    # The derivative in y is -gain rstd (ŷ m(a P(c)) + P(c) m(a ŷ) + P(a) m(c ŷ)).
    factor = gain * rstd / -(y.numel() // len(mean))
    p_a_factor = factor * sum_c_y
    slope = factor * d_gain * rstd
    if c_gain is not None:
        _add_affine(tangent, max_pool.gather_values(y, indices), c_gain * rstd, -c_gain * rstd * mean)
        p_a_factor += c_gain
    if c_shift is not None:
        tangent += broadcast_channels(c_shift, y)
    d_y = p_c.mul_(broadcast_channels(factor * sum_a_y, y)).addcmul_(p_a, broadcast_channels(p_a_factor, y))
    _add_affine(d_y, y, slope, -slope * mean)
    return ctx.pool.apply_slope(tangent, output), d_y, d_gain


def _compute_autograd_vjp(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor, ...]:
    """Compute the same derivatives from the definition, which is slower but differentiable again."""
    d_output, y, gain, output, _, _, indices = ctx.saved_tensors

    def run_forward(y: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        variance, mean = torch.var_mean(y.to(gain.dtype), (0, 2, 3), correction=0, keepdim=True)
        normalized = (y - mean) * torch.rsqrt(variance + ctx.eps) * gain.view(-1, 1, 1) + shift.view(-1, 1, 1)
        pooled = ctx.pool.get_max_pool(y).gather_values(normalized.to(y.dtype), indices)
        return ctx.pool.apply_slope(pooled, None if output is None else output.detach())

    def run_backward(d_output: Tensor, y: Tensor, gain: Tensor) -> tuple[Tensor, ...]:
        return vjp(run_forward, y, gain, torch.zeros_like(gain))[1](d_output)

    gradients, compute_vjp = vjp(run_backward, d_output, y, gain)[:2]
    pairs = zip(cotangents, gradients, strict=True)
    return compute_vjp(tuple(torch.zeros_like(gradient) if c is None else c for c, gradient in pairs))


def _compute_gradients(a: Tensor, y: Tensor, gain: Tensor, mean: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return gain * P(a), and the per-channel sums of a * ŷ and of a."""
    return aten.native_batch_norm_backward.default(a, y, gain, None, None, mean, rstd, True, 0.0, [True] * 3)


def _add_affine(target: Tensor, y: Tensor, slope: Tensor, intercept: Tensor) -> None:
    target.addcmul_(y, broadcast_channels(slope, y)).add_(broadcast_channels(intercept, y))
