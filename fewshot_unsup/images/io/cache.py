"""The disk cache of decoded pixels. An entry is one file: the pixels, JSON metadata, and the metadata's length."""

import hashlib
import json
import math
import mmap
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.torch_private import is_unmodified

_MAP_NORESERVE = 0x4000  # The mmap module has it only from Python 3.13.


def hash_file_stats(paths: Iterable[Path]) -> str:
    """Return a short digest of the files' paths, sizes and timestamps."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path.absolute()))
        with suppress(OSError):
            stat = path.stat()
            digest.update(repr((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()[:16]


def finish_entry(file: BinaryIO, metadata: dict[str, Any]) -> None:
    """Append `metadata`, which must contain "shape", to the pixels in `file`, and sync it to disk."""
    text = json.dumps(metadata).encode()
    file.write(text + len(text).to_bytes(8))
    file.truncate()
    file.flush()
    os.fsync(file.fileno())


def open_entry(path: Path) -> tuple[Tensor, dict[str, Any]] | None:
    """Return the memory-mapped pixels and the metadata, or None if the entry is missing or truncated."""
    with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
        # Copy-on-write, since torch has no read-only tensors.
        if sys.platform == "linux":  # Without MAP_NORESERVE, a private map cannot exceed the physical memory.
            mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        else:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        byte_count = len(mapped) - 8 - int.from_bytes(mapped[-8:])
        metadata = json.loads(mapped[byte_count:-8]) if byte_count > 0 else {}
        if math.prod(metadata["shape"]) == byte_count:
            pixels = torch.from_numpy(np.frombuffer(mapped, np.uint8, byte_count).reshape(metadata["shape"]))
            pixels.untyped_storage().cache_entry = path.absolute()  # type: ignore[attr-defined]
            return pixels, metadata
    return None


class MappedView:
    """The location of an array in a file. It is pickled instead of the array, which each worker would copy."""

    def __init__(self, path: os.PathLike[str] | str, offset: int, array: np.ndarray) -> None:
        self.path = path
        self.offset = offset
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides

    @staticmethod
    def from_array(array: Tensor | np.ndarray) -> "MappedView | None":
        """Return None unless `array` is a view of a memory map or of an unmodified cache entry."""
        if isinstance(array, Tensor):
            entry = getattr(array.untyped_storage(), "cache_entry", None)
            is_mapped = entry and is_unmodified(array)
            return MappedView(str(entry), int(array.storage_offset()), array.numpy()) if is_mapped else None
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        # Changes to a copy-on-write map are not in its file.
        if not isinstance(base, np.memmap) or base.filename is None or base.mode == "c":
            return None
        return MappedView(base.filename, base.offset + array.ctypes.data - base.ctypes.data, array)

    def open_array(self) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, np.memmap(self.path, np.uint8, "r"), self.offset, self.strides)
