"""Encodes and decodes the cells of the CSVs that this library writes."""

import os
import re
from contextlib import suppress
from pathlib import Path

HASH_COLUMN = "content_hash"
# The prefix keeps a digest such as 12e34 text in a spreadsheet, and distinguishes it from other programs' digests.
HASH_PREFIX = "xxh3:"

# Text that a spreadsheet would evaluate or reformat. Leading apostrophes are included to make escaping reversible.
_NEEDS_ESCAPE = re.compile(
    r"""'*(?:
        \s*[=+\-@]                                  # formula
        | (?!(?:0|[1-9]\d{0,14})$)                  # except a plain integer:
          [$(.]?\d[\d.,:/\-%) ]*(?:[eE][+-]?\d+)?$  # number, date or time
        | (?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec|march|april|june|july)[-/ ]?\d{1,4})$
        | (?:[tT]rue|[fF]alse)$
    )""",
    re.VERBOSE,
)
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)\.0+")


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate or reformat."""
    return f"'{value}" if isinstance(value, str) and _NEEDS_ESCAPE.match(value) else value


def decode_cell(cell: object) -> str:
    """Return the text of a cell, without padding or escaping. "7.0" becomes "7", since pandas writes 7 that way."""
    text = str(cell).replace("\0", "").strip()
    if text.startswith("'") and _NEEDS_ESCAPE.match(text):
        return text[1:]
    match = text.endswith("0") and _INTEGRAL_FLOAT.fullmatch(text)
    return match[1] if match else text


def format_hash(content_hash: str) -> str:
    return HASH_PREFIX + content_hash if content_hash else ""


def format_image_path(path: Path, directory: Path) -> str:
    """Return `path` relative to the `directory` of a CSV, so that the two can be moved together."""
    path = path.absolute()
    with suppress(ValueError):  # On Windows, there is no relative path to another drive.
        path = Path(os.path.relpath(path, directory))
    return path.as_posix()
