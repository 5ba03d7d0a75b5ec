"""Edits the records of a CSV, and preserves the bytes of all the others."""

import locale
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fewshot_unsup.images.labels.cells import HASH_COLUMN
from fewshot_unsup.images.labels.csv_parser import CsvDocument, format_records


class CsvEditor:
    """Accumulates edits to `document`. Rows are indices into `document.grid.rows`."""

    def __init__(self, document: CsvDocument) -> None:
        self._document = document
        self._lines = list(document.lines)
        self._line_end = _split_line_end(document.lines[0])[1] or "\r\n"
        self._width = len(document.grid.columns) or max(map(len, document.grid.rows))
        self._new_records: list[str] = []

    def add_column(self, name: str) -> int:
        """Append a column to the header, and return its index. The other rows stay shorter."""
        if self._document.grid.columns:
            record = self._document.grid.header_row
            assert record is not None
            line = self._document.line_offsets[record + 1] - 1
            text, line_end = _split_line_end(self._lines[line])
            self._lines[line] = text + self._document.delimiter + name + line_end
        self._width += 1
        return self._width - 1

    def append_row(self, cells: Mapping[int, object]) -> None:
        self._new_records.append(self._format_record([], cells, self._line_end))

    def set_cells(self, row: int, cells: Mapping[int, object]) -> None:
        line_end = _split_line_end(self._lines[self._get_line_range(row)[-1]])[1]
        self.remove_row(row)
        self._lines[self._get_line_range(row)[-1]] = self._format_record(self._document.grid.rows[row], cells, line_end)

    def remove_row(self, row: int) -> None:
        for line in self._get_line_range(row):
            self._lines[line] = ""

    def to_bytes(self) -> bytes:
        """Return the edited file, or raise UnicodeEncodeError if its encoding lacks a character."""
        text = "".join(self._lines)
        if self._new_records and text and not text.endswith(("\r", "\n")):
            text += self._line_end
        return self._document.bom + (text + "".join(self._new_records)).encode(self._document.encoding)

    def _get_line_range(self, row: int) -> range:
        number = self._document.grid.row_names[row]
        assert isinstance(number, int)
        return range(self._document.line_offsets[number - 1], self._document.line_offsets[number])

    def _format_record(self, original: Sequence[str], cells: Mapping[int, object], line_end: str) -> str:
        values: list[object] = [cell or None for cell in original]
        values += [None] * (self._width - len(values))
        for column, value in cells.items():
            values[column] = value
        return format_records([values], self._document.delimiter, line_end)


def create_empty_csv(path: Path) -> bytes:
    """Return the contents of a new label CSV. Excel recognizes UTF-8 by the byte order mark."""
    delimiter = "\t" if path.suffix.lower() == ".tsv" else _get_list_separator()
    return (delimiter.join(["image", "label", HASH_COLUMN]) + "\r\n").encode("utf-8-sig")


def _get_list_separator() -> str:
    """Return the delimiter that the user's spreadsheet expects: a semicolon where the decimal separator is a comma."""
    previous_locale = locale.setlocale(locale.LC_NUMERIC)
    try:
        with suppress(locale.Error):  # The environment may name a locale that is not installed.
            locale.setlocale(locale.LC_NUMERIC, "")
        return ";" if locale.localeconv()["decimal_point"] == "," else ","
    finally:
        locale.setlocale(locale.LC_NUMERIC, previous_locale)


def _split_line_end(line: str) -> tuple[str, str]:
    text = line.rstrip("\r\n")
    return text, line[len(text) :]
