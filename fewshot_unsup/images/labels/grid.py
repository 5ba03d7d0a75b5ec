"""The cells of a table, independent of its file format."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fewshot_unsup.images.labels.header import find_header

MAX_ROWS = 2_000_000
MAX_BYTES = 2**30
# Below its header, an EcoTaxa export marks each column as text or float.
_TYPE_MARKERS = {"[t]", "[f]", ""}


class NotATableError(ValueError):
    """The source has no rows of two or more cells."""


@dataclass(frozen=True)
class Grid:
    """Column names and data rows.

    Attributes:
        source_name: The name of the source in error messages.
        columns: The column names. Empty if the table has no header.
        rows: The data rows, which may be shorter than `columns`.
        row_names: The name of each row in error messages. In a CSV or workbook, its number from 1.
        is_text: Whether numbers are read as strings, as they are in a CSV.
        header_row: The index of the header among the rows of a CSV or workbook.
    """

    source_name: str
    columns: list[str]
    rows: Sequence[Sequence[Any]]
    row_names: Sequence[object]
    is_text: bool = False
    header_row: int | None = None

    def get_column(self, index: int) -> list[Any]:
        return [row[index] if index < len(row) else "" for row in self.rows]

    def locate_row(self, index: int) -> str:
        return f"row {self.row_names[index]!r} of {self.source_name}"


def create_grid(rows: Sequence[Sequence[Any]], source_name: str, requested_columns: Collection[str] = ()) -> Grid:
    """Split the rows of a CSV or worksheet into header and data. Titles, comments and empty rows are dropped."""
    header = find_header(rows, requested_columns)
    if header is None:
        raise NotATableError(
            f"{source_name} cannot be read as a label table: expected an 'image' column and a 'label' column, "
            f"but it starts with {rows[:2]!r:.80}."
        )
    header_cells = [] if header.row is None else rows[header.row]
    row_numbers = [
        number
        for number, row in enumerate(rows[header.first_row :], header.first_row + 1)
        if any(row) and row != header_cells and not (str(row[0]).startswith(("#", "[")) and _is_comment(row))
    ]
    columns = [str(cell).strip() for cell in header_cells]
    data_rows = [rows[number - 1] for number in row_numbers]
    return Grid(source_name, columns, data_rows, row_numbers, is_text=True, header_row=header.row)


def check_table_size(source_name: str, row_count: int = 0, byte_count: int = 0) -> None:
    """Raise ValueError if a table exceeds `MAX_ROWS` or `MAX_BYTES`."""
    for count, limit, unit in ((row_count, MAX_ROWS, "rows"), (byte_count, MAX_BYTES, "bytes")):
        if count > limit:
            raise ValueError(
                f"{source_name} has {count:,} {unit}, but the limit for a label table is {limit:,}. "
                "Keep only the labeled rows and the image and label columns."
            )


def _is_comment(row: Sequence[Any]) -> bool:
    return _TYPE_MARKERS.issuperset(row) or (row[0].startswith("#") and not any(row[1:]))
