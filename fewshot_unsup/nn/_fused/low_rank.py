"""Per-task convolution weights that are never materialized, for layers with few pixels and many filters.

A weight's gradient is the product of the layer's output gradient and its input patches. After gradient descent, the
layer's output is therefore that of the initial weight, which all tasks share, plus a linear combination of earlier
output gradients. The coefficients are the inner products of the new patches with the earlier ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.torch_private import suspend_vmap
from fewshot_unsup.nn._fused.errors import LowRankUnsupported
from fewshot_unsup.nn._fused.layers import Conv, Window, parse_layer


class Factors(NamedTuple):
    """The weight gradient for `inputs` (B, n, H, W, C_in) and `output_gradients` (B, n, H_out, W_out, C_out)."""

    inputs: Tensor
    output_gradients: Tensor

    def select_task(self, index: int) -> "Factors":
        return Factors(self.inputs[index : index + 1], self.output_gradients[index : index + 1])


@dataclass(eq=False)
class LowRankWeight:
    """The weights `initial + update` of B tasks. It replaces the weight in a call to `conv2d`, and supports no other.

    Attributes:
        initial: (C_out, C_in, height, width), shared by all tasks.
        placeholder: Zeros. The gradient with respect to them is the factors of the weight's own gradient.
        update: The factors of all gradient steps so far, concatenated along the image axis.
        is_differentiated: Whether `placeholder` is receiving a gradient, which only one call can provide.
    """

    initial: Tensor
    placeholder: Factors
    update: Factors | None = None
    is_differentiated: bool = False
    call_count: int = field(default=0, init=False)

    @property
    def requires_grad(self) -> bool:
        return self.initial.requires_grad

    def add_gradient(self, gradient: Factors, scale: Tensor | float) -> Self:
        """Return the weights plus `scale * gradient`."""
        update = Factors(gradient.inputs, scale * gradient.output_gradients)
        if self.update is not None:
            update = Factors(*(torch.cat(pair, dim=1) for pair in zip(self.update, update, strict=True)))
        return replace(self, update=update)

    def bind_placeholder(self, placeholder: Factors) -> Self:
        """Return the same weights, for a forward pass that is differentiated with respect to `placeholder`."""
        return replace(self, placeholder=placeholder, is_differentiated=True)

    def detach(self) -> Self:
        update = self.update and Factors(*map(Tensor.detach, self.update))
        return replace(self, initial=self.initial.detach(), update=update)

    def split_tasks(self) -> list["LowRankWeight"]:
        def select_task(index: int) -> LowRankWeight:
            update = self.update and self.update.select_task(index)
            return replace(self, placeholder=self.placeholder.select_task(index), update=update)

        return [select_task(index) for index in range(len(self.placeholder.inputs))]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Tensor:
        if func is not F.conv2d or len(args) < 2 or not isinstance(args[1], cls):
            raise LowRankUnsupported(f"{func} received a low-rank weight.")
        x, weight, *options = args
        conv = parse_low_rank_conv((x, weight.initial, *options), kwargs or {})
        if conv is None:
            raise LowRankUnsupported("The options of a convolution changed between calls.")
        with set_autocast(x.device, None), suspend_vmap() as tasks:
            y = tasks.wrap(_convolve(tasks.unwrap(x), weight, conv))
        return y if conv.bias is None else y + conv.bias.to(y.dtype)[:, None, None]


def parse_low_rank_conv(args: Sequence[Any], kwargs: dict[str, Any]) -> Conv | None:
    """Return the layer for these arguments of `conv2d`, or None if a `LowRankWeight` does not support them."""
    conv = parse_layer(F.conv2d, args, kwargs) if len(args) > 1 and args[0].ndim == 4 else None
    return conv if isinstance(conv, Conv) and conv.groups == 1 else None


def _convolve(x: Tensor, weight: LowRankWeight, conv: Conv) -> Tensor:
    """Map (B, n, C_in, H, W) to (B, n, C_out, H_out, W_out), without the bias."""
    x = x.movedim(2, 4).to(conv.autocast_dtype or x.dtype).contiguous()
    # A matrix product, since a convolution on so few pixels would spend most of its time reordering the weight.
    y = F.linear(_extract_patches(x, conv.window), weight.initial.movedim(1, 3).flatten(1).to(x.dtype))
    if weight.update is not None:
        inputs, output_gradients = (part.to(x.dtype) for part in weight.update)
        y = y + _compute_patch_products(x, inputs, conv.window).bmm(output_gradients.flatten(1, 3)).view_as(y)
    if weight.is_differentiated:
        weight.call_count += 1
        if weight.call_count > 1 or x.shape != weight.placeholder.inputs.shape:
            raise LowRankUnsupported("The backbone uses a weight differently from one call to the next.")
        y = _FactorGradient.apply(y, x, *weight.placeholder)
    return y.movedim(4, 2)


def _extract_patches(x: Tensor, window: Window) -> Tensor:
    """Map (B, n, H, W, C) to (B, n, H_out, W_out, height * width * C), by a product with a mask."""
    mask = torch.einsum("phi,qwj->pqijhw", _select_pixels(x, window, 0), _select_pixels(x, window, 1))
    images = x.flatten(2, 3).flatten(0, 1)
    patches = mask.flatten(4).flatten(0, 3).expand(len(images), -1, -1).bmm(images)
    return patches.view(*x.shape[:2], *mask.shape[:2], -1)


def _compute_patch_products(left: Tensor, right: Tensor, window: Window) -> Tensor:
    """Return the inner products (B, left patches, right patches) for two batches (B, n, H, W, C).

    Each is a sum of inner products of pixels, which takes fewer operations than multiplying the patches.
    """
    pixel_products = left.flatten(1, 3).bmm(right.flatten(1, 3).mT).view(*left.shape[:4], *right.shape[1:4])
    vertical, horizontal = (
        torch.einsum("pik,qjk->pqij", _select_pixels(left, window, axis), _select_pixels(right, window, axis))
        for axis in (0, 1)
    )
    products = torch.einsum("bnhwmij,pqhi->bnpwmqj", pixel_products, vertical)
    products = torch.einsum("bnpwmqj,rswj->bnprmqs", products, horizontal)
    return products.flatten(4).flatten(1, 3)


def _select_pixels(x: Tensor, window: Window, axis: int) -> Tensor:
    """Return a mask (output length, input length, kernel size) of the pixel that each tap reads along `axis`."""
    padding, dilation = window.padding[axis], window.dilation[axis]
    identity = F.pad(torch.eye(x.shape[2 + axis], dtype=x.dtype, device=x.device), (0, 0, padding, padding))
    return identity.unfold(0, dilation * (window.size[axis] - 1) + 1, window.stride[axis])[:, :, ::dilation]


class _FactorGradient(torch.autograd.Function):
    """Returns `y`. The gradients of the two placeholders are `x` and the gradient of `y`."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor, x_placeholder: Tensor, y_placeholder: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return y.clone()  # Not a view, which the backbone could not modify in place.

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        return d_y, None, *ctx.saved_tensors, d_y
