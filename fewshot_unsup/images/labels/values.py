"""Converts cells to labels, and validates class names."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

Label = str | int

REJECTION_LABEL = "none of these"
"""The name of the rejected images in outputs. It is never a class."""

_MISSING_VALUES = {"NA", "NaN", "nan", "NULL", "null", "<NA>", "NaT"}
# Matched against normalized labels. "unknown", "other" and "none" are common names of real classes.
_PLACEHOLDER = re.compile(
    r"[?.]*\?[?.]*|\.{2,}|[-\u2013\u2014_]{2,}|n/a|n\.a\.|noneofthese|noneoftheabove|unlabell?ed|nolabel"
    r"|(unsure|notsure|don['\u2019]?tknow|can['\u2019]?ttell|idk|todo|tbd|skip|skipped)[?.!]*"
)
_DASHES = {"-", "\u2013", "\u2014"}
_SPREADSHEET_ERROR = re.compile(r"#([^\W\d_]|[¡¿])[\w/ ]*[?!]|#N/[ADV]|#NV|#{3,}|Err:\d{3}")
_LABEL_SEPARATOR = re.compile(r"[|;,]")


def is_blank(label: object) -> bool:
    """Return whether `label` is None, NaN, `pandas.NA` or a string of whitespace."""
    if isinstance(label, str):
        return not label.strip()
    if isinstance(label, Real):
        return math.isnan(label)
    return label is None or str(label) in ("<NA>", "NaT")


def normalize_label(label: Label) -> str:
    """Return a key that is equal for labels that differ only in case or whitespace."""
    return "".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def is_rejection_label(label: Label) -> bool:
    return normalize_label(label) == normalize_label(REJECTION_LABEL)


def parse_label(cell: Any) -> Label | None:
    """Return the one label in `cell`, or None if it is blank. A list of one label is unwrapped, also in text form.

    Raises:
        ValueError: If `cell` holds several labels or is of another type. The message continues a row's location.
    """
    if isinstance(cell, Tensor | np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, str):
        cell = _parse_container(unicodedata.normalize("NFC", cell.replace("\0", "").strip()))
    if isinstance(cell, Mapping) and "choices" in cell:  # Label Studio
        cell = cell["choices"]
    elif isinstance(cell, Mapping) and "taxonomy" in cell:
        cell = ["/".join(branch) for branch in cell["taxonomy"]]
    if isinstance(cell, list | tuple | set | frozenset):
        if len(cell) > 1:
            raise ValueError(f"has multiple labels, {list(cell)!r:.200}, but an image has one class. Keep one label.")
        return parse_label(next(iter(cell), None))
    if is_blank(cell):
        return None
    if not isinstance(cell, str | Real):
        raise ValueError(f"has the label {cell!r:.200} of type {type(cell).__name__}. Use a string or an integer.")
    # One blank cell converts a column of integers to floats.
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell  # type: ignore[return-value]


def check_class_names(labels: Iterable[Label], locate: Callable[[Label], str]) -> None:
    """Validate distinct `labels` as class names. `locate` returns the location of a label's first row.

    Raises:
        ValueError: For a placeholder, a spreadsheet error, several classes in one label, labels that differ only in
            case or whitespace, or a mix of strings and numbers.
    """
    labels = list(labels)
    spellings: dict[str, Label] = {}
    for label in labels:
        other = spellings.setdefault(normalize_label(label), label)
        remedy = "Spell them the same."
        if isinstance(label, str) != isinstance(labels[0], str):
            other, remedy = labels[0], "Do not mix text and numbers."
        if other != label:
            raise ValueError(f"{locate(label)} has the label {label!r}, and {locate(other)} has {other!r}. {remedy}")
    for key, label in spellings.items():
        reason = isinstance(label, str) and _get_invalid_reason(label, key, spellings)
        if reason:
            raise ValueError(f"{locate(label)} has the label {label!r}, {reason}")


def _get_invalid_reason(label: str, key: str, class_keys: Mapping[str, Label]) -> str | None:
    if _SPREADSHEET_ERROR.fullmatch(label):
        return "which is a spreadsheet error value. Leave it blank, or retype the label with a leading apostrophe."
    if label in _MISSING_VALUES or _PLACEHOLDER.fullmatch(key) or (key in _DASHES and "+" not in class_keys):
        return "which is a placeholder. Leave it blank if the image has no label, or rename the class."
    parts = _LABEL_SEPARATOR.split(key)
    if len(parts) > 1 and all(part in class_keys for part in parts):
        return "which lists multiple labels, but an image has one class. Keep one label."
    return None


def _parse_container(text: str) -> object:
    """Return the list, tuple or dict that `text` spells in JSON or Python, or else `text`."""
    if text[:1] + text[-1:] in ("[]", "{}", "()"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(text)
                if isinstance(value, list | tuple | dict | set):
                    return value
    return text
