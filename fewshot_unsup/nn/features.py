"""Runs a backbone on one batch, on the fused path if that supports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fewshot_unsup._utils.device import promote_to_float32
from fewshot_unsup._utils.torch_private import is_transform_active
from fewshot_unsup.nn._fused import FusionTracer, FusionUnsupported, run_with_fallback


def extract_features(backbone: nn.Module, inputs: Tensor) -> Tensor:
    """Return `backbone(inputs)` as (n, d), in at least float32. Images are processed channels-last."""
    if inputs.is_cpu and not torch.compiler.is_compiling():
        raise_malloc_threshold()
    if is_transform_active():  # The fused path has no rules for a caller's `vmap`, `jacrev` or `jvp`.
        features = _run_backbone(backbone, inputs, is_fused=False)
    else:
        features = run_with_fallback(backbone, partial(_run_backbone, backbone, inputs))
    return flatten_features(features, inputs.shape[0])


@cache
def raise_malloc_threshold() -> None:
    # glibc retains freed memory up to twice the largest block freed so far, at most 32 MiB (mallopt(3)). Freeing one
    # untouched block saves a fifth of a training step, which would otherwise be spent on page faults.
    bytes(31 * 2**20)


def to_channels_last(x: Tensor) -> Tensor:
    """Return `x` in channels-last layout if it has four axes, else unchanged."""
    return x.to(memory_format=torch.channels_last) if x.ndim == 4 else x


def flatten_features(features: object, count: int) -> Tensor:
    """Return a backbone's output as (count, d), in at least float32."""
    if not isinstance(features, Tensor) or features.ndim < 2 or features.shape[0] != count:
        actual = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise ValueError(
            f"A backbone must map {count} inputs to one tensor of shape ({count}, features), but this one returned "
            f"{actual}. Wrap it in a module that returns only the features."
        )
    return promote_to_float32(features.flatten(1))


class ViewAsReshape(TorchFunctionMode):
    """Replaces `view` by `reshape`, so that the common `x.view(len(x), -1)` works on channels-last tensors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_shape_view = func is Tensor.view and not kwargs and not isinstance(args[1], torch.dtype)
        return (Tensor.reshape if is_shape_view else func)(*args, **(kwargs or {}))


def _run_backbone(backbone: nn.Module, inputs: Tensor, is_fused: bool) -> Tensor:
    def run_forward(x: Tensor) -> Tensor:
        with ViewAsReshape():
            return backbone(x)

    if not is_fused:
        return run_forward(to_channels_last(inputs))
    with _roll_back_on_fallback(backbone):
        return FusionTracer(to_channels_last(inputs))(run_forward)


@contextmanager
def _roll_back_on_fallback(backbone: nn.Module) -> Iterator[None]:
    """On `FusionUnsupported`, restore the modules' attributes, lists, dicts and buffers, and the CPU's random state."""
    layers = list(backbone.modules())
    buffers = [(buffer, buffer.clone()) for layer in layers if layer.training for buffer in layer.buffers(False)]
    values = [value for layer in layers for value in (vars(layer), *vars(layer).values())]
    containers = [(value, value.copy()) for value in values if type(value) in (list, dict)]
    random_state = torch.get_rng_state()
    try:
        yield
    except FusionUnsupported:
        for buffer, saved_buffer in buffers:
            buffer.data.copy_(saved_buffer)
        for container, saved_items in containers:
            _restore_items(container, saved_items)
        torch.set_rng_state(random_state)
        raise


def _restore_items(container: Any, saved_items: Any) -> None:
    if isinstance(container, list):
        container[:] = saved_items
        return
    for key in container.keys() - saved_items.keys():  # Not `clear`, since other threads may be reading the module.
        del container[key]
    container.update(saved_items)
