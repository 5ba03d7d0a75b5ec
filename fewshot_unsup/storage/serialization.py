"""Serializes methods and optimizers. A deserialized method has the saved structure and outputs, or it is an error."""

import warnings

import torch
from torch import Tensor, nn

from fewshot_unsup.images import InputForm
from fewshot_unsup.methods import Method, MetricMethod
from fewshot_unsup.storage.allocation import AllocationLimit
from fewshot_unsup.storage.architecture import (
    build_module,
    find_backbone_prefix,
    find_structure_mismatch,
    find_tied_names,
    serialize_structure,
)
from fewshot_unsup.storage.archive import SerializedDict
from fewshot_unsup.storage.migration import restore_convolutional_head
from fewshot_unsup.storage.schema.learner import CUSTOM_OPTIMIZER_PREFIX, OPTIMIZERS
from fewshot_unsup.storage.schema.modules import CUSTOM_KIND
from fewshot_unsup.storage.verification import matches_reference_outputs, record_reference_outputs

_MISMATCH_HINT = "Build it exactly as it was when saved, with any edits, and pass it as backbone= or method=."


def serialize_model(method: Method) -> SerializedDict:
    structure = serialize_structure(method)
    return {
        "structure": structure,
        "ties": find_tied_names(method),
        "frozen": [name for name, weight in method.named_parameters() if not weight.requires_grad],
        "weights": method.state_dict(),
        "form": method.form and method.form.to_dict(),
        "probe": record_reference_outputs(method, include_logits=structure["kind"] == CUSTOM_KIND),
    }


def deserialize_model(saved: SerializedDict, backbone: nn.Module | None = None, method: Method | None = None) -> Method:
    """Return the saved method in eval mode. The caller must supply a custom `backbone` or `method`."""
    structure = saved["structure"]
    if method is None and structure["kind"] == CUSTOM_KIND:
        raise ValueError(f"This file holds a custom method, a {structure['name']}. Pass a new instance as method=.")
    if method is None:
        method = _build_method(saved, backbone)
    if serialize_structure(method)["kind"] != structure["kind"]:
        name = structure.get("name", structure["kind"])
        raise ValueError(f"This file holds a {name}, but method= is a {type(method).__name__}. Pass a new {name}.")
    method.cpu()  # A supplied module may be on another device than the rebuilt ones.
    restore_convolutional_head(method, saved["weights"])
    load_weights(method, saved["weights"])
    for name, weight in method.named_parameters():
        weight.requires_grad_(name not in saved["frozen"])
    if isinstance(method, MetricMethod) and method.balance_classes is None:
        method.balance_classes = structure.get("arguments", {}).get("balance_classes")
    method.form = saved["form"] and InputForm.from_dict(saved["form"])
    if mismatch := find_model_mismatch(saved, method):
        raise ValueError(f"This file holds a model with another {mismatch}. {_MISMATCH_HINT}")
    return method.eval()


def find_model_mismatch(saved: SerializedDict, method: Method) -> str | None:
    """Describe how `method`, with the saved weights loaded, differs from the saved model, if it does."""
    if mismatch := find_structure_mismatch(saved["structure"], serialize_structure(method)):
        return mismatch
    if saved["ties"] is not None and saved["ties"] != find_tied_names(method):
        return f"set of tied layers or weights: {saved['ties']}, not {find_tied_names(method)}"
    if saved["probe"] and not matches_reference_outputs(method, saved["probe"]):
        return "method or backbone: with the same weights, it gives other outputs"
    return None


def load_weights(method: Method, weights: dict[str, Tensor]) -> None:
    """Load `weights` into `method`, with their saved dtypes."""
    state = method.state_dict(keep_vars=True)
    for name, tensor in state.items():
        if isinstance(tensor, Tensor) and name in weights and tensor.dtype != weights[name].dtype:
            tensor.data = tensor.data.to(weights[name].dtype)
    # Some layers read the version metadata that torch attaches to a state dict, so the method's own is reused.
    state.clear()
    state.update(weights)
    try:
        method.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(f"The saved weights do not match the model. {_MISMATCH_HINT} {error}") from error


def serialize_optimizer(optimizer: torch.optim.Optimizer, method: nn.Module) -> SerializedDict:
    names = {weight: name for name, weight in method.named_parameters()}
    state = optimizer.state_dict()
    return {
        "kind": _get_optimizer_kind(type(optimizer)),
        "weights": [[names[weight] for weight in group["params"]] for group in optimizer.param_groups],
        "groups": state["param_groups"],
        "state": list(state["state"].items()),
    }


def deserialize_optimizer(saved: SerializedDict, method: nn.Module) -> torch.optim.Optimizer:
    """Return the saved optimizer. A custom one cannot be built, and becomes a new AdamW."""
    if saved["kind"] not in OPTIMIZERS:
        warnings.warn(f"The saved optimizer, a {saved['kind']}, is not torch's, so AdamW replaces it.", stacklevel=3)
        return torch.optim.AdamW(method.parameters())
    groups = [{"params": [method.get_parameter(name) for name in names]} for names in saved["weights"]]
    optimizer = OPTIMIZERS[saved["kind"]](groups)
    load_optimizer_state(optimizer, saved)
    return optimizer


def load_optimizer_state(optimizer: torch.optim.Optimizer, saved: SerializedDict) -> None:
    """Load the result of `serialize_optimizer` into an `optimizer` of the same class and parameter groups."""
    optimizer.load_state_dict({"state": dict(saved["state"]), "param_groups": saved["groups"]})
    # Fused optimizers pair elements by memory offset, so each state tensor needs its weight's strides.
    for weight, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.shape == weight.shape and value.ndim > 1:
                state[name] = torch.empty_like(weight).copy_(value)


def _build_method(saved: SerializedDict, backbone: nn.Module | None) -> Method:
    overrides = {} if backbone is None else {find_backbone_prefix(backbone, saved["structure"]): backbone}
    try:
        # Loading must not advance the global generator.
        with torch.random.fork_rng(devices=[]), AllocationLimit(saved["weights"]):
            return build_module(saved["structure"], saved["ties"] or {}, overrides)
    except (ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"Cannot build the model that this file declares: {error}") from error


def _get_optimizer_kind(optimizer_type: type) -> str:
    name = optimizer_type.__name__
    default = name if name in OPTIMIZERS else CUSTOM_OPTIMIZER_PREFIX + name
    return next((kind for kind, known_type in OPTIMIZERS.items() if known_type is optimizer_type), default)
