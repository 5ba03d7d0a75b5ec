"""Argument validation, with uniform error messages."""

from collections.abc import Collection
from importlib import import_module
from numbers import Integral
from typing import Any


def check_counts(minimum: int = 1, **counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < minimum:
            raise ValueError(f"{name} must be an integer of at least {minimum}, but got {count!r}.")


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < float("inf"):
            raise ValueError(f"{name} must be a finite number above 0, but got {value!r}.")


def check_fractions(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise ValueError(f"{name} must be in [0, 1], but got {value!r}.")


def check_range(name: str, bounds: tuple[float, float], lowest: float = float("-inf")) -> None:
    if not isinstance(bounds, tuple | list) or len(bounds) != 2 or not lowest <= bounds[0] <= bounds[1]:
        raise ValueError(f"{name} must be a pair (low, high) with {lowest} <= low <= high, but got {bounds!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but got {value!r}.")


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or raise `ModuleNotFoundError` naming the `extra` that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This feature needs {module.partition('.')[0]}. Install it, or fewshot_unsup with its [{extra}] extra."
        ) from error
