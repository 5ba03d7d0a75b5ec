"""Samplers whose tasks are examples from a pool, optionally augmented."""

import copy
import math
from abc import abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.pixels import is_in_unit_range
from fewshot_unsup._utils.transforms import Transform, convert_to_views, make_per_image_transform
from fewshot_unsup.images import ImageSource, InputForm, as_images
from fewshot_unsup.images.arrays import ArrayImages
from fewshot_unsup.sampling.base import Sampler
from fewshot_unsup.sampling.cuda_graph import AugmentationGraphCache
from fewshot_unsup.sampling.seeding import seed_global_generators
from fewshot_unsup.task import Task

# The maximum number of tensor elements per augmentation call.
_MAX_CHUNK_ELEMENTS = 2**24
# The maximum number of files or dataset items that are hashed to identify a checkpoint's run.
_MAX_HASHED_ITEMS = 2048


class PoolSampler(Sampler):
    """A sampler whose subclasses only `choose` example indices. Examples are ordered by class, equally many of each.

    The arguments are as for `TaskSampler`.

    Attributes:
        pool: The examples, as `Images`. `len(self.pool)` counts them.
    """

    def __init__(
        self,
        images: ImageSource,
        augmentation: Transform | None = None,
        augment_support: bool = False,
        batch_size: int = 8,
        seed: int = 0,
        length: int | None = None,
    ) -> None:
        super().__init__(batch_size, seed, length)
        self.pool = as_images(images)
        self.augmentation = None if augmentation is None else make_per_image_transform(augmentation)
        self.augment_support = augment_support
        self._graph_cache = AugmentationGraphCache()

    @abstractmethod
    def choose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the pool indices of the support (B, ways, shots) and of the queries (B, ways, queries)."""

    def sources(self, index: int) -> Task:
        """Return the batch at `index`, with each example's pool index instead of its pixels."""
        support, queries = self.choose(self._create_rng(index))
        return _build_task(torch.from_numpy(support), torch.from_numpy(queries))

    def make(self, rng: np.random.Generator) -> Task:
        support_indices, query_indices = self.choose(rng)
        if self.augmentation is None:
            return _build_task(self.pool.take(support_indices, self.device), self.pool.take(query_indices, self.device))
        with seed_global_generators(rng, self.device):
            if self.augment_support:
                views = self._make_views(np.concatenate([support_indices, query_indices], axis=2))
                support, queries = views.split([support_indices.shape[2], query_indices.shape[2]], dim=2)
            else:
                support = self.pool.take(support_indices, self.device)
                queries = self._make_views(query_indices)
        if support.shape[3:] != queries.shape[3:]:
            raise ValueError(
                f"The augmentation turns examples of shape {tuple(support.shape[3:])} into "
                f"{tuple(queries.shape[3:])}. Keep the shape, or pass augment_support=True."
            )
        return _build_task(support, queries)

    def apply_config(self, form: InputForm) -> Self:
        """Return a sampler that preprocesses its examples by this config, and shares this one's position."""
        sampler = copy.copy(self)
        sampler.pool = self.pool.apply_config(form)
        sampler.pool.check_sample()
        return sampler

    def has_rescaling(self) -> bool:
        """Return whether the augmentation maps black or white outside [0, 1], as normalization does."""
        black_and_white = torch.zeros(2, 8, *self.pool.form.shape, device=self.device)
        black_and_white[1] = 1
        with seed_global_generators(self._create_rng(0), self.device):
            views = self._augment_images(black_and_white.flatten(0, 1))
        return not is_in_unit_range(views.reshape(2, -1).mean(1))

    def settings(self) -> dict[str, object]:
        return super().settings() | {"images": self._compute_checksum(8)}

    def fingerprint(self) -> dict[str, object]:
        max_count = len(self.pool) if isinstance(self.pool, ArrayImages) else _MAX_HASHED_ITEMS
        return {"set of images": self._compute_checksum(max_count)} | super().fingerprint()

    def to(self, device: torch.device | str) -> Self:
        sampler = super().to(device)
        sampler.pool = self.pool.to(sampler.device)
        return sampler

    def _make_views(self, indices: np.ndarray) -> Tensor:
        """Augment the examples in chunks, so that peak memory depends on the size of the views, not of the images."""
        chunk_size = max(1, _MAX_CHUNK_ELEMENTS // math.prod(self.pool.form.shape))
        chunks = np.split(indices.ravel(), range(chunk_size, indices.size, chunk_size))
        views = [self._augment_images(self.pool.take(chunk, self.device)) for chunk in chunks]
        return (views[0] if len(views) == 1 else torch.cat(views)).unflatten(0, indices.shape)

    def _augment_images(self, images: Tensor) -> Tensor:
        if self.augmentation is None:
            return images
        return convert_to_views(self._graph_cache(self.augmentation, images), images)

    def _compute_checksum(self, max_count: int) -> str:
        with seed_global_generators(self._create_rng(0), torch.device("cpu")):  # A dataset may have random transforms.
            return self.pool.compute_checksum(max_count)


def draw_distinct(rng: np.random.Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    """Return (*sizes.shape, count): for each size, `count` distinct integers in [0, size), in random order.

    The cost does not depend on the sizes.
    """
    limits = sizes.reshape(-1)
    if len(limits) <= count:
        samples = np.stack([rng.choice(limit, count, replace=False) for limit in limits])
    else:  # Floyd's algorithm, for all rows at once.
        maxima = limits[:, None] - count + np.arange(count)
        samples = rng.integers(maxima + 1)
        for column in range(1, count):
            is_repeated = (samples[:, :column] == samples[:, column, None]).any(1)
            samples[is_repeated, column] = maxima[is_repeated, column]
        samples = rng.permuted(samples, axis=1)
    return samples.reshape(*sizes.shape, count)


def _build_task(support: Tensor, queries: Tensor) -> Task:
    """Return the batch for examples of shape (B, ways, examples per class, ...)."""
    tensors = []
    for examples in (support, queries):
        task_count, ways, class_size = examples.shape[:3]
        labels = torch.arange(ways * class_size, device=examples.device) // class_size
        tensors += [examples.flatten(1, 2).contiguous(), labels.repeat(task_count, 1)]
    return Task(*tensors)
