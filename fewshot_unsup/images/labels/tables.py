"""Matches a label table to a collection of images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from fewshot_unsup.images.identity import hash_files
from fewshot_unsup.images.io.listing import is_image_name
from fewshot_unsup.images.labels.header import is_image_reference
from fewshot_unsup.images.labels.matching import ImageMatcher
from fewshot_unsup.images.labels.path_index import iter_name_variants
from fewshot_unsup.images.labels.reader import Frame, LabelTable, ParsedLabels, is_series, read_labels
from fewshot_unsup.images.labels.values import Label, is_rejection_label

_MIN_LISTING_BLANK_COUNT = 500


@dataclass
class MatchedLabels:
    """The labels of a collection of images.

    Attributes:
        by_index: The label of each labeled image, in row order.
        blank_indices: The images that are listed without a class.
        rejected_indices: Those of `blank_indices` that are labeled "none of these".
        external_files: The labels of files in class directories that are not in the collection.
        ambiguity: Why the class directories may not be the intended classes.
    """

    by_index: dict[int, Label] = field(default_factory=dict)
    blank_indices: list[int] = field(default_factory=list)
    rejected_indices: list[int] = field(default_factory=list)
    external_files: dict[Path, Label] = field(default_factory=dict)
    ambiguity: str | None = None


def is_table(labels: Any) -> TypeGuard[LabelTable]:
    """Return whether `labels` names its images, rather than being a sequence in their order."""
    if is_series(labels):
        return any(map(is_image_reference, labels.index[:1]))
    return isinstance(labels, str | os.PathLike | Mapping | Frame)


def is_full_listing(blank_count: int, listed_count: int, image_count: int) -> bool:
    """Return whether a table lists the whole collection, so that a blank label does not mean "seen and skipped".

    Args:
        blank_count: The number of images with a blank label. "None of these" is not blank.
        listed_count: The number of images that have a row.
        image_count: The size of the collection, which may have grown since it was listed.
    """
    return listed_count == image_count or blank_count >= _MIN_LISTING_BLANK_COUNT


def read_table(
    table: LabelTable, paths: Sequence[Path] | None, count: int, hashes: Sequence[str] | None = None
) -> MatchedLabels:
    """Match the rows of `table` to `count` images: by content hash, or else by path, unique name or index.

    Args:
        table: Any source that `read_labels` accepts.
        paths: The file of each image, or None for in-memory images.
        count: The number of images.
        hashes: The content hash of each image. By default the files are hashed when needed.

    Raises:
        ValueError: For an unknown, changed or ambiguous image, one with two labels, or an invalid label. The message
            gives the row.
    """
    rows = read_labels(table)
    matcher = ImageMatcher(paths, hashes, count)
    indices = matcher.match_rows(rows)
    matched = MatchedLabels(ambiguity=rows.ambiguity)
    rejection_labels = {label for label in set(rows.labels) if label is not None and is_rejection_label(label)}
    for row, (index, label) in enumerate(zip(indices, rows.labels, strict=True)):
        if label is None or (index is None and label in rejection_labels):
            continue
        if index is None and not rows.is_class_directory:
            raise ValueError(matcher.describe_mismatch(rows, row))
        if index is None:
            matched.external_files[rows.images[row]] = label
        elif (
            paths and hashes and not (rows.hashes[row] or rows.is_class_directory or isinstance(rows.images[row], int))
        ):
            _check_file_unchanged(paths[index], hashes[index], rows.locate_row(row))
    for index, found in merge_rows(rows, indices).items():
        if found is None or found in rejection_labels:
            matched.blank_indices.append(index)
            matched.rejected_indices += [] if found is None else [index]
        else:
            matched.by_index[index] = found
    matched.blank_indices.sort()
    return matched


def merge_rows(table: ParsedLabels, indices: Sequence[int | None]) -> dict[int, Label | None]:
    """Return the label of each matched image in row order, or raise ValueError if an image has two labels."""
    labels: dict[int, Label | None] = {}
    for row, (index, label) in enumerate(zip(indices, table.labels, strict=True)):
        if index is None:
            continue
        if labels.get(index) is None:
            labels[index] = label
        elif label is not None and label != labels[index]:
            first_row = list(zip(indices, table.labels, strict=True)).index((index, labels[index]))
            raise ValueError(
                f"{table.locate_row(row)} labels an image {label!r}, but {table.locate_row(first_row)} labels the "
                f"same image {labels[index]!r}. Keep one label."
            )
    return labels


def list_table_files(table: ParsedLabels) -> list[Path]:
    """Return the files that `table` names, for a table that is its own source of images.

    Raises:
        ValueError: If the file of a labeled row does not exist.
    """
    files: dict[Path, None] = {}
    moved_hashes, directories = set(), set()
    for row, (image, label, content_hash) in enumerate(zip(table.images, table.labels, table.hashes, strict=True)):
        names = [Path(name).expanduser() for name in iter_name_variants(str(image))]
        candidates = [path for name in names for path in (table.directory / name, name)]
        file = next(filter(os.path.isfile, candidates), None)
        if content_hash and hash_files([file or candidates[0]])[0] != content_hash:
            moved_hashes.add(content_hash)
            directories.add((file or candidates[0]).parent)
        elif file is None and label is not None:
            raise ValueError(
                f"{table.locate_row(row)} names {str(image)!r}, but there is no such file. Pass the directory of "
                "images as the first argument, and the table as labels."
            )
        if file:
            files[file] = None
    # A renamed file is found by its hash if it stayed in its directory.
    siblings = [path for directory in sorted(directories) for path in sorted(directory.glob("*"))]
    siblings = [path for path in siblings if is_image_name(path.name)]
    renamed = [path for path, found in zip(siblings, hash_files(siblings), strict=True) if found in moved_hashes]
    return list(files | dict.fromkeys(renamed))


def _check_file_unchanged(path: Path, expected_hash: str, location: str) -> None:
    """A row without a hash could mean the file that is at `path` now, or the one that was there."""
    if expected_hash and hash_files([path])[0] not in (expected_hash, ""):
        raise ValueError(
            f"{location} names {path}, whose content has changed since the image was embedded: it was edited, "
            "replaced or renumbered. Check that the row means the current file, and embed the images again."
        )
