"""The dataset root directory, and the cache of decoded datasets."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup.images.io.cache import hash_file_stats
from fewshot_unsup.images.io.listing import PathLike

Arrays = dict[str, np.ndarray]


def resolve_data_root(root: PathLike | None) -> Path:
    """Return `root`, else $FEWSHOT_UNSUP_DATA, else the user's cache directory."""
    return Path(root or os.environ.get("FEWSHOT_UNSUP_DATA") or user_cache_path("fewshot_unsup")).expanduser()


def get_decoded_directory() -> Path:
    """Return the cache directory for decoded datasets. It is separate because the data root may be read-only."""
    return user_cache_path("fewshot_unsup") / "decoded"


def load_cached_arrays(name: str, sources: Iterable[Path], decode: Callable[[], Arrays]) -> Arrays:
    """Return `decode()`, from a disk cache that is invalidated when one of `sources` changes."""
    file = get_decoded_directory() / f"{name}-{hash_file_stats(sources)}.npz"
    with suppress(OSError, BadZipFile, EOFError, ValueError, KeyError), np.load(file) as stored:
        return dict(stored)
    arrays = decode()
    with suppress(OSError), write_atomically(file) as temporary_path:  # The cache is optional.
        np.savez(temporary_path, allow_pickle=False, **arrays)
    return arrays
