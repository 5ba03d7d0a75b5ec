"""Labels in the order of their images: a sequence, or the labels that a source of images holds itself."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import mode
from typing import Any, cast

import numpy as np
from torch import Tensor

from fewshot_unsup.images.containers import ImageSet
from fewshot_unsup.images.io.listing import list_images
from fewshot_unsup.images.items import Indexable
from fewshot_unsup.images.labels.reader import is_series
from fewshot_unsup.images.labels.values import Label, check_class_names, is_blank
from fewshot_unsup.images.sources import ImageSource

LabelSource = Iterable[Label] | Tensor | np.ndarray
"""A string or integer for each image, in the order of the images."""


def resolve_label_sequence(
    labels: LabelSource | None, source: ImageSource, count: int, name: str = "labels"
) -> np.ndarray:
    """Return one label for each of the `count` images of `source`: `labels`, or by default the source's own.

    Raises:
        ValueError: If the length differs from `count`, or a label is blank or invalid. The message names `name`.
    """
    if is_series(labels) and isinstance(source, str | os.PathLike) and list(cast(Any, labels).index) != [*range(count)]:
        raise ValueError(
            f"{name} is a Series whose index is not the order of the files in {source}. Pass fu.read_labels({name}) "
            f"to match by its index, or list({name}) to match by position."
        )
    sequence = _get_source_labels(source) if labels is None else labels
    # An object array, since NumPy would convert a NaN among strings to "nan".
    values = sequence.tolist() if isinstance(sequence, Tensor | np.ndarray) else list(sequence)
    shape = np.array(values, dtype=object).shape
    if isinstance(sequence, str | Mapping) or shape != (count,):
        actual = f"a {type(sequence).__name__}" if isinstance(sequence, str | Mapping) else f"shape {shape}"
        raise ValueError(f"{name} must have one entry for each of the {count} examples, but got {actual}.")
    values = [_to_scalar(value) for value in values]
    if any(isinstance(value, list | tuple | set | dict) for value in values):
        row = next(row for row, value in enumerate(values) if isinstance(value, list | tuple | set | dict))
        raise ValueError(f"{name}[{row}] is the list {values[row]!r}, but an image has one class. Pass one label.")
    distinct = list(dict.fromkeys(values))
    if any(map(is_blank, distinct)):
        row = next(row for row, value in enumerate(values) if is_blank(value))
        raise ValueError(f"{name}[{row}] is {values[row]!r}, which is no class. Omit the examples with no label.")
    if len({isinstance(value, str) for value in distinct}) > 1:
        raise ValueError(f"{name} mix text and numbers, as in {sorted(distinct, key=repr)[:6]}. Use one or the other.")
    if name == "labels" and not _is_character_set(distinct):
        check_class_names(distinct, lambda label: f"example {values.index(label)}")
    return np.array(values)


def _is_character_set(class_names: list[Any]) -> bool:
    """In character recognition, "A", "a" and "?" are three classes."""
    return all(isinstance(name, str) and len(unicodedata.normalize("NFC", name)) == 1 for name in class_names)


def _get_source_labels(source: ImageSource) -> LabelSource:
    paths: Sequence[Path] = ()
    if isinstance(source, ImageSet):
        if source.labels is not None:
            _check_unambiguous(source.doubt)
            return _decode_labels(source.labels.tolist(), source.classes)
        paths = source.paths or ()
    elif isinstance(source, str | os.PathLike):
        listing = list_images(source)
        if listing.classes is not None:
            _check_unambiguous(listing.doubt)
            return listing.classes
        paths = listing.paths
    elif isinstance(source, Indexable) and not hasattr(source, "__array__") and _get_item_label(source[0]) is not None:
        labels = [_get_item_label(source[index]) for index in range(len(source))]
        return _decode_labels(labels, getattr(source, "classes", ()))
    message = (
        "The examples have no labels. Pass labels as well, or read them from a directory that has one subdirectory "
        "for each class and no images at any other depth."
    )
    usual_depth = mode(len(path.parts) for path in paths) if paths else 0
    misplaced_paths = [str(path) for path in paths if len(path.parts) != usual_depth]
    raise ValueError(f"{message} At another depth: {', '.join(misplaced_paths[:5])}" if misplaced_paths else message)


def _check_unambiguous(ambiguity: str | None) -> None:
    if ambiguity:
        raise ValueError(f"Cannot infer the classes from the directories. {ambiguity} Or pass a label for each image.")


def _get_item_label(item: object) -> object:
    if isinstance(item, Mapping):
        return _to_scalar(item.get("label"))
    return _to_scalar(item[1]) if isinstance(item, tuple) and len(item) == 2 else None


def _to_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor | np.generic) else value


def _decode_labels(labels: list, class_names: Sequence[str]) -> list:
    """Replace class indices with `class_names`, if there are any. A negative index means unlabeled."""
    if not class_names or not all(isinstance(label, int) for label in labels):
        return labels
    return [class_names[label] if label >= 0 else None for label in labels]
