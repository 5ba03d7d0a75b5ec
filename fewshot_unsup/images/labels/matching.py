"""Resolves each label row to an image: by content hash if the row has one, else by path, name or index."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from pathlib import Path

from torch import Tensor

from fewshot_unsup.images.identity import hash_files
from fewshot_unsup.images.labels.cells import decode_cell
from fewshot_unsup.images.labels.path_index import PathIndex, iter_name_variants
from fewshot_unsup.images.labels.reader import ParsedLabels


class ImageMatcher:
    """Matches rows to `count` images. Without `hashes`, the files in `paths` are hashed when needed."""

    def __init__(self, paths: Sequence[Path] | None, hashes: Sequence[str] | None, count: int) -> None:
        self.paths = paths or None
        self.hashes = hashes
        self.count = count
        self._name_cache: dict[tuple[object, bool], Sequence[int]] = {}

    def build_indexes(self) -> None:
        """Build the lookup tables now, rather than on first use."""
        _ = self._path_index, self.hashes and self._indices_by_hash

    def get_hash(self, index: int) -> str:
        """Return the content hash of an image, or "" if it is unknown."""
        if self.hashes is not None:
            return self.hashes[index]
        return hash_files([self.paths[index]])[0] if self.paths else ""

    def match_rows(self, table: ParsedLabels) -> list[int | None]:
        """Return the image index of each row, or None if it has no unique image. Tables must share a directory.

        Raises:
            ValueError: If the row hashes show that images have exchanged names, and a labeled row has no hash.
        """
        hashes = hash_files(table.images) if table.is_class_directory else table.hashes
        indices: list[int | None] = []
        moved_rows = []
        for row, (image, content_hash) in enumerate(zip(table.images, hashes, strict=True)):
            named = self.find_by_name(image.name if table.is_class_directory else image, table)
            index = named[0] if len(named) == 1 else None
            if (content_hash and (index is None or self.get_hash(index) not in (content_hash, ""))) or (
                table.is_class_directory and (index is None or not self.get_hash(index))
            ):
                moved_rows.append(row)
            indices.append(index)
        claimed = {indices[row] for row in set(range(len(indices))).difference(moved_rows)} if moved_rows else set()
        # Rows of byte-identical files each take a copy of their own, while there is one.
        unclaimed = {}
        reassigned_row = None
        for row in moved_rows:
            copies = self._indices_by_hash.get(hashes[row], ())
            if hashes[row] not in unclaimed:
                unclaimed[hashes[row]] = (index for index in copies if index not in claimed)
            if copies and indices[row] is not None:
                reassigned_row = row
            indices[row] = next(unclaimed[hashes[row]], copies[0] if copies else None)
        if reassigned_row is not None:
            _check_rows_have_hashes(table, hashes, reassigned_row)
        return indices

    def find_by_name(self, image: object, table: ParsedLabels) -> Sequence[int]:
        """Return the indices of the images that a row's path, name or index could refer to."""
        if not isinstance(image, str | os.PathLike):
            is_index = isinstance(image, Real | Tensor) and not isinstance(image, bool) and float(image).is_integer()
            return self._select_index(int(float(image))) if is_index else ()  # type: ignore[arg-type]
        key = (image, table.allows_indices)
        if key not in self._name_cache:
            self._name_cache[key] = self._resolve_name(os.fspath(image), table)
        return self._name_cache[key]

    def describe_mismatch(self, table: ParsedLabels, row: int) -> str:
        """Return the error message for a row that `match_rows` did not match."""
        image = table.images[row]
        named = self.find_by_name(image, table)
        prefix = f"{table.locate_row(row)} names {str(image)!r}"
        if table.hashes[row] and named:
            return (
                f"{prefix}, whose content has changed since it was labeled: no image has the row's content hash. "
                "Restore the image, remove the row, or clear its content_hash cell if the label still applies."
            )
        if self.paths and len(named) > 1:
            return f"{prefix}, which may be {self.paths[named[0]]} or {self.paths[named[1]]}. Give more of its path."
        if self.paths and not isinstance(image, Real):
            return f"{prefix}, which is not among the images, such as {self.paths[0]}. Correct or remove the row."
        remedy = "Correct or remove the row." if table.allows_indices else "Name a column of indices 'index'."
        kind = "are" if self.paths else "have no paths and are"
        return f"{prefix}, which is not among the images. They {kind} numbered from 0 to {self.count - 1}. {remedy}"

    def _resolve_name(self, name: str, table: ParsedLabels) -> Sequence[int]:
        if not self.paths:
            digits = decode_cell(name)
            return self._select_index(int(digits)) if digits.isdecimal() and table.allows_indices else ()
        if table.is_class_directory:
            return self._path_index.find_by_suffix(name)
        for variant in iter_name_variants(name):
            variant = os.path.expanduser(variant)  # noqa: PTH111
            for directory in (table.directory, Path()) if "/" in variant else (table.directory,):
                index = self._path_index.find_exact(variant, directory)
                if index is not None:
                    return (index,)
                file = os.path.join(directory, variant)  # noqa: PTH118
                if os.path.isfile(file):  # noqa: PTH113
                    return self._find_copy(file, variant)
            if indices := self._path_index.find_by_suffix(variant):
                return indices
        return ()

    def _find_copy(self, file: str, name: str) -> Sequence[int]:
        """An existing file at another path is the same image only if it is a link or a copy."""
        [content_hash] = hash_files([file])
        for suffix in (name, name.rpartition("/")[2]):
            named = self._path_index.find_by_suffix(suffix)
            if len(named) == 1 and self.get_hash(named[0]) == content_hash:
                return named
        return self._indices_by_hash.get(content_hash, ())[:1]

    def _select_index(self, index: int) -> Sequence[int]:
        return (index,) if 0 <= index < self.count else ()

    @cached_property
    def _path_index(self) -> PathIndex:
        return PathIndex(self.paths or ())

    @cached_property
    def _indices_by_hash(self) -> dict[str, Sequence[int]]:
        indices = defaultdict(list)
        for index, content_hash in enumerate(hash_files(self.paths or ()) if self.hashes is None else self.hashes):
            indices[content_hash].append(index)
        return {content_hash: copies for content_hash, copies in indices.items() if content_hash}


def _check_rows_have_hashes(table: ParsedLabels, hashes: Sequence[str], reassigned_row: int) -> None:
    for row, (label, content_hash) in enumerate(zip(table.labels, hashes, strict=True)):
        if label is not None and not content_hash:
            raise ValueError(
                f"{table.locate_row(row)} has no content hash, and {table.locate_row(reassigned_row)} shows that the "
                f"images were renumbered, so {str(table.images[row])!r} may now be another image. Remove the row, or "
                "set its content_hash to 'xxh3:' + fu.images.hash_file(path)."
            )
