"""Console output: terminal detection and tables."""

import io
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from tqdm.auto import tqdm


def get_stderr() -> TextIO:
    """Return `sys.stderr`, or a throwaway stream where it is None, as under pythonw."""
    return sys.stderr or io.StringIO()


def is_interactive() -> bool:
    """Return whether a progress bar can be redrawn, as in a terminal or a notebook."""
    return get_stderr().isatty() or "ipykernel" in sys.modules


def create_image_progress_bar(image_count: int, is_enabled: bool) -> tqdm:
    """Return a bar that appears once the work has taken a second."""
    interval = 0.2 if is_interactive() else 60  # A log file needs only a few lines.
    return tqdm(
        total=image_count, unit=" images", delay=1, mininterval=interval, file=get_stderr(), disable=not is_enabled
    )


def format_markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table whose columns are also aligned in a terminal."""
    cells = [[str(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
