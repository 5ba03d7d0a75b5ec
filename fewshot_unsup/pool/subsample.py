"""The subsample of a pool that active learning and self-training use, so that their cost is independent of its size."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup.nn.functional import l2_normalize
from fewshot_unsup.pool.duplicates import find_original_indices, mask_originals
from fewshot_unsup.pool.projection import fit_pca
from fewshot_unsup.pool.view_weights import fit_view_weights

_PCA_COMPONENTS = 256


class Subsample(NamedTuple):
    """m examples, then u pool rows that are near-duplicates neither of an example nor of each other, on the CPU.

    Attributes:
        features: (m + u, d), the weighted views after PCA.
        pool_indices: (u,) the index of each pool row in the pool.
        original_indices: (m,) the index of each example's first near-duplicate among the examples.
        view_weights: (views,), which sum to 1.
        projection: (views * width, d), which maps the flattened embedding to `features`.
    """

    features: Tensor
    pool_indices: Tensor
    original_indices: Tensor
    view_weights: Tensor
    projection: Tensor


def draw_subsample(
    pool: Tensor, examples: Tensor, labels: Tensor, size: int, rng: np.random.Generator, weigh_views: bool = True
) -> Subsample:
    """Draw up to `size` rows of `pool` (n, views, width), and project them with `examples` (m, views, width).

    The view weights are fitted to the non-negative `labels` (m,).
    """
    if pool.ndim != 3 or examples.shape[1:] != pool.shape[1:] or labels.shape != examples.shape[:1]:
        raise ValueError(
            f"Expected pool (n, views, width), examples (m, views, width) and labels (m,), got {tuple(pool.shape)}, "
            f"{tuple(examples.shape)} and {tuple(labels.shape)}. Use one PoolEmbedding for pool and examples."
        )
    pool_indices = torch.from_numpy(rng.permutation(len(pool))[:size])
    embedded = torch.cat([part.detach().to("cpu", torch.float32) for part in (examples, pool[pool_indices])])
    if not embedded.isfinite().all():
        raise ValueError("The features contain NaN or infinity. Check the encoder and its precision.")
    example_count, view_count, width = examples.shape

    original_indices = find_original_indices(l2_normalize(embedded.flatten(1)))
    is_kept = mask_originals(original_indices)
    shuffled = torch.from_numpy(rng.permutation(example_count))
    shuffled = shuffled[is_kept[shuffled] & (labels[shuffled] >= 0)]
    view_weights = torch.full((view_count,), 1 / view_count)
    if weigh_views:
        view_weights = fit_view_weights(embedded[shuffled], labels[shuffled])

    is_kept[:example_count] = True
    scale = view_weights.sqrt().repeat_interleave(width)
    weighted = embedded[is_kept].flatten(1) * scale
    components = fit_pca(weighted, _PCA_COMPONENTS)
    return Subsample(
        features=weighted @ components,
        pool_indices=pool_indices[is_kept[example_count:]],
        original_indices=original_indices[:example_count],
        view_weights=view_weights,
        projection=scale[:, None] * components,
    )
