"""A convolution with separate filters for each task, whose derivatives of every order are convolutions again.

Torch's own second derivative loops over the groups, and uses a whole feature map as the kernel.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.nn._fused.layers import Conv, Window
from fewshot_unsup.nn._fused.winograd import apply_winograd, should_use_winograd

aten = torch.ops.aten

GradientMask = tuple[bool, bool, bool]
"""Whether to compute the gradient of the input, of the kernel and of the bias."""


@dataclass(frozen=True)
class ConvOp:
    """One grouped convolution. It calls aten's operators, since those in `torch.nn.grad` lose channels-last."""

    window: Window
    groups: int

    def forward(self, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
        return aten.convolution.default(x, kernel, bias, *self._get_arguments())

    def backward(self, d_output: Tensor, x: Tensor, kernel: Tensor, mask: GradientMask) -> tuple[Any, Any, Any]:
        uses_matmul = mask[1] and self.has_few_pixels(x, kernel)
        aten_mask = (mask[0], mask[1] and not uses_matmul, mask[2])
        d_x = d_kernel = d_bias = None
        if any(aten_mask):
            d_x, d_kernel, d_bias = aten.convolution_backward.default(
                d_output, x, kernel, [len(kernel)], *self._get_arguments(), aten_mask
            )
        return d_x, self._compute_kernel_gradient(d_output, x) if uses_matmul else d_kernel, d_bias

    def has_few_pixels(self, x: Tensor, kernel: Tensor) -> bool:
        """With fewer pixels than filters, a CPU convolution spends most of its time reordering the kernel gradient."""
        pixel_count = x.numel() // x.shape[1] // math.prod(self.window.stride)
        return x.is_cpu and self.window.dilation == (1, 1) and pixel_count < len(kernel) // self.groups

    def _compute_kernel_gradient(self, d_output: Tensor, x: Tensor) -> Tensor:
        """Use one matrix product with the patches of `x` per group. The result is channels-last."""
        height, width = self.window.size
        (stride_y, stride_x), (pad_y, pad_x) = self.window.stride, self.window.padding
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, pad_x, pad_x, pad_y, pad_y)).unflatten(3, (self.groups, -1))
        windows = padded.unfold(1, height, stride_y).unfold(2, width, stride_x)
        patches = windows.permute(3, 0, 1, 2, 5, 6, 4).flatten(4).flatten(1, 3)
        rows = d_output.transpose(0, 1).reshape(self.groups, -1, patches.shape[1])
        return rows.bmm(patches).view(d_output.shape[1], height, width, -1).permute(0, 3, 1, 2)

    def _get_arguments(self) -> tuple[object, ...]:
        return self.window.stride, self.window.padding, self.window.dilation, False, (0, 0), self.groups


def apply_conv(x: Tensor, conv: Conv) -> Tensor:
    """Apply `conv` to packed `x`. Its weight is (B, C_out, C_in, height, width), and its bias (B, C_out)."""
    if should_use_winograd(x, conv):
        return apply_winograd(x, conv)
    dtype = conv.autocast_dtype or conv.weight.dtype
    kernel = conv.weight.movedim(2, 4).to(dtype).contiguous().flatten(0, 1).permute(0, 3, 1, 2)
    bias = None if conv.bias is None else conv.bias.to(dtype).flatten().contiguous()
    op = ConvOp(conv.window, len(conv.weight) * conv.groups)
    return _Convolution.apply(x.to(conv.autocast_dtype or x.dtype), kernel, bias, op)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor | None, op: ConvOp) -> Tensor:
        ctx.save_for_backward(x, kernel)
        ctx.op = op
        return op.forward(x, kernel, bias)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        x, kernel = ctx.saved_tensors
        return *_ConvolutionBackward.apply(d_output, x, kernel, ctx.op, ctx.needs_input_grad[:3]), None


class _ConvolutionBackward(torch.autograd.Function):
    """The backward pass of `_Convolution`, as a differentiable function."""

    @staticmethod
    def forward(ctx: Any, d_output: Tensor, x: Tensor, kernel: Tensor, op: ConvOp, mask: GradientMask) -> Any:
        ctx.save_for_backward(d_output, x, kernel)
        ctx.op = op
        ctx.set_materialize_grads(False)
        gradients = op.backward(d_output, x, kernel, mask)
        # Some backends also return gradients that `mask` excludes.
        return tuple(gradient if is_needed else None for gradient, is_needed in zip(gradients, mask, strict=True))

    @staticmethod
    def backward(ctx: Any, c_x: Any, c_kernel: Any, c_bias: Any) -> tuple[Tensor | None, ...]:
        """The arguments are the cotangents of the three gradients."""
        d_output, x, kernel = ctx.saved_tensors
        mask = (ctx.needs_input_grad[1] and c_kernel is not None, ctx.needs_input_grad[2] and c_x is not None, False)
        # The gradients are linear in d_output, so the derivative in d_output is the convolution's JVP.
        pairs = [pair for pair in [(x, c_kernel), (c_x, kernel)] if pair[0] is not None and pair[1] is not None]
        terms = [_Convolution.apply(*pair, None, ctx.op) for pair in pairs]
        if c_bias is not None:
            terms.append(c_bias.view(-1, 1, 1).expand_as(d_output))
        tangent = reduce(Tensor.add_, terms) if terms else None
        # A convolution is bilinear: the same backward pass, with the cotangents substituted for x and the kernel.
        d_x, d_kernel, _ = _ConvolutionBackward.apply(
            d_output, x if c_x is None else c_x, kernel if c_kernel is None else c_kernel, ctx.op, mask
        )
        return tangent, d_x, d_kernel, None, None
