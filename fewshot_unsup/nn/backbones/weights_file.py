"""Loads a checkpoint file into a timm model. timm's own loader only logs the keys that do not match."""

import inspect
import re
from pathlib import Path
from typing import Any

from torch import Tensor

# Keys of task heads and pretraining heads, which a backbone does not use.
_HEAD_PATTERN = re.compile(r"head|fc\b|classif|last_linear|aux|project|predict|decoder|mask_token", re.IGNORECASE)


def load_weights_file(model: Any, path: Path) -> None:
    """Load every weight of `model` from `path`.

    Raises:
        ValueError: If the file lacks a weight, has one of another shape, or has extra weights outside a head.
    """
    from timm.models import load_state_dict

    if path.suffix == ".npz":  # Flax checkpoints, whose loader raises for a missing key.
        model.load_pretrained(str(path))
        return
    state = _remove_key_prefix(load_state_dict(str(path)), [name for name, _ in model.named_parameters()])
    message = f"weights={str(path)!r} does not match the architecture {model.pretrained_cfg['architecture']}"
    # This function resizes position embeddings, and renames the keys of an architecture's original checkpoints.
    convert_state = getattr(inspect.getmodule(model), "checkpoint_filter_fn", lambda state, model: state)
    try:
        missing_keys, extra_keys = model.load_state_dict(convert_state(state, model), strict=False)
    except (RuntimeError, KeyError, ValueError) as error:
        raise ValueError(f"{message}: {str(error)[:500]}") from error
    extra_keys = [key for key in extra_keys if not _HEAD_PATTERN.match(key)]
    if missing_keys or extra_keys:
        raise ValueError(
            f"{message}: {len(missing_keys)} keys are missing {missing_keys[:3]}, and {len(extra_keys)} are unexpected "
            f"{extra_keys[:3]}. Pass the name of the model that the file was saved from."
        )


def _remove_key_prefix(state: dict[str, Tensor], names: list[str]) -> dict[str, Tensor]:
    """Return the entries under the prefix that has all of the parameter `names`, or `state` if there is none."""
    candidates = [key.removesuffix(names[0]) for key in state if key.endswith(names[0])]
    prefixes = [prefix for prefix in candidates if all(prefix + name in state for name in names)]
    if not prefixes or "" in prefixes:
        return state
    if len(prefixes) > 1:
        raise ValueError(f"weights= has a matching model under each prefix of {prefixes}. Save one to its own file.")
    return {key.removeprefix(prefixes[0]): value for key, value in state.items() if key.startswith(prefixes[0])}
