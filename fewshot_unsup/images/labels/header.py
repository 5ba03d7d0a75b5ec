"""Locates the header row of a table, and recognizes column names."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from fewshot_unsup.images.io.listing import is_image_name

# Normalized column names, in tiers. A tier is used only if no column is in an earlier one.
IMAGE_COLUMN_TIERS = (
    {"image", "images", "img", "photo", "picture", "path", "file", "filename", "filepath", "fname", "imagepath"}
    | {"imagefile", "imagename", "imagefilename", "imageurl", "imgpath", "imgfile", "imgname", "imgfilename"},
    {"imageid", "imgid", "fileid", "photoid"},
    {"name", "id", "objectid", "idcode"},
    {"index"},
)
LABEL_COLUMN_TIERS = (
    {"label", "labels", "labelname", "class", "classes", "classname", "choice", "objectannotationcategory"},
    {"category", "categoryname", "classification", "target", "groundtruth", "annotation", "tag", "tags"}
    | {"dx", "diagnosis", "species", "taxon", "breed"},
    {"classid", "classindex", "labelid", "categoryid"},
)
MAX_TITLE_ROWS = 100

_IMAGE_COLUMNS = set().union(*IMAGE_COLUMN_TIERS)
_LABEL_COLUMNS = set().union(*LABEL_COLUMN_TIERS)


class Header(NamedTuple):
    """The position of a table's header.

    Attributes:
        rank: The strength of the evidence, from 0 (strongest).
        first_row: The index of the first data row.
        row: The index of the header row, or None if the table has none.
    """

    rank: int
    first_row: int
    row: int | None


def normalize_column_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


def is_image_reference(cell: object) -> bool:
    """Return whether `cell` is the name, path or URL of an image file."""
    text = str(cell).strip()
    return "." in text and (is_image_name(text) or is_image_name(text.partition("?")[0]))


def find_header(rows: Sequence[Sequence[Any]], requested_columns: Collection[str] = ()) -> Header | None:
    """Locate the header below any title rows. Return None if no row has two cells."""
    candidates: list[Header] = []
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        cells = {str(cell).strip() for cell in row} - {""}
        names = set(map(normalize_column_name, cells))
        if len(row) > 1 and any(map(is_image_reference, cells)):
            header_row = candidates[-1].row if candidates else None
            candidates.append(Header(2, index if header_row is None else header_row + 1, header_row))
            break
        if len(cells) > 1 or (len(row) > 1 and names & _LABEL_COLUMNS):
            known_count = bool(names & _IMAGE_COLUMNS) + bool(names & _LABEL_COLUMNS)
            is_requested = bool(requested_columns) and cells.issuperset(requested_columns)
            candidates.append(Header(0 if is_requested else (4, 3, 1)[known_count], index + 1, index))
    # A title can hold a known name by chance ("Name:, Smith"), but it is narrower than the header.
    return min(candidates, key=lambda header: (header.rank, -_count_cells(rows, header)), default=None)


def _count_cells(rows: Sequence[Sequence[Any]], header: Header) -> int:
    return sum(cell != "" for cell in rows[header.row]) if header.row is not None and header.rank < 4 else 0
