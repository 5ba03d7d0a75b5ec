"""The `cache=` directory: features by the content hash of their image, and embeddings by that of their features."""

import time
import uuid
from contextlib import suppress
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup.pool.embedding import PoolEmbedding, fit_embedding
from fewshot_unsup.storage.archive import read_archive, write_archive_on_any_rank

_WRITE_INTERVAL_SECONDS = 10
# Increase it when `fit_embedding` changes its results.
_EMBEDDING_VERSION = 2


class FeatureCache:
    """A directory of shards. Shards are only ever added, so several writers are safe.

    Beside each shard, a text file lists its keys, so that only the shards with a requested image are read.

    Args:
        directory: One for each encoder.
        reference: The encoder's features of fixed inputs. A shard with other ones is ignored, which tells apart
            encoders that differ in something that `directory` does not reflect, such as a plain attribute.
        tolerance: The relative error in `reference` that rounding can explain.
    """

    def __init__(self, directory: Path, reference: Tensor, tolerance: float) -> None:
        self.directory = directory
        self.reference = reference
        self.tolerance = tolerance
        self._shards_by_key: dict[str, list[Path]] = {}
        self._read_shards: set[Path] = set()
        self._features: dict[str, Tensor] = {}
        self._unwritten: dict[str, Tensor] = {}
        self._write_time = time.monotonic()
        for key_file in sorted(directory.glob("*.keys")):
            shard = key_file.with_suffix(".fsu")
            for key in key_file.read_text("latin-1").split():
                self._shards_by_key.setdefault(key, []).append(shard)

    def pop_features(self, key: str) -> Tensor | None:
        """Return the cached features (d,), if any. Each key can be requested once, which frees its memory."""
        for shard in self._shards_by_key.get(key, ()):
            if key not in self._features and shard not in self._read_shards:
                self._read_shard(shard)
        return self._features.pop(key, None)

    def add_features(self, key: str, features: Tensor) -> None:
        self._unwritten[key] = features
        if time.monotonic() - self._write_time > _WRITE_INTERVAL_SECONDS:
            self.write_shard()

    def write_shard(self) -> None:
        if self._unwritten:
            shard = self.directory / f"{uuid.uuid4().hex}.fsu"
            keys = list(self._unwritten)
            contents = {"keys": keys, "features": torch.stack([*self._unwritten.values()]), "reference": self.reference}
            with suppress(OSError):  # A cache that cannot be written costs only time.
                write_archive_on_any_rank(shard, "feature cache", contents)
                shard.with_suffix(".keys").write_text("\n".join(keys), "latin-1")
        self._unwritten = {}
        self._write_time = time.monotonic()

    def _read_shard(self, shard: Path) -> None:
        self._read_shards.add(shard)
        with suppress(ValueError, OSError):  # What a damaged shard held is embedded again.
            saved = read_archive(shard, "feature cache")
            if saved["reference"].shape != self.reference.shape:
                return
            if saved["reference"].dist(self.reference) <= self.tolerance * self.reference.norm():
                self._features.update(zip(saved["keys"], saved["features"], strict=True))


def load_or_fit_embedding(features: Tensor, views: list[slice], seed: int, directory: Path) -> PoolEmbedding:
    """Return `fit_embedding` of the features (n, d), which takes most of the time to open a cached pool."""
    digest = xxhash.xxh3_128(f"{_EMBEDDING_VERSION} {features.shape} {views} {seed}".encode())
    digest.update(features.numpy().data)
    path = directory / "embeddings" / f"{digest.hexdigest()}.safetensors"
    with suppress(OSError, SafetensorError):
        weights = load_file(path)
        embedding = PoolEmbedding(features.shape[1], len(views), weights["weight"].shape[1] // len(views))
        embedding.load_state_dict(weights)
        return embedding
    embedding = fit_embedding(features, views, seed=seed)
    with suppress(OSError, SafetensorError), write_atomically(path) as temporary_path:
        save_file(embedding.state_dict(), temporary_path)
    return embedding
