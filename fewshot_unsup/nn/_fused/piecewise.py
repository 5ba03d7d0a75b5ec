"""Derivatives of any order for a function that is linear once its argmax indices are fixed."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from fewshot_unsup.nn._fused.errors import FusionUnsupported

LinearMap = Callable[..., Tensor]


class PiecewiseLinear(Protocol):
    """Each method takes the function's constants last."""

    @property
    def compute_with_indices(self) -> Callable[..., tuple[Tensor, Tensor]]:
        """Maps x to the output and the argmax indices."""

    @property
    def gather_values(self) -> LinearMap:
        """Maps x and the argmax indices to the output."""

    @property
    def scatter_values(self) -> LinearMap:
        """The transpose of `gather_values`."""


def apply_piecewise_linear(function: PiecewiseLinear, x: Tensor, *constants: Tensor) -> Tensor:
    return _Piecewise.apply(function, x, *constants)


def apply_linear(linear_map: LinearMap, transpose: LinearMap, x: Tensor) -> Tensor:
    return _Linear.apply(linear_map, transpose, x)


class _Piecewise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: PiecewiseLinear, x: Tensor, *constants: Tensor) -> Tensor:
        if any(ctx.needs_input_grad[2:]):
            raise FusionUnsupported("A constant of a piecewise linear function requires a gradient.")
        output, indices = function.compute_with_indices(x, *constants)
        ctx.function = function
        ctx.save_for_backward(indices, *constants)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        indices, *constants = ctx.saved_tensors
        d_x = _Linear.apply(ctx.function.scatter_values, ctx.function.gather_values, d_output, indices, *constants)
        return None, d_x, *(None for _ in constants)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, linear_map: LinearMap, transpose: LinearMap, x: Tensor, *constants: Tensor) -> Tensor:
        ctx.linear_map, ctx.transpose = linear_map, transpose
        ctx.save_for_backward(*constants)
        return linear_map(x, *constants)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        constants = ctx.saved_tensors
        d_x = _Linear.apply(ctx.transpose, ctx.linear_map, d_output, *constants)
        return None, None, d_x, *(None for _ in constants)
