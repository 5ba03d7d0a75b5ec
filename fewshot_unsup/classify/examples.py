"""Reads the labeled examples that a classifier is adapted to."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeGuard, cast

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup.images import Images, ImageSource, Label, LabelSource, LabelTable, as_images
from fewshot_unsup.images.identity import hash_images
from fewshot_unsup.images.labels.formats import TABLE_SUFFIXES
from fewshot_unsup.images.labels.reader import Frame, read_labels
from fewshot_unsup.images.labels.sequences import resolve_label_sequence
from fewshot_unsup.images.labels.tables import MatchedLabels, is_table, list_table_files, read_table
from fewshot_unsup.images.sources import load_into_memory
from fewshot_unsup.methods import Method

Name = Path | int
"""An example's file, or its index if it has none."""


class ExampleLabels(NamedTuple):
    """The labels of m examples.

    Attributes:
        targets: (m,) indices into `classes`, on the CPU.
        classes: The class names, sorted.
        names: The file or index of each example.
        collection_size: The size of the larger collection that the examples were selected from, if any.
    """

    targets: Tensor
    classes: tuple[Label, ...]
    names: list[Name]
    collection_size: int | None


class Examples(NamedTuple):
    """Preprocessed images and their labels."""

    images: Images
    labels: ExampleLabels


def read_examples(
    source: ImageSource | LabelTable, labels: LabelSource | LabelTable | None, method: Method
) -> Examples:
    """Return the labeled images of `source`. A label table that names files is also a valid `source`."""
    config = method.input_form()
    if labels is None and _is_file_table(source):
        table = read_labels(source)
        return _select_labeled_images(as_images(list_table_files(table), config), table)
    images = as_images(cast(ImageSource, source), config)
    if is_table(labels):
        return _select_labeled_images(images, labels)
    sequence = resolve_label_sequence(cast(LabelSource | None, labels), cast(ImageSource, source), len(images))
    example_labels = _encode_labels(sequence.tolist(), list(images.paths or range(len(images))), None)
    return Examples(load_into_memory(images), example_labels)


def encode_matched_labels(
    matched: MatchedLabels, paths: Sequence[Path] | None, collection_size: int | None
) -> ExampleLabels:
    """Encode `matched.by_index`, followed by `matched.external_files`.

    Raises:
        ValueError: If the class directories are ambiguous, or there are fewer than two classes.
    """
    if matched.ambiguity:
        raise ValueError(f"The class directories are ambiguous. {matched.ambiguity}")
    names = [*(paths[index] if paths else index for index in matched.by_index), *matched.external_files]
    return _encode_labels([*matched.by_index.values(), *matched.external_files.values()], names, collection_size)


def _select_labeled_images(images: Images, table: LabelTable) -> Examples:
    # `read_table` hashes files on demand, but cannot read in-memory images.
    matched = read_table(table, images.paths, len(images), None if images.paths else hash_images(images))
    labels = encode_matched_labels(matched, images.paths, len(images) if len(matched.by_index) < len(images) else None)
    batches = [images.read_all(np.array(list(matched.by_index)))] if matched.by_index else []
    if matched.external_files:
        batches.append(as_images(list(matched.external_files), images.form).read_all())
    selected = as_images([image for batch in batches for image in batch], images.form)
    return Examples(load_into_memory(selected), labels)


def _encode_labels(labels: list[Label], names: list[Name], collection_size: int | None) -> ExampleLabels:
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise ValueError(f"A classifier needs examples of at least two classes, but got only {classes}.")
    class_indices = {name: index for index, name in enumerate(classes)}
    return ExampleLabels(
        torch.tensor([class_indices[label] for label in labels]), tuple(classes), names, collection_size
    )


def _is_file_table(source: object) -> TypeGuard[LabelTable]:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in TABLE_SUFFIXES
    if isinstance(source, Frame):
        return not source.select_dtypes(exclude=["number", "bool"]).empty
    return isinstance(source, Mapping)
