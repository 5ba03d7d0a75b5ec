"""Decodes a CSV, and keeps the layout that is needed to write it back unchanged."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import chardet

from fewshot_unsup.images.labels.grid import Grid, check_table_size, create_grid
from fewshot_unsup.images.labels.header import MAX_TITLE_ROWS, find_header

# On a tie the first wins, since labels hold commas more often than tabs.
_DELIMITERS = "\t;|,"
# The encodings in which spreadsheets save a CSV.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "gb18030", "big5"),
)
# A few words are little evidence, so close calls go to the most common code page.
_PRIORS: dict[str | None, int] = {"cp1252": 2}
_BOM_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True)
class CsvDocument:
    """A parsed CSV.

    Attributes:
        bom: The byte order mark, or b"".
        encoding: The codec of the bytes after `bom`.
        lines: The lines, with their terminators.
        rows: The cells of each record.
        line_offsets: Record `i` is `lines[line_offsets[i] : line_offsets[i + 1]]`.
        grid: The header and the data rows.
    """

    bom: bytes
    encoding: str
    delimiter: str
    lines: list[str]
    rows: list[list[str]]
    line_offsets: list[int]
    grid: Grid


def parse_csv(
    data: bytes, path: Path, encoding: str | None = None, requested_columns: Collection[str] = ()
) -> CsvDocument:
    """Parse the contents of the CSV at `path`, or raise ValueError."""
    check_table_size(str(path), row_count=max(data.count(b"\n"), data.count(b"\r")) - 1)
    text, bom, encoding = decode_text(data, path, encoding)
    lines = io.StringIO(text, newline="").readlines()
    delimiter = _detect_delimiter(lines[: 2 * MAX_TITLE_ROWS], requested_columns)
    # The extra line is an empty record, unless an unclosed quote consumes it.
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    rows, line_offsets = [], [0]
    try:
        for row in reader:
            rows.append(row)
            line_offsets.append(reader.line_num)
    except csv.Error as error:
        raise ValueError(f"row {len(rows) + 1} of {path} cannot be parsed: {error}. Check its quotes.") from error
    if rows.pop():
        raise ValueError(f"row {len(rows) + 1} of {path} has a cell that runs over several lines. Close its quotes.")
    grid = create_grid(rows, str(path), requested_columns)
    return CsvDocument(bom, encoding, delimiter, lines, rows, line_offsets, grid)


def decode_text(data: bytes, path: Path, encoding: str | None = None) -> tuple[str, bytes, str]:
    """Return the text, the byte order mark and the encoding of a file's contents."""
    bom = next(filter(data.startswith, _BOM_ENCODINGS), b"")
    encoding = _BOM_ENCODINGS.get(bom) or encoding or _detect_encoding(data)
    try:
        return data[len(bom) :].decode(encoding), bom, encoding
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be decoded with encoding={encoding!r}: {error}. Save it as UTF-8, or pass "
            f"fu.read_labels({str(path)!r}, encoding=...)."
        ) from error


def format_records(rows: Iterable[Sequence[object]], delimiter: str = ",", line_end: str = "\r\n") -> str:
    """Return rows as CSV text. None is an empty cell."""
    buffer = io.StringIO()
    # Strings are quoted, so a spreadsheet that splits on another delimiter cannot cut a formula out of them.
    csv.writer(buffer, delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_STRINGS).writerows(rows)
    return buffer.getvalue()


def _detect_encoding(data: bytes) -> str:
    if b"\0" not in data[:16]:
        # Repeated labels and ASCII paths distort the detector's statistics, so it gets each non-ASCII cell once.
        lines = b"\n".join(line for line in data.splitlines() if not line.isascii())
        data = b"".join(dict.fromkeys(cell + b" " for cell in re.split(rb'[,;\t\n"]', lines) if not cell.isascii()))
    results = chardet.detect_all(data, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False)
    best = max(results, key=lambda result: result["confidence"] * _PRIORS.get(result["encoding"], 1))
    return best["encoding"] or "utf-8"


def _detect_delimiter(lines: list[str], requested_columns: Collection[str]) -> str:
    """Return the delimiter that gives the clearest header. `csv.Sniffer` fails on title rows and on paths."""
    headers = {}
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
            if header := find_header(rows, requested_columns):
                headers[delimiter] = (header.rank, header.row is None, header.first_row)
    return min(headers, key=headers.__getitem__, default=",")
