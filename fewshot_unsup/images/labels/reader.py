"""`read_labels`: the one reader of every source of labels that names its images."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

from fewshot_unsup.images.io.listing import PathLike, list_class_directories
from fewshot_unsup.images.labels.cells import HASH_PREFIX, decode_cell
from fewshot_unsup.images.labels.columns import Columns, is_true_cell, select_columns
from fewshot_unsup.images.labels.formats import convert_frame, load_grid
from fewshot_unsup.images.labels.grid import Grid
from fewshot_unsup.images.labels.header import normalize_column_name
from fewshot_unsup.images.labels.values import Label, check_class_names, is_rejection_label, parse_label

_ECOTAXA_STATUS_COLUMN = "object_annotation_status"


@runtime_checkable
class Frame(Protocol):
    """A pandas DataFrame."""

    columns: Any
    index: Any

    def select_dtypes(self, include: Any = None, exclude: Any = None) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class ParsedLabels(Mapping[Any, Label | None]):
    """Validated label rows that are not yet matched to images. As a mapping, it is from image to label.

    Attributes:
        images: The path, name or index of each row's image.
        labels: The label of each row, or None if it is blank.
        hashes: The content hash of each row's image, or "" if the row has none.
        locate_row: Returns the location of a row for error messages.
        directory: The directory that relative paths start from.
        allows_indices: Whether digit strings are indices when the images have no paths.
        is_class_directory: Whether the rows are the files in class directories.
        ambiguity: Why those directories may not be the intended classes.
    """

    images: Sequence[Any]
    labels: Sequence[Label | None]
    hashes: Sequence[str]
    locate_row: Callable[[int], str]
    directory: Path
    allows_indices: bool = True
    is_class_directory: bool = False
    ambiguity: str | None = None

    def __post_init__(self) -> None:
        names = [name for name in dict.fromkeys(self.labels) if name is not None and not is_rejection_label(name)]
        check_class_names(names, lambda name: self.locate_row(self.labels.index(name)))

    def __getitem__(self, image: Any) -> Label | None:
        return self._labels_by_image[image]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels_by_image)

    def __len__(self) -> int:
        return len(self._labels_by_image)

    def __repr__(self) -> str:
        labels = [label for label in self.labels if label is not None]
        return f"ParsedLabels({len(self.labels):,} rows, {len(labels):,} labeled, {len(set(labels)):,} classes)"

    @cached_property
    def _labels_by_image(self) -> dict[Any, Label | None]:
        rows = list(zip(self.images, self.labels, strict=True))
        return dict(rows) | {image: label for image, label in rows if label is not None}


LabelTable = PathLike | ParsedLabels | Mapping[Any, Label | None] | Frame
"""A table file, a directory of class directories, a DataFrame, a dict by path, name or index, or what `read_labels`
returns. It may omit images."""


def read_labels(
    source: LabelTable, *, image_column: str | None = None, label_column: str | None = None, encoding: str | None = None
) -> ParsedLabels:
    """Read and validate labels. Every call that takes labels calls this with no options, and accepts its result.

    Args:
        source: A CSV, TSV, workbook, JSON or JSON Lines file, a DataFrame or Series, a dict by path, name or index,
            or a directory of class directories.
        image_column: The column of paths or names. By default it is inferred. "index" selects image indices.
        label_column: The column of labels. By default it is inferred, or the table is one-hot.
        encoding: The encoding of a text file. By default it is detected.

    Returns:
        The rows, which are also a read-only mapping from image to label. A blank label is None.

    Raises:
        ValueError: If the columns are ambiguous, a label is invalid, or the table exceeds 2,000,000 rows or 1 GiB.
        TypeError: If `source` is of another type, or has no columns to select.

    Example:
        >>> dict(fu.read_labels({"0.jpg": "oak ", "1.jpg": ""}))
        {'0.jpg': 'oak', '1.jpg': None}
    """
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and not path.is_dir():
        requested_columns = [name for name in (image_column, label_column) if name is not None]
        grid = load_grid(path, encoding, requested_columns)
        return parse_grid(grid, select_columns(grid, image_column, label_column), path.parent, image_column)
    if isinstance(source, Frame) or is_series(source):
        frame = cast(Any, source).to_frame(label_column or "label") if is_series(source) else source
        grid = convert_frame(frame, image_column)
        return parse_grid(grid, select_columns(grid, image_column, label_column), Path(), image_column)
    if image_column is not None or label_column is not None or encoding is not None:
        raise TypeError("image_column, label_column and encoding apply only to a table file or a DataFrame.")
    if path:
        return _read_class_directories(path)
    if isinstance(source, ParsedLabels):
        return source
    if not isinstance(source, Mapping):
        raise TypeError(
            "Labels must be a table file, a directory of class directories, a DataFrame, or a dict by path or index, "
            f"but got a {type(source).__name__}. For a list, pass dict(zip(picks.indices, names))."
        )
    images = list(source)

    def locate_key(row: int) -> str:
        return f"labels[{images[row]!r}]"

    labels = _parse_labels(list(source.values()), locate_key)
    return ParsedLabels(images, labels, [""] * len(images), locate_key, Path.cwd())


def is_series(source: object) -> bool:
    return not isinstance(source, Frame) and hasattr(source, "to_frame") and hasattr(source, "index")


def parse_grid(grid: Grid, columns: Columns, directory: Path, image_column: str | None = None) -> ParsedLabels:
    """Extract and validate the selected columns."""
    _check_row_widths(grid)
    image_name = normalize_column_name(grid.columns[columns.image]) if grid.columns else ""
    images: list[Any] = list(map(decode_cell, grid.get_column(columns.image)))
    if image_name == "index":
        images = [int(image) if image.isdecimal() else image for image in images]
    cells = _decode_one_hot(grid, columns.labels) if len(columns.labels) > 1 else grid.get_column(columns.labels[0])
    if _ECOTAXA_STATUS_COLUMN in grid.columns:  # The other rows hold a model's predictions.
        statuses = grid.get_column(grid.columns.index(_ECOTAXA_STATUS_COLUMN))
        is_validated = (str(status).strip().lower() in ("validated", "v", "") for status in statuses)
        cells = [cell if keep else "" for cell, keep in zip(cells, is_validated, strict=True)]
    labels = _parse_labels(cells, grid.locate_row, grid.is_text)
    hash_cells = [""] * len(images) if columns.hash is None else map(str, grid.get_column(columns.hash))
    hashes = [cell[len(HASH_PREFIX) :].strip() if cell.startswith(HASH_PREFIX) else "" for cell in hash_cells]
    allows_indices = image_column is not None or image_name == "image"
    return ParsedLabels(images, labels, hashes, grid.locate_row, directory.absolute(), allows_indices)


def _read_class_directories(directory: Path) -> ParsedLabels:
    class_names, ambiguity = list_class_directories(directory)
    files = list(class_names)
    labels = list(class_names.values())
    hashes = [""] * len(files)
    return ParsedLabels(files, labels, hashes, lambda row: str(files[row]), directory, False, True, ambiguity)


def _parse_labels(cells: list[Any], locate_row: Callable[[int], str], is_text: bool = False) -> list[Label | None]:
    cache: dict[str, Label | None] = {}
    labels: list[Label | None] = []
    try:
        for cell in cells:
            if not isinstance(cell, str):
                labels.append(parse_label(cell))
                continue
            if cell not in cache:
                cache[cell] = _parse_text_label(cell) if is_text else parse_label(cell)
            labels.append(cache[cell])
    except ValueError as error:
        raise ValueError(f"{locate_row(len(labels))} {error}") from None
    return labels


def _parse_text_label(cell: str) -> str | None:
    label = parse_label(decode_cell(cell))
    if "\n" in str(label) or "\r" in str(label):
        raise ValueError("has a label that runs over several lines. Close its quotes, or join the lines.")
    return None if label is None else str(label)


def _decode_one_hot(grid: Grid, indices: list[int]) -> list[Any]:
    """Return the class name of each row, or a list if it has none or several."""
    class_names: list[list[str]] = [[] for _ in grid.rows]
    for index in indices:
        if normalize_column_name(grid.columns[index]) == "unlabeled":  # Roboflow's column for blank rows.
            continue
        cells = list(map(str, grid.get_column(index)))
        true_cells = set(filter(is_true_cell, set(cells)))
        for names, cell in zip(class_names, cells, strict=True):
            if cell in true_cells:
                names.append(grid.columns[index])
    return [names[0] if len(names) == 1 else repr(names) for names in class_names]


def _check_row_widths(grid: Grid) -> None:
    width = len(grid.columns)
    for index, row in enumerate(grid.rows if width else ()):
        if len(row) > width and "".join(row[width:]).strip():
            raise ValueError(
                f"{grid.locate_row(index)} has more cells than the header: {row!r:.200}. "
                "Quote text that holds the delimiter."
            )
