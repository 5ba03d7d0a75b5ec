"""Loads CSVs, workbooks, JSON files and DataFrames as grids."""

import io
import json
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from fewshot_unsup.images.labels.csv_parser import decode_text, parse_csv
from fewshot_unsup.images.labels.grid import Grid, check_table_size, create_grid
from fewshot_unsup.images.labels.header import find_header, is_image_reference

CSV_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt"})
JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})
TABLE_SUFFIXES = CSV_SUFFIXES | JSON_SUFFIXES | WORKBOOK_SUFFIXES
WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


def load_grid(path: Path, encoding: str | None = None, requested_columns: Collection[str] = ()) -> Grid:
    """Load the table in the file at `path`, or raise ValueError."""
    check_table_size(str(path), byte_count=path.stat().st_size)
    data = path.read_bytes()
    if data.startswith(WORKBOOK_SIGNATURES):
        return _parse_workbook(data, path, requested_columns)
    if path.suffix.lower() in JSON_SUFFIXES:
        return _parse_json(data, path, encoding)
    return parse_csv(data, path, encoding, requested_columns).grid


def convert_frame(frame: Any, image_column: str | None) -> Grid:
    """Convert a DataFrame. Its index becomes a column unless it only numbers the rows."""
    check_table_size("the table", row_count=len(frame))
    row_names = frame.index.tolist()
    index_name = frame.index.name
    if index_name is None and image_column == "index":
        index_name = "index"
    elif index_name is None and frame.index.dtype.kind not in "iuf":
        index_name = "name"
    columns = [str(name).strip() for name in frame.columns]
    rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    if index_name is not None and str(index_name) not in columns:
        columns = [str(index_name), *columns]
        rows = [[name, *row] for name, row in zip(row_names, rows, strict=True)]
    return Grid("the table", columns, rows, row_names)


def _parse_workbook(data: bytes, path: Path, requested_columns: Collection[str]) -> Grid:
    """Return the one visible worksheet that holds a label table."""
    worksheets = {}
    try:
        if data.startswith(b"PK"):
            members = zipfile.ZipFile(io.BytesIO(data)).infolist()
            check_table_size(str(path), byte_count=sum(member.file_size for member in members))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for metadata in workbook.sheets_metadata:
            if metadata.visible == SheetVisibleEnum.Visible:
                worksheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
                worksheets[metadata.name] = [list(map(_format_workbook_cell, row)) for row in rows]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}. Save it as CSV.") from error
    ranks = {name: header.rank for name, rows in worksheets.items() if (header := find_header(rows, requested_columns))}
    names = [name for name, rank in ranks.items() if rank == min(ranks.values())]
    if len(names) > 1:
        raise ValueError(
            f"{path} has label tables in the worksheets {names}. Select one with "
            f"fu.read_labels(pandas.read_excel({str(path)!r}, sheet_name={names[0]!r}))."
        )
    return create_grid(worksheets[names[0]] if names else [], str(path), requested_columns)


def _format_workbook_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _parse_json(data: bytes, path: Path, encoding: str | None) -> Grid:
    """Parse JSON Lines, a JSON list of records or of Label Studio tasks, or a JSON object from image to label."""
    text = decode_text(data, path, encoding or "utf-8")[0]
    is_json_lines = path.suffix.lower() != ".json"
    check_table_size(str(path), row_count=text.count("\n") if is_json_lines else 0)
    # One document gives errors their line numbers, and parses faster than a call per line.
    lines = (line.strip() or "{}" for line in io.StringIO(text, newline=None))
    document = "[" + ",\n".join(lines) + "]" if is_json_lines else text
    try:
        items = json.loads(document)
    except (json.JSONDecodeError, RecursionError) as error:
        expected = "one JSON record per line" if is_json_lines else "one JSON document (name JSON Lines *.jsonl)"
        raise ValueError(f"{path} must hold {expected}: {error}.") from error
    if isinstance(items, dict) and all(not isinstance(label, list | dict) for label in items.values()):
        items = [{"image": image, "label": label} for image, label in items.items()]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(f"{path} must hold a list of records or an object from image to label: {text[:80]!r}.")
    check_table_size(str(path), row_count=len(items) - 1)
    try:
        records = [(number, record) for number, item in enumerate(items, 1) if item for record in _flatten_task(item)]
    except (AttributeError, TypeError) as error:
        raise ValueError(f"{path} has a malformed Label Studio annotation: {error}. Export it again.") from error
    columns = list(dict.fromkeys(key for _, record in records for key in record)) or ["image", "label"]
    check_table_size(str(path), byte_count=8 * len(records) * len(columns))
    rows = [[record.get(key, "") for key in columns] for _, record in records]
    return Grid(str(path), columns, rows, [number for number, _ in records])


def _flatten_task(item: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """Return one record per annotation of a Label Studio task. Any other item is already a record."""
    annotations = item.get("annotations", item.get("completions"))
    if not isinstance(item.get("data"), dict) or not isinstance(annotations, list):
        return [item]
    images = {key: value for key, value in item["data"].items() if is_image_reference(value)} or item["data"]
    records = []
    for annotation in annotations:
        results = [] if annotation.get("was_cancelled") else annotation.get("result", [])
        values = {result.get("from_name", "label"): result.get("value", {}) for result in results}
        records.append(images | {name: value for name, value in values.items() if {"choices", "taxonomy"} & {*value}})
    return records or [images]
