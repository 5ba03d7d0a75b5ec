"""The label CSV of one collection of images."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.labels.cells import HASH_COLUMN, escape_formula, format_hash, format_image_path
from fewshot_unsup.images.labels.columns import Columns, select_columns
from fewshot_unsup.images.labels.csv_editor import CsvEditor, create_empty_csv
from fewshot_unsup.images.labels.csv_parser import CsvDocument, parse_csv
from fewshot_unsup.images.labels.formats import JSON_SUFFIXES, WORKBOOK_SIGNATURES, WORKBOOK_SUFFIXES
from fewshot_unsup.images.labels.grid import check_table_size
from fewshot_unsup.images.labels.matching import ImageMatcher
from fewshot_unsup.images.labels.output import lock_file, write_durably
from fewshot_unsup.images.labels.reader import ParsedLabels, parse_grid
from fewshot_unsup.images.labels.tables import merge_rows
from fewshot_unsup.images.labels.values import parse_label


class _Snapshot(NamedTuple):
    """One version of the file. `indices` holds the image of each row, and `labels` the label of each image."""

    data: bytes
    document: CsvDocument
    columns: Columns
    table: ParsedLabels
    indices: list[int | None]
    labels: dict[int, str]


class LabelFile:
    """Reads and edits a label CSV by image index. Each call sees the edits of other processes.

    An edit preserves the encoding, delimiter, line ends, other columns and the bytes of untouched rows, including rows
    of images that are not in the collection.

    Args:
        path: The CSV, which need not exist.
        paths: The file of each image, or None for in-memory images.
        hashes: The content hash of each image, such as `Pool.hashes`. With None, files are hashed when needed.

    Example:
        >>> label_file = fu.images.LabelFile("edited.csv", pool.paths, pool.hashes)
        >>> label_file.update({3: "oak", 5: ""})
        {3: None, 5: None}
        >>> label_file.read()
        {3: 'oak', 5: ''}
    """

    def __init__(self, path: PathLike, paths: Sequence[Path] | None, hashes: Sequence[str] | None) -> None:
        self.path = Path(path).expanduser().absolute()
        self._matcher = ImageMatcher(paths, hashes, len(paths or hashes or ()))
        self._matcher.build_indexes()
        self._snapshot: _Snapshot | None = None
        with suppress(ValueError, OSError):  # Fill the caches. `read` and `update` report any error.
            self._load_snapshot()

    def read(self) -> dict[int, str]:
        """Return the label of each listed image by index, in row order. A blank label is "".

        Raises:
            ValueError: If the file is not a valid label CSV.
        """
        return dict(self._load_snapshot().labels)

    def update(self, changes: Mapping[int, str | None]) -> dict[int, str | None]:
        """Set labels by image index, under a lock and with fsync. The file is created if needed.

        Args:
            changes: "" is a row with a blank label. None removes the row, or blanks its label if it has other data.

        Returns:
            The previous values, so passing them to `update` undoes the change.

        Raises:
            ValueError: If an index is out of range, or the file would not read back with these labels. The file is
                then unchanged.
        """
        with lock_file(self.path):
            snapshot = self._load_snapshot()
            self._write_changes(snapshot, changes)
            return {index: snapshot.labels.get(index) for index in changes}

    def add_blank_rows(self, indices: Iterable[int]) -> None:
        """Append a blank row for each image that has no row.

        Raises:
            ValueError: As `update` does, and if a labeled row matches no image.
        """
        with lock_file(self.path):
            snapshot = self._load_snapshot()
            for row, (index, label) in enumerate(zip(snapshot.indices, snapshot.table.labels, strict=True)):
                if index is None and label is not None:
                    raise ValueError(self._matcher.describe_mismatch(snapshot.table, row))
            self._write_changes(snapshot, {index: "" for index in indices if index not in snapshot.labels})

    def _load_snapshot(self) -> _Snapshot:
        data = b""
        with suppress(FileNotFoundError):
            check_table_size(str(self.path), byte_count=self.path.stat().st_size)
            data = self.path.read_bytes()
        if data.startswith(WORKBOOK_SIGNATURES) or self.path.suffix.lower() in JSON_SUFFIXES | WORKBOOK_SUFFIXES:
            raise ValueError(f"{self.path} is a workbook or JSON file, but only a CSV can be edited. Pass a .csv path.")
        snapshot = self._snapshot
        if snapshot is None or snapshot.data != data:
            snapshot = self._snapshot = self._parse_snapshot(data)
        return snapshot

    def _parse_snapshot(self, data: bytes) -> _Snapshot:
        is_empty = not data.strip(b"\xef\xbb\xbf \r\n")
        document = parse_csv(create_empty_csv(self.path) if is_empty else data, self.path)
        columns = select_columns(document.grid)
        table = parse_grid(document.grid, columns, self.path.parent)
        indices = self._matcher.match_rows(table)
        labels = {index: "" if label is None else str(label) for index, label in merge_rows(table, indices).items()}
        return _Snapshot(data, document, columns, table, indices, labels)

    def _write_changes(self, snapshot: _Snapshot, changes: Mapping[int, str | None]) -> None:
        for index in changes:
            if not 0 <= index < self._matcher.count:
                raise ValueError(f"Expected an image index from 0 to {self._matcher.count - 1}, got {index}.")
        changes = {index: label and _clean_label(label) for index, label in changes.items()}
        changes = {index: label for index, label in changes.items() if label != snapshot.labels.get(index)}
        if snapshot.data and not changes:
            return
        if len(snapshot.columns.labels) > 1:
            raise ValueError(f"{self.path} is a one-hot table, which cannot be edited. Pass the path of a new CSV.")
        encoding = snapshot.document.encoding
        try:
            edited = self._parse_snapshot(self._edit_rows(snapshot, changes))
        except UnicodeEncodeError as error:
            raise ValueError(
                f"The encoding of {self.path}, {encoding}, cannot represent {error.object[error.start]!r}. "
                "Save the file as UTF-8, and use only valid Unicode in file names."
            ) from error
        for index in changes.keys() | snapshot.labels.keys():
            expected = changes[index] if index in changes else snapshot.labels[index]
            if (edited.labels.get(index) or "") != (expected or ""):
                raise ValueError(
                    f"{self.path} (encoding {encoding}) would read back {edited.labels.get(index)!r} instead of "
                    f"{expected!r} for image {index}. Save it as UTF-8, with the columns image and label."
                )
        write_durably(self.path, edited.data)
        self._snapshot = edited

    def _edit_rows(self, snapshot: _Snapshot, changes: Mapping[int, str | None]) -> bytes:
        grid = snapshot.document.grid
        editor = CsvEditor(snapshot.document)
        image_column, [label_column], hash_column = snapshot.columns
        if hash_column is None:
            hash_column = editor.add_column(HASH_COLUMN)
        is_by_index = bool(grid.columns) and grid.columns[image_column].lower() == "index"
        hashes = {index: self._matcher.get_hash(index) for index in changes}
        changed_hashes = set(hashes.values()) - {""}

        def format_image(index: int) -> object:
            paths = self._matcher.paths
            is_index = paths is None or is_by_index
            return int(index) if is_index else escape_formula(format_image_path(paths[index], self.path.parent))  # type: ignore[index]

        for row, (index, content_hash) in enumerate(zip(snapshot.indices, snapshot.table.hashes, strict=True)):
            if index is None or (index not in changes and content_hash not in changed_hashes):
                continue
            cells: dict[int, object] = {}
            # Only the path tells byte-identical copies apart, so refresh it in the rows of all the copies.
            if list(self._matcher.find_by_name(snapshot.table.images[row], snapshot.table)[:2]) != [index]:
                cells[image_column] = format_image(index)
            if index in changes:
                filled_columns = {column for column, cell in enumerate(grid.rows[row]) if cell.strip()}
                if changes[index] is None and filled_columns <= {image_column, label_column, hash_column}:
                    editor.remove_row(row)
                    continue
                cells[label_column] = escape_formula(changes[index] or "")
                if hash_column not in filled_columns:
                    cells[hash_column] = format_hash(hashes[index]) or None
            if cells:
                editor.set_cells(row, cells)
        for index, label in changes.items():
            if label is not None and index not in snapshot.labels:
                cells = {image_column: format_image(index), label_column: escape_formula(label)}
                editor.append_row(cells | {hash_column: format_hash(hashes[index]) or None})
        return editor.to_bytes()


def _clean_label(label: str) -> str:
    try:
        parsed = parse_label(label)
    except ValueError as error:
        raise ValueError(f"An entry of changes {error}") from None
    return "" if parsed is None else str(parsed)
