"""Lists the images in a directory, and infers classes and groups from its layout."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fewshot_unsup.images.io.file_types import HEADER_LENGTH, SUFFIXES, UNSUPPORTED_SUFFIXES, detect_format
from fewshot_unsup.images.io.outputs import MARKER_NAME, find_copies, listed_directories

PathLike = str | os.PathLike[str]
_Parts = tuple[str, ...]

_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


class Listing(NamedTuple):
    """Image paths, with each one's class and group if the layout gives them. `doubt` describes any ambiguity."""

    paths: list[Path]
    classes: list[str] | None = None
    groups: list[str] | None = None
    doubt: str | None = None


def list_images(source: PathLike | Iterable[PathLike]) -> Listing:
    """List the images below a directory, sorted by path, or the given files, in their order."""
    if not isinstance(source, str | os.PathLike):
        paths = [Path(path).expanduser() for path in source]
        if not paths:
            raise ValueError("The list of images is empty.")
        return Listing(paths)
    root = Path(source).expanduser()
    if not root.exists():
        raise FileNotFoundError(f"There is no directory or file at {root.absolute()}.")
    if not root.is_dir():
        return Listing([root])
    listed_directories.add(root.resolve())
    parents, directories = _omit_outputs(root, *_scan_directory(root))
    if not parents:
        raise ValueError(f"There are no images in {root.absolute()}. Looked for {', '.join(sorted(SUFFIXES))}.")
    return _infer_classes(parents, directories)


def iter_image_paths(root: Path) -> Iterator[Path]:
    """Yield the paths of `list_images` for a directory, holding only the names of one directory at each depth."""
    directories = (parts for parts in _walk_directory(root, ()) if not parts[-1])
    outputs = [root.joinpath(*parts) for parts in directories if _is_output_directory(root, parts[:-1])]
    copies = find_copies(partial(_iter_files, root), outputs)
    return (path for path in _iter_files(root) if path not in copies)


def list_class_directories(root: Path) -> tuple[dict[Path, str | None], str | None]:
    """Return the class of each image below `root` (None for those directly in it), and any ambiguity."""
    parents, directories = _scan_directory(root)
    nested = {path: parent for path, parent in parents.items() if parent}
    listing = _infer_classes(nested, directories)
    classes = dict(zip(nested, listing.classes or map("/".join, nested.values()), strict=True))
    ambiguity = listing.doubt
    if nested and not listing.classes:
        ambiguity = f"The images in {root} lie at several depths. Keep one subdirectory for each class."
    return {path: classes.get(path) for path in parents}, ambiguity


def is_image_name(name: str) -> bool:
    """Return whether `name` has the suffix of a supported format."""
    return "." + name.rpartition(".")[2].lower() in SUFFIXES


def _infer_classes(parents: dict[Path, _Parts], directories: set[_Parts]) -> Listing:
    """Infer classes and groups from the output of `_scan_directory`."""
    paths = list(parents)
    depths = set(map(len, parents.values()))
    if depths not in ({1}, {2}):
        return Listing(paths)
    groups = [parent[0] for parent in parents.values()] if depths == {2} else None
    # train/cat and val/cat are one class.
    start = 1 if groups and {group.lower() for group in groups} <= _SPLIT_NAMES else 0
    classes = ["/".join(parent[start:]) for parent in parents.values()]
    all_classes = {"/".join(_normalize_parts(parts[start:])) for parts in directories if len(parts) in depths}
    return Listing(paths, classes, groups, _describe_ambiguity(set(classes), all_classes))


def _describe_ambiguity(classes: set[str], all_classes: set[str]) -> str | None:
    if empty := all_classes - classes:
        return f"There is no image in {', '.join(sorted(empty))}. Add some, or remove those directories."
    if variants := _find_case_variants(classes):
        return (
            f"The directories {variants[0]!r} and {variants[1]!r} differ only in case or spacing. Merge or rename them."
        )
    name_counts = Counter(name.rpartition("/")[2] for name in sorted(classes))
    if 2 * sum(count for count in name_counts.values() if count > 1) > name_counts.total():
        [(name, count)] = name_counts.most_common(1)
        return f"{count} directories are named {name!r}, which may be one class or {count}."
    return None


def _find_case_variants(classes: set[str]) -> tuple[str, str] | None:
    if all(len(name.rpartition("/")[2]) == 1 for name in classes):  # In character recognition, A and a are two classes.
        return None
    spellings: dict[str, str] = {}
    for name in sorted(classes):
        first_spelling = spellings.setdefault(" ".join(name.casefold().split()), name)
        if first_spelling != name:
            return first_spelling, name
    return None


def _scan_directory(root: Path) -> tuple[dict[Path, _Parts], set[_Parts]]:
    """Return each image's normalized parent directory, and all directories, as parts relative to `root`."""
    entries = sorted((_normalize_parts(parts), parts) for parts in _walk_directory(root, ()))
    parents = {root.joinpath(*parts): names[:-1] for names, parts in entries if names[-1]}
    return parents, {parts[:-1] for _, parts in entries if not parts[-1]}


def _normalize_parts(parts: _Parts) -> _Parts:
    """macOS stores accents decomposed, and other systems composed."""
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def _omit_outputs(
    root: Path, parents: dict[Path, _Parts], directories: set[_Parts]
) -> tuple[dict[Path, _Parts], set[_Parts]]:
    """Remove the copies in marked output directories, and those directories, from the output of `_scan_directory`."""
    outputs = [parts for parts in directories if _is_output_directory(root, parts)]
    copies = find_copies(parents.keys, [root.joinpath(*parts) for parts in outputs])
    return (
        {path: parent for path, parent in parents.items() if path not in copies},
        {parts for parts in directories if not any(parts[: len(output)] == output for output in outputs)},
    )


def _is_output_directory(root: Path, parts: _Parts) -> bool:
    return bool(parts) and root.joinpath(*parts, MARKER_NAME).exists()


def _iter_files(root: Path) -> Iterator[Path]:
    return (root.joinpath(*parts) for parts in _walk_directory(root, ()) if parts[-1])


def _walk_directory(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[_Parts]:
    """Yield the relative path parts of each image and each directory, sorted. A directory's last part is empty."""
    resolved = directory.resolve()
    if resolved in ancestors:  # A symlink cycle.
        return
    yield ("",)
    names, subdirectory_names = _list_entry_names(directory)
    for name in names:
        if name in subdirectory_names:
            yield from ((name, *parts) for parts in _walk_directory(directory / name, (*ancestors, resolved)))
        else:
            yield (name,)


def _list_entry_names(directory: Path) -> tuple[list[str], set[str]]:
    """Return the sorted names of the images and subdirectories in `directory`, and the set of the latter."""
    supported, unsupported, subdirectories = [], [], set()
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name[0] == "." or entry.name in _SYSTEM_DIRECTORIES:
                continue
            if entry.is_dir():
                subdirectories.add(entry.name)
            elif is_image_name(entry.name) or _is_dicom_without_suffix(entry):
                supported.append(entry.name)
            elif entry.name.lower().endswith(UNSUPPORTED_SUFFIXES):
                unsupported.append(entry.name)
    # In a pair such as a.nef and a.jpg, the supported file is an export of the other.
    stems = {_get_stem(name) for name in supported} if unsupported else set()
    names = [*supported, *subdirectories, *(name for name in unsupported if _get_stem(name) not in stems)]
    return sorted(names, key=partial(unicodedata.normalize, "NFC")), subdirectories


def _get_stem(name: str) -> str:
    return name.removesuffix(".gz").rpartition(".")[0]


def _is_dicom_without_suffix(file: os.DirEntry[str]) -> bool:
    """Scanners write names such as IM0001 or 1.2.840.113619.2."""
    _, dot, extension = file.name.rpartition(".")
    if (dot and not extension.isdigit()) or file.name == "DICOMDIR" or not file.is_file():
        return False
    try:
        with Path(file).open("rb") as stream:
            return detect_format(file.name, stream.read(HEADER_LENGTH)) == "DICOM"
    except OSError:
        return False
