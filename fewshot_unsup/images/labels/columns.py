"""Selects the image, label and hash columns of a grid."""

import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from fewshot_unsup.images.labels.cells import HASH_COLUMN, HASH_PREFIX, decode_cell
from fewshot_unsup.images.labels.grid import Grid
from fewshot_unsup.images.labels.header import (
    IMAGE_COLUMN_TIERS,
    LABEL_COLUMN_TIERS,
    is_image_reference,
    normalize_column_name,
)

# Columns that exporters add, and that never hold the class.
_METADATA_COLUMNS = {"id", "index", "unnamed0", "split", "notes", "note", "comment", "comments", "remarks"} | {
    *("annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement")
}
_TRUE_CELL = re.compile(r"1([.,]0*)?(e[+-]?0+)?|true", re.IGNORECASE)
_FALSE_CELL = re.compile(r"0([.,]0*)?(e[+-]?\d+)?|false|", re.IGNORECASE)
_SAMPLE_ROW_COUNT = 100


class Columns(NamedTuple):
    """Column indices. `labels` has one entry, or one per class if the table is one-hot."""

    image: int
    labels: list[int]
    hash: int | None


def select_columns(grid: Grid, image_column: str | None = None, label_column: str | None = None) -> Columns:
    """Return the requested columns, and infer the others.

    Raises:
        ValueError: If a requested column does not exist, or if no column or several could be meant.
    """
    width = len(grid.columns) or max(map(len, grid.rows), default=0)
    names = [normalize_column_name(name) for name in grid.columns] or [""] * width
    image = _find_requested_column(grid, "image_column", image_column)
    label = _find_requested_column(grid, "label_column", label_column)
    hash_index = _find_hash_column(grid, names)
    free = [
        index
        for index in range(width)
        if index not in (image, label, hash_index) and (names[index] or any(grid.get_column(index)))
    ]
    if image is None:
        image = _infer_image_column(grid, names, free)
    free = [index for index in free if index != image]
    if label is None and hash_index is not None and "label" in grid.columns:  # A label CSV that this library wrote.
        label = grid.columns.index("label")
    return Columns(image, _infer_label_columns(grid, names, free) if label is None else [label], hash_index)


def is_true_cell(cell: str) -> bool:
    """Return whether a cell of a one-hot table marks its class."""
    return bool(_TRUE_CELL.fullmatch(cell.strip()))


def _find_requested_column(grid: Grid, parameter: str, name: str | None) -> int | None:
    if name is not None and grid.columns.count(str(name)) != 1:
        raise ValueError(f"{parameter}={name!r} must name one column of {grid.source_name}, which has {grid.columns}.")
    return None if name is None else grid.columns.index(str(name))


def _find_hash_column(grid: Grid, names: list[str]) -> int | None:
    if normalize_column_name(HASH_COLUMN) in names:
        return names.index(normalize_column_name(HASH_COLUMN))
    rows = grid.rows[:_SAMPLE_ROW_COUNT] if grid.columns else grid.rows
    return next((index for row in rows for index, cell in enumerate(row) if str(cell).startswith(HASH_PREFIX)), None)


def _infer_image_column(grid: Grid, names: list[str], free: list[int]) -> int:
    sample = grid.rows[:_SAMPLE_ROW_COUNT]
    with_files = [index for index in free if any(is_image_reference(row[index]) for row in sample if index < len(row))]
    candidates = _select_first_tier(IMAGE_COLUMN_TIERS, names, with_files or free) or with_files
    unlabeled = [index for index in free if not any(names[index] in tier for tier in LABEL_COLUMN_TIERS)]
    if not candidates and len(unlabeled) < len(free):
        candidates = [index for index in unlabeled if names[index] not in _METADATA_COLUMNS]
    elif not candidates and len(free) == 1 and len(names) > 1:
        candidates = free
    elif (
        [names[index] for index in candidates] in (["index"], ["id"]) and not with_files and len(unlabeled) < len(free)
    ):
        # These are often row numbers, next to the real identifiers.
        others = [index for index in unlabeled if names[index] not in _METADATA_COLUMNS]
        candidates += [index for index in others if _is_identifier_column(grid, index)]
    if len(with_files) > 1 and len({_get_basenames(grid, index) for index in candidates}) == 1:
        return max(candidates, key=lambda index: sum(len(str(cell)) for cell in grid.get_column(index)))
    if len(candidates) != 1:
        _raise_column_error(grid, "image_column", candidates)
    return candidates[0]


def _infer_label_columns(grid: Grid, names: list[str], free: list[int]) -> list[int]:
    candidates = _select_first_tier(LABEL_COLUMN_TIERS[:1], names, free)
    if not candidates:
        # An unnamed first column below a header is a pandas index.
        data_columns = [index for index in free if names[index] not in _METADATA_COLUMNS]
        data_columns = [index for index in data_columns if index or not grid.columns or grid.columns[0]]
        if len(data_columns) > 1 and grid.columns and grid.rows and _is_one_hot(grid, data_columns):
            return data_columns
        candidates = _select_first_tier(LABEL_COLUMN_TIERS, names, free) or data_columns
        if not candidates and not grid.columns and len(names) > 1:  # No header, and no label yet.
            return [1]
    candidates.sort(key=lambda index: names[index] != "label")
    if not candidates or not all(_is_equivalent(grid, candidates[0], index) for index in candidates[1:]):
        _raise_column_error(grid, "label_column", candidates or free)
    return candidates[:1]


def _select_first_tier(tiers: Sequence[set[str]], names: list[str], indices: list[int]) -> list[int]:
    return next(filter(None, ([index for index in indices if names[index] in tier] for tier in tiers)), [])


def _get_basenames(grid: Grid, index: int) -> tuple[str, ...]:
    return tuple(str(cell).replace("\\", "/").rpartition("/")[2] for cell in grid.get_column(index))


def _is_identifier_column(grid: Grid, index: int) -> bool:
    cells = [decode_cell(cell) for cell in grid.get_column(index)]
    return len(set(cells)) == len(cells) > 1 and all(cell and " " not in cell and "." not in cell for cell in cells)


def _is_one_hot(grid: Grid, indices: list[int]) -> bool:
    values = (value for index in indices for value in set(map(str, grid.get_column(index))))
    return all(is_true_cell(value) or _FALSE_CELL.fullmatch(value.strip()) for value in values)


def _is_equivalent(grid: Grid, first: int, second: int) -> bool:
    """Return whether two columns are equal, or hold the name and the index of the same classes."""
    pairs = set(zip(map(decode_cell, grid.get_column(first)), map(decode_cell, grid.get_column(second)), strict=True))
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({right for _, right in pairs})
    return is_one_to_one and all(
        left == right or (left and right and left.isdecimal() != right.isdecimal()) for left, right in pairs
    )


def _raise_column_error(grid: Grid, parameter: str, candidates: list[int]) -> NoReturn:
    role = parameter.removesuffix("_column")
    if not grid.columns:
        raise ValueError(f"{grid.source_name} has no header, so its {role} column is unknown. Add one: image,label.")
    source = "table" if grid.source_name == "the table" else repr(grid.source_name)
    options = [grid.columns[index] for index in candidates] or grid.columns
    message = f"Cannot infer the {role} column of {grid.source_name} among the columns {options}."
    if role == "image" and source == "table" and len(grid.columns) == 1:
        raise ValueError(
            f"{message} An integer index is not matched to images by default. Index the labels by path, or pass "
            "fu.read_labels(table, image_column='index') if the index holds the positions of the images."
        )
    if len(grid.columns) == 1:
        raise ValueError(f"{message} A label table needs an image column and a label column.")
    message += f" Select it by name, as in fu.read_labels({source}, {parameter}={options[0]!r})."
    raise ValueError(f"{message} A one-hot table must hold only 0 and 1." if role == "label" else message)
