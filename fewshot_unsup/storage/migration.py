"""Converts the contents of older files to the current format, with the settings that preserve their predictions."""

import math
import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from fewshot_unsup.storage.schema.learner import CUSTOM_OPTIMIZER_PREFIX, OPTIMIZERS, SAMPLERS

Contents = dict[str, Any]

# The constructor arguments and sampler settings that each format lacks, at the values that give its behavior.
_FORMAT_1_ARGUMENTS: dict[str, Contents] = {"Ink": {"paper": "median"}, "Resize": {"enlarge": True, "cubic": False}}
_FORMAT_2_ARGUMENTS: dict[str, Contents] = {
    "ContrastiveProtoNet": {"balance_classes": True},
    "InfiniteMixturePrototypes": {"balance_classes": True},
    "MatchingNet": {"balance_classes": True},
    "NearestNeighbour": {"balance_classes": True},
    "ProtoNet": {"balance_classes": True},
}
_FORMAT_2_SAMPLER_SETTINGS: dict[str, Contents] = {"TaskSampler": {"queries": None}}
# A run that began in format 1, or early in format 2, may have or lack these settings, whatever its sampler.
_LEGACY_SAMPLER_SETTINGS = {"length", "augment_support", "images", "variant", "rule", "refreshes", "mirror"}


def migrate_format_1(kind: str, old: Contents) -> Contents:
    """Return format 1 contents in format 2."""
    run = old.get("run")
    inputs = old["preprocessing"] if kind == "Classifier" else run and run.pop("inputs")
    model = {
        "structure": old["method"]["structure"],
        "ties": None,
        "frozen": old["method"]["frozen"],
        "weights": old["weights"],
        "form": inputs and _convert_preprocessing(inputs),
        "probe": None,
    }
    _add_arguments(model["structure"], _FORMAT_1_ARGUMENTS)
    if kind == "MetaLearner":
        if run:
            stream = run["stream"] and _parse_sampler_repr(run["stream"])
            run = {"sampler_state": {}, "unplanned_validation": None} | run | {"stream": stream}
        return {"model": model, "options": old["options"], "optimizer": old["optimizer"], "run": run}
    features = old["adapted"].get("features")
    ood_scorer = None if features is None else {"references": features[0].unique(dim=0), "start": 0, "usual": None}
    return {
        "model": model,
        "adapted": old["adapted"],
        "classes": old["classes"],
        "temperature": old["temperature"],
        "held_out": old["held_out"] and old["held_out"] | {"names": [], "picked": False},
        "strangeness": ood_scorer,
        "examples": [],
        "picked_from": None,
    }


def migrate_format_2(kind: str, contents: Contents) -> Contents:
    """Convert format 2 contents to format 3 in place, and return them."""
    if "model" in contents:
        model = contents["model"]
        _add_arguments(model["structure"], _FORMAT_2_ARGUMENTS)
        if model["form"]:
            model["form"].setdefault("columns", None)
    if kind == "Classifier":
        contents |= dict.fromkeys(("cluster_scorer", "drift_detector", "example_embeddings", "example_targets"))
        contents |= {"example_hashes": [], "teacher_agreement": None}
    if kind == "Pool":
        # Its OOD references repeat rows of its features, and no new classifier may hold those.
        ood_columns = _get_ood_columns(contents.pop("strangeness"))
        contents |= {"hashes": None, "directory": None, "ood_columns": ood_columns}
        contents["fitted_count"] = len(contents["features"])
    if kind == "MetaLearner":
        _migrate_format_2_learner(contents)
    return contents


# Item i converts format i + 1 to format i + 2.
MIGRATIONS = (migrate_format_1, migrate_format_2)


def restore_convolutional_head(method: nn.Module, weights: dict[str, Tensor]) -> None:
    """Add back the last convolution of a model like SqueezeNet, which `Pretrained` kept in format 1."""
    for name, layer in list(method.named_modules()):
        kernel = weights.get(f"{name}.weight")
        if ".model.classifier" in name and isinstance(layer, nn.Identity) and kernel is not None and kernel.ndim == 4:
            method.set_submodule(name, nn.Conv2d(kernel.shape[1], kernel.shape[0], kernel.shape[2]))


def _get_ood_columns(scorer: Contents) -> list[int]:
    return [scorer["start"], scorer["start"] + scorer["references"].shape[1]]


def _migrate_format_2_learner(contents: Contents) -> None:
    contents["options"].setdefault("optimizer", "adamw")
    contents.setdefault("checkpoint", None)
    for _, evaluation in contents["run"]["history"]["validation"] if contents["run"] else ():
        evaluation["omitted_class_count"] = 0
    optimizer = contents["optimizer"]
    if optimizer and optimizer["kind"] not in OPTIMIZERS:
        optimizer["kind"] = CUSTOM_OPTIMIZER_PREFIX + optimizer["kind"]
    stream = contents["run"] and contents["run"]["stream"]
    if stream and stream["sampler"] in SAMPLERS:
        stream |= _FORMAT_2_SAMPLER_SETTINGS.get(stream["sampler"], {})
        settings = SAMPLERS[stream["sampler"]].settings
        for name in _LEGACY_SAMPLER_SETTINGS.difference(settings):
            stream.pop(name, None)
        stream["unrecorded"] = sorted(_LEGACY_SAMPLER_SETTINGS.intersection(settings).difference(stream))


def _add_arguments(structure: Contents, arguments_by_kind: dict[str, Contents]) -> None:
    for module in _iter_modules(structure):
        module["arguments"] = arguments_by_kind.get(module["kind"], {}) | module["arguments"]


def _iter_modules(value: Any) -> Iterator[Contents]:
    if isinstance(value, dict) and "arguments" in value:
        yield value
        for argument in value["arguments"].values():
            yield from _iter_modules(argument)


def _convert_preprocessing(inputs: Contents) -> Contents:
    channels, *size = inputs["shape"]
    config = {"channels": channels, "size": size, "values": None, "largest": None, "stretch": None, "levels": None}
    if not size:
        return config
    # Format 1 recorded only whether the inputs were in [0, 1], so other floats may have any range.
    values = (0.0, 1.0) if inputs["unit_range"] else (-math.inf, math.inf)
    return config | {"values": values, "stretch": math.inf, "levels": (0.0, 65535.0)}


def _parse_sampler_repr(text: str) -> Contents:
    """Return the settings in a repr such as "TaskSampler(batch_size=8, seed=0, pool=Pool(...), ...)"."""
    name, _, arguments = text[:-1].partition("(")
    settings: Contents = {"sampler": name}
    if checksum := re.search(r"checksum=(\w+)", arguments):
        settings["images"] = checksum[1]
    while re.search(r"\([^()]*\)", arguments):
        arguments = re.sub(r"\([^()]*\)", "", arguments)
    for key, value in re.findall(r"(\w+)=(\d+|True|False)(?:,|$)", arguments):
        settings[key] = int(value) if value.isdigit() else value == "True"
    return settings
