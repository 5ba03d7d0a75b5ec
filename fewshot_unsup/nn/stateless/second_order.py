"""Equivalents of the operations whose second derivative is wrong or missing, or that modify their inputs."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from fewshot_unsup._utils.torch_private import WEIGHT_NORM_OP
from fewshot_unsup.nn.stateless.errors import UnsupportedOperation

# torch selects kernels by process-wide flags. Two threads that set and restore them concurrently would leave them set.
_BACKEND_FLAGS_LOCK = threading.RLock()


class TwiceDifferentiable(TorchFunctionMode):
    """While active, each operation in `_EQUIVALENTS` is replaced."""

    def __torch_function__(self, func: Callable[..., object], types: object, args: Any = (), kwargs: Any = None) -> Any:
        return _EQUIVALENTS.get(func, func)(*args, **(kwargs or {}))


def _run_with_math_kernel(attention: Callable[..., object], *args: object, **kwargs: object) -> object:
    with _BACKEND_FLAGS_LOCK, sdpa_kernel(SDPBackend.MATH):
        return attention(*args, **kwargs)


def _run_without_cudnn(recurrence: Callable[..., object], *args: object) -> object:
    with _BACKEND_FLAGS_LOCK:
        was_enabled = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = False
        try:
            return recurrence(*args)
        finally:
            torch.backends.cudnn.enabled = was_enabled


def _apply_weight_norm(direction: Tensor, magnitude: Tensor, dim: int = 0) -> Tensor:
    return direction * (magnitude / direction.square().sum_to_size(magnitude.shape).sqrt())


def _apply_hardsigmoid(x: Tensor, inplace: bool = False) -> Tensor:
    result = F.relu6(x + 3) / 6
    return x.copy_(result) if inplace else result


def _apply_adaptive_avg_pool(x: Tensor, output_size: Any) -> Tensor:
    # For a 1x1 output, torch's operator changes strides in place, which `vmap` does slowly and with a warning.
    if output_size in (1, (1, 1), [1, 1]):
        return x.mean((-2, -1), keepdim=True)
    return F.adaptive_avg_pool2d(x, output_size)


def _apply_instance_norm(x: Tensor, **options: Any) -> Tensor:
    if options["use_input_stats"]:
        options |= {"running_mean": None, "running_var": None}
    return F.instance_norm(x, **options)


def _apply_embedding(indices: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if options["max_norm"] is not None:
        raise UnsupportedOperation("max_norm, which overwrites the weights")
    return F.embedding(indices, weight, **options | {"sparse": False})


def _reject_embedding_bag(*args: object, **kwargs: object) -> Tensor:
    raise UnsupportedOperation("embedding_bag, which has no second derivative (an Embedding and a sum have)")


_EQUIVALENTS: dict[object, Callable[..., object]] = {
    WEIGHT_NORM_OP: _apply_weight_norm,
    F.hardsigmoid: _apply_hardsigmoid,
    F.adaptive_avg_pool2d: _apply_adaptive_avg_pool,
    F.instance_norm: _apply_instance_norm,
    F.embedding: _apply_embedding,
    F.embedding_bag: _reject_embedding_bag,
    F.scaled_dot_product_attention: partial(_run_with_math_kernel, F.scaled_dot_product_attention),
    F.multi_head_attention_forward: partial(_run_with_math_kernel, F.multi_head_attention_forward),
    **{op: partial(_run_without_cudnn, op) for op in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)},
}
