"""Shallow and deep copies of modules. Running a copy isolates the original from exceptions and from other threads."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fewshot_unsup._utils.torch_private import remove_compiled_call

Replacements = Mapping[int, object]
"""Maps an object's `id` to its replacement, which preserves tied weights and shared layers."""


def make_shallow_copy(module: nn.Module, tensors: Replacements) -> nn.Module:
    """Copy `module` and its layers, substituting `tensors`. Attributes that its `forward` sets stay on the copy."""
    layers = list(module.modules())
    copies = {id(layer): object.__new__(type(layer)) for layer in layers}
    replacements = {**tensors, **copies}
    for layer in layers:
        vars(copies[id(layer)]).update(_replace_objects(vars(layer), replacements))
        remove_compiled_call(copies[id(layer)])  # It is bound to the original.
    return copies[id(module)]


class TensorSubstitution(TorchFunctionMode):
    """Substitutes `tensors` where a shallow copy still references the original's, for example through a closure."""

    def __init__(self, tensors: Replacements) -> None:
        super().__init__()
        self.tensors = tensors

    def __torch_function__(self, func: Callable[..., object], types: object, args: Any = (), kwargs: Any = None) -> Any:
        return func(*_replace_objects(args, self.tensors), **_replace_objects(kwargs or {}, self.tensors))


def _replace_objects(value: Any, replacements: Replacements) -> Any:
    value_type = type(value)
    if value_type is dict or value_type is OrderedDict:
        if not value:  # Most are empty hook dicts.
            return value_type()
        return value_type({key: _replace_objects(item, replacements) for key, item in value.items()})
    if value_type is list or value_type is tuple:
        return value_type([_replace_objects(item, replacements) for item in value])
    return replacements.get(id(value), value)


def copy_module[Module: nn.Module](module: Module) -> Module:
    """Return a deep copy, even with `prune` or the hook-based `weight_norm` and `spectral_norm`."""
    return copy.deepcopy(module, copy_non_leaf_tensors(module))


def copy_non_leaf_tensors(module: nn.Module) -> dict[int, object]:
    """Return a `copy.deepcopy` memo with detached copies of the non-leaf tensors that layers hold as attributes."""
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    lists = [value for value in attributes if isinstance(value, list)]  # Recurrent layers list their weights again.
    values = attributes + [value for items in lists for value in items]
    return {id(value): value.detach().clone() for value in values if isinstance(value, Tensor) and not value.is_leaf}
