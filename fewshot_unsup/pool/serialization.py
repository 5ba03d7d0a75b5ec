"""Writes and reads a pool's file."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from fewshot_unsup.images.identity import hash_files
from fewshot_unsup.methods import LinearProbe
from fewshot_unsup.pool.embedding import PoolEmbedding
from fewshot_unsup.pool.extraction import embed_files
from fewshot_unsup.pool.relocation import rebase_paths, relocate_files
from fewshot_unsup.storage.archive import read_archive, write_archive
from fewshot_unsup.storage.serialization import deserialize_model, serialize_model

if TYPE_CHECKING:
    from fewshot_unsup.pool.pool import Pool


def write_pool(pool: "Pool", path: Path) -> None:
    embedding = pool.embedding
    contents = {
        "model": serialize_model(pool.method),
        "features": pool.features,
        "embedding": {"features": embedding.features, "views": embedding.views, "width": embedding.width},
        "embedding weights": embedding.state_dict(),
        "ood_columns": [pool.ood_columns.start, pool.ood_columns.stop],
        "paths": pool.paths and _pack_strings(pool.paths),
        "hashes": _pack_strings(pool.hashes),
        "directory": str(path.absolute().parent),
        "skipped": list(map(str, pool.skipped)),
        "seed": pool.seed,
        "fitted_count": pool.fitted_count,
    }
    write_archive(path, "Pool", contents)


def read_pool_fields(path: Path, backbone: nn.Module | None, device: torch.device) -> dict[str, Any]:
    """Return the arguments of `Pool`, with each image's current path and, if its file has changed, new features."""
    saved = read_archive(path, "Pool")
    method = deserialize_model(saved["model"], backbone).to(device)
    assert isinstance(method, LinearProbe)
    embedding = PoolEmbedding(*(saved["embedding"][key] for key in ("features", "views", "width")))
    embedding.load_state_dict(saved["embedding weights"])
    features = saved["features"]
    paths = None if saved["paths"] is None else tuple(map(Path, _unpack_strings(saved["paths"])))
    if saved["hashes"] is None:  # Format 2 has none, so its files must be taken to be unchanged.
        hashes = hash_files(paths) if paths else ("",) * len(features)
    else:
        hashes = _unpack_strings(saved["hashes"])
    if paths and saved["directory"]:
        rebased_paths = rebase_paths(paths, Path(saved["directory"]), path.absolute().parent)
        paths, hashes, changed_indices = relocate_files(rebased_paths, hashes)
        if changed_paths := [paths[index] for index in changed_indices]:
            message = f"{len(changed_paths)} files have changed since {path} was saved, and are embedded again"
            warnings.warn(f"{message}. The first is {changed_paths[0]}.", stacklevel=3)
            features[changed_indices] = embed_files(method, changed_paths, device)
    return {
        "method": method,
        "features": features,
        "embedding": embedding,
        "ood_columns": slice(*saved["ood_columns"]),
        "paths": paths,
        "hashes": hashes,
        "skipped": tuple(map(Path, saved["skipped"])),
        "seed": saved["seed"],
        "fitted_count": saved["fitted_count"],
        "device": device,
    }


def _pack_strings(strings: tuple[Path, ...] | tuple[str, ...]) -> Tensor:
    """Return them as one byte tensor, since very many would overflow the file's JSON header."""
    return torch.frombuffer(bytearray(b"\0".join(map(os.fsencode, strings))), dtype=torch.uint8)


def _unpack_strings(packed: Tensor) -> tuple[str, ...]:
    return tuple(map(os.fsdecode, packed.numpy().tobytes().split(b"\0")))
