"""Classifies the errors of a backbone under `torch.func`, and names the layer that raised them."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import torch
from torch import nn

# Features that `torch.func` cannot transform, by the torch module that appears in the traceback.
_CAUSES = {
    "torch.utils.checkpoint": "activation checkpointing, which saves no memory under a second derivative",
    "torch.utils.hooks": "a backward hook (hooks on its parameters do work)",
}


class UnsupportedOperation(ValueError):
    """Raised inside a backbone, with the operation's name. `annotate_layer_errors` completes the message."""


def check_adaptable(backbone: nn.Module) -> None:
    """Raise ValueError if `backbone` has an uninitialized lazy layer."""
    for name, layer in backbone.named_modules():
        if any(map(nn.parameter.is_lazy, [*layer.parameters(recurse=False), *layer.buffers(recurse=False)])):
            raise ValueError(
                f"{_describe_layer(name, layer)} is lazy, and has no weights yet. Run the backbone on one batch first."
            )


def is_operator_error(error: RuntimeError) -> bool:
    """Return whether a torch operator raised `error`, rather than the backbone's own code or a failed allocation."""
    if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
        return False
    # Operators are called through this package's torch function modes, so the innermost frame may be one of those.
    return _get_module_name(_get_frames(error)[-1]).partition(".")[0] in ("torch", "fewshot_unsup")


@contextmanager
def annotate_layer_errors(backbone: nn.Module) -> Iterator[None]:
    """Add the layer's name to errors inside `backbone`, and convert known limits of `torch.func` to ValueError."""
    try:
        yield
    except (RuntimeError, UnsupportedOperation) as error:
        frames = _get_frames(error)
        names = {id(layer): name for name, layer in backbone.named_modules()}
        owner_ids = [id(frame.f_locals.get("self")) for frame in frames]
        name = next((names[owner_id] for owner_id in reversed(owner_ids) if owner_id in names), "")
        description = _describe_layer(name, backbone.get_submodule(name))
        if cause := _find_cause(error, frames):
            raise ValueError(
                f"{description} cannot adapt by gradient descent: it uses {cause}. "
                "Build it without that, or use a metric method such as ProtoNet."
            ) from error
        error.add_note(f"{description} raised this in the inner loop, which runs under torch.func.")
        raise


def _find_cause(error: Exception, frames: list[FrameType]) -> str | None:
    if isinstance(error, UnsupportedOperation):
        return str(error)
    for frame in frames:
        if cause := _CAUSES.get(_get_module_name(frame)):
            return cause
    if "setup_context" in str(error):
        return "an autograd.Function without setup_context, which torch.func needs"
    return None


def _get_frames(error: Exception) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _get_module_name(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _describe_layer(name: str, layer: nn.Module) -> str:
    subject = f"The backbone's layer {name!r}" if name else "The backbone"
    return f"{subject} ({type(layer).__name__})"
