"""Every use of a private or debugging API of torch, so that an upgrade of torch has one file to check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_flatten as tree_flatten
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_unflatten as tree_unflatten

BatchNormBase = nn.modules.batchnorm._BatchNorm
WEIGHT_NORM_OP = torch._weight_norm


def has_hooks(module: nn.Module) -> bool:
    """Return whether calling `module` runs anything but its class's `forward`."""
    hooks = (module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks)
    return any(hooks) or "forward" in vars(module) or bool(nn.modules.module._has_any_global_hook())


def has_backward_hooks(module: nn.Module) -> bool:
    """Return whether a backward hook, local or global, applies to `module`."""
    return bool(module._get_backward_pre_hooks() or any(module._get_backward_hooks()))


def has_spectral_norm(module: nn.Module) -> bool:
    """Return whether `module` runs a spectral norm's power iteration, as a parametrization or in a hook."""
    hooks = module._forward_pre_hooks.values()
    return isinstance(module, _SpectralNorm) or any(isinstance(hook, SpectralNorm) for hook in hooks)


def is_compiled(module: nn.Module) -> bool:
    """Return whether `module.compile()` was called."""
    return module._compiled_call_impl is not None


def remove_compiled_call(module: nn.Module) -> None:
    """Undo `module.compile()`."""
    vars(module).pop("_compiled_call_impl", None)


def unwrap_compiled_module(module: nn.Module) -> nn.Module:
    """Return the module that `torch.compile` wrapped, or `module` itself."""
    return module.get_submodule("_orig_mod") if hasattr(module, "_orig_mod") else module


def get_child_modules(module: nn.Module) -> dict[str, nn.Module | None]:
    """Return the children by name. Unlike `named_children`, this keeps a layer that occurs twice."""
    return dict(module._modules)


def is_unmodified(tensor: Tensor) -> bool:
    """Return whether no in-place operation has written to `tensor`. Inference tensors do not track that."""
    return not tensor.is_inference() and tensor._version == 0


def is_view(tensor: Tensor) -> bool:
    """Return whether `tensor` is a view of another tensor."""
    return tensor._base is not None


def create_wrapper_tensor[Wrapper: Tensor](cls: type[Wrapper]) -> Wrapper:
    """Return an instance of the tensor subclass `cls` that has no storage."""
    return Tensor._make_wrapper_subclass(cls, (0, 0, 0, 0))


def replace_wrapper_tensor(wrapper: Tensor, value: Tensor) -> None:
    """Turn the object `wrapper` into `value`, with its autograd history. The object `value` becomes unusable."""
    # Not `torch.utils.swap_tensors`, which rejects a tensor that has other references.
    torch._C._swap_tensor_impl(wrapper, value)
    wrapper.__class__ = Tensor


def set_skip_flag(optimizer: torch.optim.Optimizer, skip: Tensor) -> None:
    """Make a fused `optimizer` skip its steps while the scalar `skip` is true, as `GradScaler` does."""
    optimizer.found_inf = skip.float()  # type: ignore[attr-defined]


def get_autograd_state() -> tuple[object, ...]:
    """Return the state that determines how autograd records an operation.

    `no_grad`, activation checkpointing, `torch.func` transforms and forward-mode AD each change one element.
    """
    saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    transform_level = torch._C._functorch.maybe_current_level()
    return torch.is_grad_enabled(), saved_tensor_hooks, transform_level, forward_ad._current_level


def is_transform_active() -> bool:
    """Return whether the caller is inside a `torch.func` transform or forward-mode AD."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


class VmapLevel(NamedTuple):
    """Converts between a `vmap`'s tensors and ordinary ones. Level None is no `vmap`, and acts as a batch of one."""

    level: int | None
    batch_size: int

    def unwrap(self, x: Tensor) -> Tensor:
        """Return `x` with a leading batch axis, which is expanded if `x` is not batched."""
        if self.level is None:
            return x.unsqueeze(0)
        return torch._C._functorch._remove_batch_dim(x, self.level, self.batch_size, 0)

    def wrap(self, x: Tensor, axis: int = 0) -> Tensor:
        return x.squeeze(axis) if self.level is None else torch._C._functorch._add_batch_dim(x, axis, self.level)


@contextmanager
def suspend_vmap() -> Iterator[VmapLevel]:
    """Suspend the enclosing `vmap`, if any. An `autograd.Function` with a `vmap` rule does so with more overhead."""
    if not torch._C._are_functorch_transforms_active():
        yield VmapLevel(None, 1)
        return
    interpreter: Any = retrieve_current_functorch_interpreter()
    vmap_level = VmapLevel(interpreter.level(), interpreter.batch_size())
    with interpreter.lower():
        yield vmap_level
