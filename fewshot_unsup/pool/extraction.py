"""Embeds a pool's images: each distinct image once, and none that the cache holds."""

import copy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.console import create_image_progress_bar
from fewshot_unsup.images import Images, as_images
from fewshot_unsup.images.arrays import ArrayImages
from fewshot_unsup.images.identity import hash_files, hash_images
from fewshot_unsup.images.io.errors import DecodeErrors
from fewshot_unsup.methods import MetricMethod
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.pool.cache import FeatureCache
from fewshot_unsup.pool.encoder import compute_encoder_checksum

# On a CPU a chunk holds the inference lock for about a second, which other threads then wait for.
_CPU_CHUNK_SIZE = 32


class FeatureExtractor:
    """Fills in the features of a collection, in any order.

    Attributes:
        features: (n, d) on the CPU. Only the rows in `is_embedded` are valid.
        hashes: The content hash of each image that has been visited.
        errors: Why each unreadable file failed.
    """

    def __init__(self, method: MetricMethod, runner: InferenceRunner, images: Images, cache: Path | None) -> None:
        self.images = images
        self.features = torch.empty(0)
        self.is_embedded = np.zeros(len(images), dtype=bool)
        self.errors: DecodeErrors = {}
        self.hashes = [""] * len(images) if images.paths else list(hash_images(images))
        self._method = method
        self._runner = runner
        self._indices_by_key: dict[str, int] = {}
        self._cache = cache and self._open_cache(cache)
        self._keys = self.hashes
        if isinstance(images, ArrayImages) and images.paths:
            # These pixels were decoded earlier, at some other size, so their files do not determine them.
            pixels = copy.copy(images)
            pixels.paths = None
            self._keys = list(hash_images(pixels))

    def iter_chunks(self, indices: np.ndarray, progress: bool) -> Iterator[None]:
        """Embed the images at `indices`, yielding after each chunk. An interruption loses nothing from the cache."""
        is_slow = self._runner.device.type == "cpu" and self.images.form.size
        chunk_size = min(self.images.read_batch_size, _CPU_CHUNK_SIZE) if is_slow else self.images.read_batch_size
        bar = create_image_progress_bar(len(indices), progress)
        try:
            for start in range(0, len(indices), chunk_size):
                chunk = indices[start : start + chunk_size].tolist()
                self._embed_chunk(chunk)
                bar.update(len(chunk))
                yield
        finally:
            bar.close()
            if self._cache:
                self._cache.write_shard()

    def embed_all(self, progress: bool) -> None:
        """Embed every image. In a process group, each rank embeds one shard and receives the others."""
        rank = distributed.get_rank()
        indices = np.array_split(np.arange(len(self.images)), distributed.get_world_size())[rank]
        for _ in self.iter_chunks(indices, progress and rank == 0):
            pass
        if distributed.get_world_size() == 1:
            return
        embedded = np.flatnonzero(self.is_embedded).tolist()
        shard = embedded, self.features[embedded], [self.hashes[index] for index in embedded], self.errors
        for shard_indices, features, hashes, errors in distributed.gather_objects(shard):
            self.errors |= errors
            for index, content_hash in zip(shard_indices, hashes, strict=True):
                self.hashes[index] = content_hash
            self._set_features(shard_indices, features)

    def _embed_chunk(self, indices: list[int]) -> None:
        if paths := self.images.paths:
            for index, content_hash in zip(indices, hash_files(paths[index] for index in indices), strict=True):
                self.hashes[index] = content_hash
        missing = [index for index in indices if not self._reuse_features(index)]
        if not missing:
            return
        rows = self._runner.map_images(self._compute_features, self.images, np.array(missing), self.errors)
        readable = [index for index in missing if index not in self.errors]
        self._set_features(readable, rows)
        for index in readable:
            if self._cache and self._keys[index]:
                self._cache.add_features(self._keys[index], self.features[index])

    def _reuse_features(self, index: int) -> bool:
        """Take the features from an identical image or from the cache, and return whether that was possible."""
        key = self._keys[index]
        if key in self._indices_by_key:
            self._set_features([index], self.features[self._indices_by_key[key], None].clone())
        elif self._cache and (row := self._cache.pop_features(key)) is not None:
            self._set_features([index], row[None])
        return bool(self.is_embedded[index])

    def _set_features(self, indices: list[int], rows: Tensor) -> None:
        if not indices:
            return
        if not len(self.features):
            self.features = torch.empty(len(self.images), rows.shape[1], device="cpu", dtype=torch.float32)
        self.features[indices] = rows
        self.is_embedded[indices] = True
        self._indices_by_key.update((self._keys[index], index) for index in indices if self._keys[index])

    def _compute_features(self, inputs: Tensor) -> Tensor:
        return self._method.features(inputs).float().cpu()

    def _open_cache(self, directory: Path) -> FeatureCache:
        autocast_dtype = self._runner.autocast
        noise = torch.rand(1, *self.images.form.shape, generator=torch.Generator().manual_seed(0))
        with self._runner.use_eval_mode():
            reference = self._compute_features(noise.to(self._runner.device))
        name = f"features-{compute_encoder_checksum(self._method)}-{autocast_dtype or 'float32'}"
        return FeatureCache(directory / name, reference, 2e-2 if autocast_dtype else 1e-4)


def embed_files(method: MetricMethod, paths: list[Path], device: torch.device) -> Tensor:
    """Return the features (n, d) of a few files, in full precision and on the CPU."""
    images = as_images(paths, method.input_form())
    return InferenceRunner(method, device).map_images(method.features, images).cpu()
