"""Finds a saved pool's files again, by their content."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fewshot_unsup.images.identity import hash_files
from fewshot_unsup.images.io.listing import list_images

# Scattered files may have only "/" or "/home" in common, which must not be searched.
_MIN_SEARCH_DEPTH = 3


class Relocation(NamedTuple):
    """Where each image is now. `changed_indices` are the files that have new content, whose hashes are the new ones."""

    paths: tuple[Path, ...]
    hashes: tuple[str, ...]
    changed_indices: list[int]


def rebase_paths(paths: Sequence[Path], saved_directory: Path, current_directory: Path) -> Sequence[Path]:
    """Return the paths as if they had moved with the pool's file, unless more of them exist where they were."""
    if saved_directory == current_directory:
        return paths
    with suppress(ValueError):  # On Windows, there is no relative path to another drive.
        moved = [Path(os.path.normpath(current_directory / os.path.relpath(path, saved_directory))) for path in paths]
        if sum(map(os.path.isfile, moved)) >= max(1, sum(map(os.path.isfile, paths))):
            return moved
    return paths


def relocate_files(paths: Sequence[Path], hashes: Sequence[str]) -> Relocation:
    """Follow renamed, renumbered and moved files within the paths' common directory. A missing file keeps its path."""
    current_hashes = hash_files(paths)
    displaced = [index for index, saved in enumerate(hashes) if saved and saved != current_hashes[index]]
    if not displaced:
        return Relocation(tuple(paths), tuple(hashes), [])

    candidates = {paths[index]: current_hashes[index] for index in displaced}
    if Counter(hashes[index] for index in displaced) - Counter(candidates.values()):
        unlisted = _list_other_files(paths)
        candidates |= zip(unlisted, hash_files(unlisted), strict=True)
    candidates_by_hash = defaultdict(list)
    for path, content_hash in reversed(candidates.items()):
        candidates_by_hash[content_hash].append(path)
    found = {index: candidates_by_hash[hashes[index]].pop() for index in displaced if candidates_by_hash[hashes[index]]}

    new_paths = [found.get(index, path) for index, path in enumerate(paths)]
    new_hashes = list(hashes)
    taken_paths = set(found.values())
    changed_indices = []
    for index in displaced:
        if index in found:
            continue
        if paths[index] in taken_paths:  # The image was deleted, and another one has its name now.
            new_paths[index] = paths[index].with_name(f"{paths[index].name}.deleted")
        elif current_hashes[index]:
            new_hashes[index] = current_hashes[index]
            changed_indices.append(index)
    return Relocation(tuple(new_paths), tuple(new_hashes), changed_indices)


def _list_other_files(paths: Sequence[Path]) -> list[Path]:
    with suppress(ValueError, OSError):  # There is no common directory, or no image in it.
        root = Path(os.path.commonpath({path.parent for path in paths}))
        if len(root.parts) >= _MIN_SEARCH_DEPTH:
            known_paths = set(paths)
            return [path for path in list_images(root).paths if path not in known_paths]
    return []
