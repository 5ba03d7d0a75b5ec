"""Embeds a sample of a pool with a student's encoder, until a row limit or a deadline."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.console import create_image_progress_bar
from fewshot_unsup.augment import Affine, Augmentation
from fewshot_unsup.images import Images
from fewshot_unsup.images.identity import hash_files
from fewshot_unsup.images.items import ItemImages
from fewshot_unsup.methods import LinearProbe
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.sampling.seeding import seed_global_generators

_CHUNK_SIZE = 128
_MIN_CHUNK_COUNT = 2
# It moves the patch grid, to which few patches are sensitive. Flips and rotations could change an image's class.
_AUGMENTATION = Augmentation(Affine(scale=0.1, shift=0.06), padding="reflection")


@dataclass(frozen=True)
class StudentExtractor:
    """A student's encoder, with a pool's images and their content hashes."""

    method: LinearProbe
    device: torch.device
    images: Images
    hashes: tuple[str, ...]

    def embed_images(self, indices: np.ndarray, rng: np.random.Generator | None = None) -> Tensor:
        """Return the features (n, d) on the CPU, of augmented copies if `rng` is given."""
        self._check_unchanged(indices)
        function = partial(self._compute_features, rng=rng)
        return InferenceRunner(self.method, self.device).map_images(function, self.images, indices).float().cpu()

    def embed_views(self, indices: np.ndarray, max_rows: int, deadline: float, progress: bool) -> list[Tensor]:
        """Return the features of the images at `indices`, then of rounds of augmented copies, up to `max_rows` in all.

        At the `time.monotonic` value `deadline`, the last tensor is cut short. The ranks share the work.
        """
        views: list[Tensor] = []
        with create_image_progress_bar(max_rows, progress and distributed.get_rank() == 0) as bar:
            for first_row in range(0, max_rows, len(indices)):
                view_indices = indices[: max_rows - first_row]
                batches: list[Tensor] = []
                step = _CHUNK_SIZE * distributed.get_world_size()
                for start in range(0, len(view_indices), step):
                    is_late = (first_row or len(batches) >= _MIN_CHUNK_COUNT) and time.monotonic() > deadline
                    if any(distributed.gather_objects(is_late)):
                        return [*views, torch.cat(batches)] if batches else views
                    rng = np.random.default_rng(first_row + start) if first_row else None
                    batches.append(self._embed_across_ranks(view_indices[start : start + step], rng))
                    bar.update(len(batches[-1]))
                views.append(torch.cat(batches))
        return views

    def _embed_across_ranks(self, indices: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        shard = np.array_split(indices, distributed.get_world_size())[distributed.get_rank()]
        features = self.embed_images(shard, rng) if len(shard) else torch.empty(0)
        return torch.cat(distributed.gather_objects(features))

    def _compute_features(self, images: Tensor, rng: np.random.Generator | None) -> Tensor:
        if rng is not None:
            with seed_global_generators(rng, torch.device("cpu")):
                images = _AUGMENTATION(images.cpu()).to(self.device)
        return self.method.features(images)

    def _check_unchanged(self, indices: np.ndarray) -> None:
        """The teacher's outputs come from the pool's stored features, so they hold only for the original files."""
        if not (isinstance(self.images, ItemImages) and self.images.paths):
            return
        paths = [self.images.paths[index] for index in indices]
        for index, path, content_hash in zip(indices, paths, hash_files(paths), strict=True):
            if not content_hash or self.hashes[index] not in (content_hash, ""):
                raise ValueError(
                    f"Distillation reads the pool's images, but {path} is missing or has changed. "
                    "Restore it, or learn the pool again with cache=."
                )
