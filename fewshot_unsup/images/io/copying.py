"""Copies images into an output directory. Nothing is moved, overwritten or written outside it."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup.images.identity import hash_file
from fewshot_unsup.images.io.outputs import MARKER_NAME, MARKER_TEXT, listed_directories

# Characters that some file system rejects, that allow path traversal, or that hide the directory.
_UNSAFE_CHARACTERS = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^[. ]|[. ]$')
_WINDOWS_RESERVED_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 200


def prepare_output_directory(output_directory: Path, input_paths: Sequence[Path]) -> None:
    """Mark `output_directory` if it is inside the input directory, so that later listings omit the copies in it.

    Raises:
        ValueError: If it is inside the input directory and also holds input images, so that it cannot be marked.
    """
    output = output_directory.resolve()
    parents = {parent.resolve() for parent in {path.parent for path in input_paths}}
    roots = [root for root in listed_directories if any(parent.is_relative_to(root) for parent in parents)]
    if len({parent.anchor for parent in parents}) == 1:  # Windows drives have no common path.
        roots.append(Path(os.path.commonpath(parents)))
    if not any(map(output.is_relative_to, roots)):
        return
    if any(parent.is_relative_to(output) for parent in parents):
        raise ValueError(
            f"The output directory {output_directory} contains input images, so the copies would be listed as new "
            "images. Pass a new directory."
        )
    output.mkdir(parents=True, exist_ok=True)
    (output / MARKER_NAME).write_text(MARKER_TEXT)


def copy_files(output_directory: Path, files: Iterable[Path]) -> None:
    """Copy `files`, skipping those already copied. A name that a different file has gets a numeric suffix."""
    files_by_name = defaultdict(list)
    for file in files:
        files_by_name[file.name].append(file)
    for name, same_name_files in files_by_name.items():
        _copy_same_name_files(output_directory / name, same_name_files)


def _copy_same_name_files(first_target: Path, files: list[Path]) -> None:
    numbered_targets = (first_target.with_stem(f"{first_target.stem} ({number})") for number in count(2))
    targets = chain([first_target], numbered_targets)
    existing_hashes: set[str] = set()
    for file in files:
        file_hash = hash_file(file)
        while file_hash not in existing_hashes:
            target = next(targets)
            if target.is_file():
                existing_hashes.add(hash_file(target))
            elif not target.exists() and not target.is_symlink():
                with write_atomically(target) as temporary_path:
                    shutil.copyfile(file, temporary_path)
                existing_hashes.add(file_hash)


def make_class_directory_paths(root: Path, names: Iterable[str]) -> list[Path]:
    """Return a child of `root` for each name. They are distinct even on a case-insensitive file system."""
    used_names: set[str] = set()
    directories = []
    for name in names:
        safe_name = _UNSAFE_CHARACTERS.sub("_", name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore") or "_"
        safe_name = f"_{safe_name}" if _WINDOWS_RESERVED_NAMES.match(safe_name) else safe_name
        for number in count(1):
            directory = root / (safe_name if number == 1 else f"{safe_name} ({number})")
            if directory.name.casefold() not in used_names and not directory.is_symlink() and not directory.is_file():
                break
        used_names.add(directory.name.casefold())
        directories.append(directory)
    return directories
