"""Keeps copies that were written inside an input directory out of later listings of that directory."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

MARKER_NAME = ".fewshot_unsup_output"
MARKER_TEXT = "fewshot_unsup wrote this directory. Listings of a parent directory omit the duplicates in it.\n"

listed_directories: set[Path] = set()
"""The resolved directories that this process has listed. Paths alone do not show which of their parents was given."""


def find_copies(iter_paths: Callable[[], Iterable[Path]], output_directories: list[Path]) -> set[Path]:
    """Return those of `iter_paths()` in `output_directories` that have the same content as one outside them."""
    if not output_directories:
        return set()
    candidates = {path for path in iter_paths() if any(map(path.is_relative_to, output_directories)) and path.is_file()}
    candidate_sizes = {path.stat().st_size for path in candidates}
    other_files = (path for path in iter_paths() if path not in candidates and path.is_file())
    originals = (path for path in other_files if path.stat().st_size in candidate_sizes)
    original_digests = set(map(_compute_digest, originals)) - {None}
    return {path for path in candidates if _compute_digest(path) in original_digests}


def _compute_digest(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:  # Decoding reports the error.
        return None
