"""Writes tables durably, and never over a person's labels."""

import codecs
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.labels.cells import HASH_COLUMN, decode_cell, escape_formula
from fewshot_unsup.images.labels.csv_parser import format_records
from fewshot_unsup.images.labels.formats import TABLE_SUFFIXES, load_grid
from fewshot_unsup.images.labels.grid import Grid, NotATableError
from fewshot_unsup.images.labels.header import is_image_reference

_LOCK_TIMEOUT_SECONDS = 120
_PREDICTION_COLUMNS = {"image", "label", "confidence", "score", HASH_COLUMN}


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Exclude other threads and processes that write `path`. The lock is a hidden file next to it."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_TIMEOUT_SECONDS, poll_interval=0.005):
        yield


def write_durably(path: Path, data: bytes) -> None:
    """Replace `path` atomically, after `data` has reached the disk."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def write_csv(path: PathLike, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV whose strings stay text in a spreadsheet. Raises as `check_overwrite` does."""
    path = Path(path).expanduser()
    text = format_records([*map(escape_formula, row)] for table in ([columns], rows) for row in table)
    with lock_file(path):
        check_overwrite(path)
        # Excel recognizes UTF-8 by the byte order mark.
        write_durably(path, text.encode("utf-8-sig", "backslashreplace"))


def check_overwrite(path: PathLike) -> None:
    """Call before any output replaces `path`.

    Raises:
        FileExistsError: If `path` holds a table, unless that is unedited predictions. A table that `read_labels`
            rejects may still hold a person's labels.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        return
    with path.open("rb") as stream:
        head = stream.read(2**16)
    is_binary = b"\0" in head and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not head or (is_binary and path.suffix.lower() not in TABLE_SUFFIXES):
        return
    try:
        grid = load_grid(path)
        is_replaceable = not grid.rows or _is_unedited_predictions(grid)
    except NotATableError:
        is_replaceable = not any(map(is_image_reference, head.decode("latin-1").split()))  # As in "1.png oak".
    except ValueError:
        is_replaceable = False
    if not is_replaceable:
        raise FileExistsError(
            f"{path} holds a table that may contain a person's labels, so it is not overwritten. "
            "Pass another path, or delete the file first."
        )


def _is_unedited_predictions(grid: Grid) -> bool:
    """Return whether the table has only the columns of predictions, and each label is blank or the likeliest class."""
    class_columns = {name[2:-1].strip(): index for index, name in enumerate(grid.columns) if name.startswith("p(")}
    other_columns = {name for name in grid.columns if not name.startswith("p(")}
    if not class_columns or not {"image", "label", "confidence"} <= other_columns <= _PREDICTION_COLUMNS:
        return False
    label_index, confidence_index = map(grid.columns.index, ("label", "confidence"))
    for row in grid.rows:
        if len(row) != len(grid.columns):
            return False
        label = decode_cell(row[label_index])
        if label and (label not in class_columns or row[class_columns[label]] != row[confidence_index]):
            return False
    return True
