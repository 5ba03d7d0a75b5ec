"""Finds the images that a path, a file name or an exported name refers to."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://|/data/upload/")
_ABSOLUTE_PATH = re.compile(r"/|~|[a-zA-Z]:/")
_LOCAL_STORAGE_URL = re.compile(r".*/data/local-files/\?d=")
# Label Studio prefixes 8 hexadecimal digits or a UUID to an upload. A date is part of another file's name.
_UPLOAD_PREFIX = re.compile(r"^(?!(19|20)\d\d[01]\d[0-3]\d-)[0-9a-f]{8}((-[0-9a-f]{4}){3}-[0-9a-f]{12})?-")
_ROBOFLOW_SUFFIX = re.compile(r"_([a-zA-Z]{3,4})\.rf\.[0-9a-f]+\.\w+$")


class PathIndex:
    """An index of image paths. A lookup takes constant time, however many files share a name."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._indices: dict[str, int] = {}
        for index, path in enumerate(paths):
            self._indices.setdefault(_to_absolute(os.fspath(path)), index)
        self._suffix_indexes: dict[tuple[int | None, bool], dict[str, list[int]]] = {}

    def find_exact(self, name: str, directory: Path) -> int | None:
        """Return the index of the image at exactly this path, which may be relative to `directory`."""
        return self._indices.get(_to_absolute(os.path.join(directory, name)))  # noqa: PTH118

    def find_by_suffix(self, name: str) -> list[int]:
        """Return the indices of the images whose paths end like `name`. The extension is optional.

        A relative path must match whole, so site_a/1.png is not site_b/1.png. An absolute path may come from another
        machine: it must match its parent directory and everything below the images' common root. The directories
        of a URL only break ties.
        """
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        lengths = range(min(len(parts), self._max_depth), 0, -1)
        if _URL.match(name):
            lookups: list[tuple[int | None, int]] = [(length, length) for length in lengths]
        elif _ABSOLUTE_PATH.match(name):
            lookups = [(None, length) for length in lengths]
        else:
            lookups = [(len(parts), len(parts))] if 0 < len(parts) <= self._max_depth else []
        for depth, length in lookups:
            suffix = "/".join(parts[-length:])
            indices = self._get_suffix_index(depth, False).get(suffix)
            indices = indices or self._get_suffix_index(depth, True).get(_fold_name(suffix))
            if indices:
                return indices
        return []

    def _get_suffix_index(self, depth: int | None, is_folded: bool) -> dict[str, list[int]]:
        """Index the last `depth` components of each path, or with None, those below the common root (at least 2)."""
        if (depth, is_folded) not in self._suffix_indexes:
            suffix_index = self._suffix_indexes[depth, is_folded] = defaultdict(list)
            for path, index in self._indices.items():
                parts = path.split("/")
                suffix = "/".join(parts[-(depth or max(2, len(parts) - self._root_depth)) :])
                suffix = _fold_name(suffix) if is_folded else suffix
                for key in {suffix, os.path.splitext(suffix)[0]}:  # noqa: PTH122
                    suffix_index[key].append(index)
        return self._suffix_indexes[depth, is_folded]

    @cached_property
    def _max_depth(self) -> int:
        return max((path.count("/") + 1 for path in self._indices), default=0)

    @cached_property
    def _root_depth(self) -> int:
        # commonpath raises for paths on different drives.
        return os.path.commonprefix(list(self._indices)).count("/")  # noqa: RUF071


def iter_name_variants(name: str) -> Iterator[str]:
    """Yield `name` with forward slashes, then the original names that an exporter may have derived it from."""
    name = name.replace("\\", "/")
    yield name
    decoded = _LOCAL_STORAGE_URL.sub("", name).removeprefix("file://")
    decoded = unquote(decoded.partition("?")[0] if _URL.match(decoded) else decoded)
    if decoded != name:
        yield decoded
    directory, separator, basename = decoded.rpartition("/")
    original = _ROBOFLOW_SUFFIX.sub(r".\1", _UPLOAD_PREFIX.sub("", basename))
    if original != basename:
        yield directory + separator + original


def _to_absolute(path: str) -> str:
    # pathlib is several times slower, and does not collapse "..".
    return os.path.abspath(path).replace(os.sep, "/")  # noqa: PTH100


def _fold_name(name: str) -> str:
    """Ignore what file systems and upload forms change: case, Unicode normalization, and spaces to underscores."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")
