"""Serializes a module's class and constructor arguments, and rebuilds it. Only the schema's classes are built."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from fewshot_unsup._utils.torch_private import get_child_modules
from fewshot_unsup.storage.schema.modules import CUSTOM_KIND, MODULES

Structure = dict[str, Any]
"""A module's `kind` and `arguments`, or a custom module's `kind` and class `name`."""

TiedNames = dict[str, str]
"""Maps each later name of a tied module or weight to its first name."""

_KINDS = {schema.module_type: kind for kind, schema in MODULES.items()}


def serialize_structure(value: object) -> Any:
    """Return a module's `Structure`, or any other constructor argument as it is."""
    if not isinstance(value, nn.Module):
        return value.item() if isinstance(value, np.generic) else value
    arguments = _get_constructor_arguments(value)
    if arguments is None:
        return {"kind": CUSTOM_KIND, "name": type(value).__qualname__}
    serialized = {name: serialize_structure(argument) for name, argument in arguments.items()}
    return {"kind": _KINDS[type(value)], "arguments": serialized}


def build_module(value: Any, tied_names: TiedNames, overrides: Mapping[str, nn.Module], prefix: str = "") -> Any:
    """Invert `serialize_structure`, with newly initialized weights. `overrides` supplies submodules by prefix."""
    if not isinstance(value, dict):
        return value
    if prefix in overrides:
        return overrides[prefix]
    if value["kind"] == CUSTOM_KIND:
        raise ValueError(f"its backbone has a custom {value['name']}. Pass a new instance as backbone=.")
    arguments = {
        name: build_module(argument, tied_names, overrides, f"{prefix}{name}.")
        for name, argument in value["arguments"].items()
    }
    module_type = MODULES[value["kind"]].module_type
    module = nn.Sequential(OrderedDict(arguments)) if module_type is nn.Sequential else module_type(**arguments)
    _tie_weights(module, tied_names, prefix)
    return module


def find_backbone_prefix(backbone: nn.Module, method: Structure) -> str:
    """Return the prefix of a user's `backbone` in `method`, where a recipe or a pool may have wrapped it in layers."""
    target = serialize_structure(backbone)
    queue = [("backbone.", method["arguments"].get("backbone"))]  # Breadth-first, so the outermost match is found.
    for prefix, candidate in queue:
        if not isinstance(candidate, dict):
            continue
        arguments = candidate.get("arguments", {})
        is_same_type = candidate["kind"] == target["kind"] and len(arguments) == len(target.get("arguments", {}))
        if is_same_type and not find_structure_mismatch(candidate, target):
            return prefix
        queue += [(f"{prefix}{name}.", argument) for name, argument in arguments.items()]
    return "backbone."


def find_tied_names(module: nn.Module) -> TiedNames:
    first_names: dict[int, str] = {}
    names = {name: first_names.setdefault(id(member), name) for name, member in _get_named_members(module).items()}
    return {name: first_name for name, first_name in names.items() if name != first_name}


def find_structure_mismatch(saved: Any, current: Any, path: str = "method") -> str | None:
    """Describe the first difference between two structures, if any. A saved custom module matches any module."""
    if not (isinstance(saved, dict) and isinstance(current, dict)):
        is_equal = saved == (list(current) if isinstance(current, tuple) else current)
        return None if is_equal else f"{path}: {_format_value(saved)}, not {_format_value(current)}"
    if saved["kind"] == CUSTOM_KIND:
        return None
    if saved["kind"] != current["kind"]:
        return f"{path}: {_format_value(saved)}, not {_format_value(current)}"
    mismatches = (
        find_structure_mismatch(argument, current["arguments"].get(name), f"{path}.{name}")
        for name, argument in saved["arguments"].items()
        if not (name == "balance_classes" and current["arguments"][name] is None)  # Unset, so any value matches.
    )
    return next(filter(None, mismatches), None)


def _get_constructor_arguments(module: Any) -> dict[str, Any] | None:
    """Return the arguments that rebuild `module`, or None for a custom module."""
    if type(module) not in _KINDS:
        return None
    if type(module) is nn.Sequential:
        return get_child_modules(module)
    if hasattr(module, "get_saved_arguments"):
        return module.get_saved_arguments()
    arguments = {name: getattr(module, name) for name in MODULES[_KINDS[type(module)]].arguments}
    if type(module) is nn.Linear or (type(module) is nn.BatchNorm1d and module.affine and module.bias is None):
        arguments["bias"] = module.bias is not None
    return arguments


def _get_named_members(module: nn.Module, prefix: str = "") -> dict[str, Any]:
    members = [*module.named_modules(remove_duplicate=False), *module.named_parameters(remove_duplicate=False)]
    return {prefix + name: member for name, member in members}


def _tie_weights(module: nn.Module, tied_names: TiedNames, prefix: str) -> None:
    """Restore the ties whose two names are both inside `module`, which is at `prefix`."""
    members = _get_named_members(module, prefix)
    for name, first_name in tied_names.items():
        if name in members and first_name in members:
            owner, _, attribute = name.removeprefix(prefix).rpartition(".")
            setattr(module.get_submodule(owner), attribute, members[first_name])


def _format_value(value: Any) -> str:
    return f"a {value.get('name', value['kind'])}" if isinstance(value, dict) else repr(value)
