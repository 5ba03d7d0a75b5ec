"""Names a classifier's examples in its file without their directories, and finds them again by content."""

from collections.abc import Sequence
from pathlib import Path

from fewshot_unsup.classify.examples import Name
from fewshot_unsup.images.identity import hash_files


def shorten_names(names: Sequence[Name]) -> dict[Name, str | int]:
    """Map each example to its index or its file name, after its parent's name if the files are in class directories."""
    paths = [name for name in names if isinstance(name, Path)]
    part_count = 1 if len({path.parent for path in paths}) == 1 else 2
    short_names: dict[Name, str | int] = {name: name for name in names if isinstance(name, int)}
    return short_names | {path: "/".join(path.relative_to(path.anchor).parts[-part_count:]) for path in paths}


def hash_examples(names: Sequence[Name]) -> list[str]:
    """Return the content hash of each example's file, or "" (unknown) for an index."""
    return [hash_files([name])[0] if isinstance(name, Path) else "" for name in names]


def find_by_hash(example_hashes: Sequence[str], paths: Sequence[Path] | None, hashes: Sequence[str] | None) -> set[int]:
    """Return the indices of the images that have an example's content. Files are hashed if `hashes` is None."""
    known_hashes = set(example_hashes) - {""}
    if not known_hashes:
        return set()
    hashes = hashes or hash_files(paths or ())
    return {index for index, content_hash in enumerate(hashes) if content_hash in known_hashes}


def find_by_name(names: Sequence[Name], paths: Sequence[Path] | None, is_same_collection: bool) -> set[int]:
    """Return the indices of the images that have an example's path or, in the same collection, its index."""
    if paths is None:
        return {name for name in names if isinstance(name, int) and is_same_collection}
    file_names = {name.name for name in names if isinstance(name, Path)}
    files = {name.resolve() for name in names if isinstance(name, Path)}
    return {index for index, path in enumerate(paths) if path.name in file_names and path.resolve() in files}
