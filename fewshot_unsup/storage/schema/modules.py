"""The module classes that a file can name, with their constructor arguments."""

from typing import Any, NamedTuple

from torch import nn

from fewshot_unsup import methods
from fewshot_unsup import nn as layers
from fewshot_unsup.storage.schema.base import check_keys

# The `kind` of any other module. Only its class name is stored, and the caller of `load` supplies an instance.
CUSTOM_KIND = "custom"
# `load` runs the model once, so the image sizes in a header need a bound, which no saved weight gives.
MAX_IMAGE_SIZE = 4096


class ModuleSchema(NamedTuple):
    module_type: type[nn.Module]
    arguments: tuple[str, ...]
    optional_arguments: tuple[str, ...] = ()


MODULES = {
    "ContrastiveProtoNet": ModuleSchema(
        methods.ContrastiveProtoNet, ("backbone", "temperature", "smoothing", "balance_classes")
    ),
    "FineTune": ModuleSchema(methods.FineTune, ("backbone", "head", "steps", "lr", "balance_classes")),
    "InfiniteMixturePrototypes": ModuleSchema(
        methods.InfiniteMixturePrototypes, ("backbone", "concentration", "variance", "selector", "balance_classes")
    ),
    "LinearProbe": ModuleSchema(methods.LinearProbe, ("backbone",)),
    "MAML": ModuleSchema(
        methods.MAML, ("backbone", "features", "ways", "inner_steps", "inner_lr", "first_order", "transductive")
    ),
    "MAMLPlusPlus": ModuleSchema(
        methods.MAMLPlusPlus,
        (
            *("backbone", "features", "ways", "inner_steps", "inner_lr", "learn_rates", "multi_step_until"),
            *("per_step_norm", "per_step_statistics", "first_order_until", "transductive"),
        ),
    ),
    "MatchingNet": ModuleSchema(
        methods.MatchingNet, ("backbone", "attention", "temperature", "selector", "balance_classes")
    ),
    "NearestNeighbour": ModuleSchema(methods.NearestNeighbour, ("backbone", "distance", "selector", "balance_classes")),
    "ProtoNet": ModuleSchema(methods.ProtoNet, ("backbone", "distance", "temperature", "selector", "balance_classes")),
    "RidgeRegression": ModuleSchema(methods.RidgeRegression, ("backbone", "regularization", "balance_classes")),
    "TIM": ModuleSchema(methods.TIM, ("backbone", "steps", "lr", "transductive", "balance_classes")),
    # Backbones and layers.
    "AttentionalFeatureSelector": ModuleSchema(
        layers.AttentionalFeatureSelector,
        (
            *("repetitions", "temperature", "dispersion", "rescale", "power", "top_k", "attention", "spread_floor"),
            "weigh_standardised",
        ),
    ),
    "Conv4": ModuleSchema(layers.Conv4, ("channels", "width")),
    "Framing": ModuleSchema(layers.Framing, ("size", "jitter")),
    "Ink": ModuleSchema(layers.Ink, ("paper",)),
    "Joined": ModuleSchema(layers.Joined, ("first", "second")),
    "Pretrained": ModuleSchema(layers.Pretrained, ("model", "size", "frozen", "weights")),
    "QuarterTurns": ModuleSchema(layers.QuarterTurns, ("network",)),
    "Regions": ModuleSchema(layers.Regions, ("network", "mirror", "least")),
    "ResNet12": ModuleSchema(layers.ResNet12, ("channels", "widths")),
    "Resize": ModuleSchema(layers.Resize, ("size", "enlarge", "cubic")),
    "Summaries": ModuleSchema(layers.Summaries, ("vit", "wanted")),
    # torch's layers. `BatchNorm1d` has no `bias` argument before torch 2.12, so it is stored only if false.
    "BatchNorm1d": ModuleSchema(
        nn.BatchNorm1d, ("num_features", "eps", "momentum", "affine", "track_running_stats"), ("bias",)
    ),
    "Flatten": ModuleSchema(nn.Flatten, ("start_dim", "end_dim")),
    "Identity": ModuleSchema(nn.Identity, ()),
    "Linear": ModuleSchema(nn.Linear, ("in_features", "out_features", "bias")),
    "ReLU": ModuleSchema(nn.ReLU, ("inplace",)),
    "Sequential": ModuleSchema(nn.Sequential, ()),  # Its arguments are its children, under any names.
}


def check_structure(structure: dict[str, Any], location: str = "structure") -> None:
    """Check a serialized module, and of every module among its arguments."""
    kind = structure.get("kind")
    check_keys(location, structure, ("kind", "name" if kind == CUSTOM_KIND else "arguments"))
    if kind == CUSTOM_KIND:
        return
    if kind not in MODULES:
        raise ValueError(f"{location} has the unknown module class {kind!r}")
    arguments = structure["arguments"]
    schema = MODULES[kind]
    if schema.module_type is not nn.Sequential:
        check_keys(f"{location} ({kind})", arguments, schema.arguments, schema.optional_arguments)
    if kind == "Pretrained" and arguments["weights"] is not False:
        raise ValueError(f"{location} has weights={arguments['weights']!r}, but weights come only from the file itself")
    resizes_every_input = kind in ("Framing", "Pretrained", "Resize") and arguments.get("enlarge", True)
    if resizes_every_input and not 0 < arguments["size"] <= MAX_IMAGE_SIZE:
        raise ValueError(f"{location} has size={arguments['size']}, but the range is 1 to {MAX_IMAGE_SIZE}")
    for name, value in arguments.items():
        if isinstance(value, dict):
            check_structure(value, f"{location}.{name}")
