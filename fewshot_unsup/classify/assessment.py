"""Compares a trained method with untrained baselines by cross-validation."""

import copy

import torch
from torch import nn

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup.classify.builder import adapt_method
from fewshot_unsup.classify.examples import Examples
from fewshot_unsup.classify.held_out import HeldOut
from fewshot_unsup.methods import Method, ProtoNet


class Assessment(dict[str, HeldOut]):
    """Cross-validation results by model name. It prints as a table."""

    def __repr__(self) -> str:
        if any(held_out.picked for held_out in self.values()):
            rows = [(name, f"{held_out.agreement:.0%}") for name, held_out in self.items()]
            return format_markdown_table(["model", "held-out agreement with the selected labels"], rows)
        rows = [(name, held_out.summary()) for name, held_out in self.items()]
        return format_markdown_table(["model", "held-out accuracy"], rows)


def assess_method(method: Method, examples: Examples, device: torch.device) -> Assessment:
    assessment = Assessment()
    models = {
        "raw pixels": ProtoNet(nn.Flatten()),
        "untrained network": _reinitialize_method(method),
        "this model": method,
    }
    for name, model in models.items():
        held_out = adapt_method(model, examples, device).held_out
        if held_out is None:
            raise ValueError("assess needs a class with two or more examples, but each has one. Label more images.")
        assessment[name] = held_out
    return assessment


def _reinitialize_method(method: Method) -> Method:
    """Return a copy whose parameters are reset with a fixed seed."""
    method = copy.deepcopy(method).cpu()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for module in method.modules():
            reset_parameters = getattr(module, "reset_parameters", None)
            if callable(reset_parameters):
                reset_parameters()
    return method
