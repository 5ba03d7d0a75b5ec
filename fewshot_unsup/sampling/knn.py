"""Mutual k-nearest-neighbor search over the rows of a feature matrix."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Elements per chunk: small enough for a CPU cache, or large enough to saturate a GPU.
_CPU_CHUNK_ELEMENTS, _GPU_CHUNK_ELEMENTS = 2**21, 2**27
# The all-pairs search runs once, and keeps this many candidates per requested neighbor for reranking.
_CANDIDATES_PER_NEIGHBOR = 4
# The cost is quadratic in the neighbor count, so one search is limited to this many.
MAX_NEIGHBORS_PER_SEARCH = 32


def sample_mutual_neighbors(
    features: Tensor, count: int, smoothing: int, column_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (n, column_count) samples of each row's `count` mutual neighbors, at a cost independent of `count`.

    For a large `count`, the rows are split into random shards that are searched separately. The nearest 32 in a random
    tenth of the rows are a sample of the nearest 320 in all rows.
    """
    shard_count = math.ceil(count / MAX_NEIGHBORS_PER_SEARCH)
    neighbors = np.empty((len(features), column_count), dtype=np.int64)
    for shard in np.array_split(rng.permutation(len(features)), shard_count):
        count_in_shard = min(count // shard_count, len(shard) - 1)
        nearest = find_mutual_neighbors(features[torch.from_numpy(shard)], count_in_shard, smoothing).cpu().numpy()
        neighbors[shard] = shard[nearest[:, np.arange(column_count) % nearest.shape[1]]]
    return neighbors


def find_mutual_neighbors(features: Tensor, count: int, smoothing: int) -> Tensor:
    """Return (n, count) indices of each row's mutual `count`-nearest neighbors by cosine similarity.

    Neighbors are repeated to fill a row, and a row with none gets its own index. Each round of `smoothing` first adds
    a row's closest mutual neighbors to it, which reduces per-example noise.
    """
    features = F.normalize(features.detach(), dim=1)
    candidates = _find_nearest(features, min(_CANDIDATES_PER_NEIGHBOR * count, len(features) - 1))
    for _ in range(smoothing):
        closest = candidates[:, : max(1, 2 * count // 5)]
        sums = F.embedding_bag(closest, features, per_sample_weights=_is_mutual(closest).to(features), mode="sum")
        features = F.normalize(features + sums, dim=1)
        candidates = _rerank_candidates(features, candidates)
    nearest = candidates[:, :count]
    is_mutual = _is_mutual(nearest)
    mutual_counts = is_mutual.sum(1, keepdim=True)
    mutual_first = nearest.gather(1, is_mutual.argsort(dim=1, descending=True, stable=True))
    repeated = mutual_first.gather(1, torch.arange(count, device=nearest.device) % mutual_counts.clamp_min(1))
    return torch.where(mutual_counts > 0, repeated, _make_row_indices(repeated))


def _find_nearest(features: Tensor, count: int) -> Tensor:
    # Preallocated here and below, since keeping a small result from each chunk would fragment the heap.
    nearest = features.new_empty(len(features), count, dtype=torch.int64)
    chunk_size = _get_chunk_size(features, len(features))
    for start in range(0, len(features), chunk_size):
        scores = features[start : start + chunk_size] @ features.T
        scores.diagonal(start).fill_(-torch.inf)
        nearest[start : start + chunk_size] = scores.topk(count).indices
    return nearest


def _rerank_candidates(features: Tensor, candidates: Tensor) -> Tensor:
    chunk_size = _get_chunk_size(features, candidates.shape[1] * features.shape[1])
    scores = features.new_empty(candidates.shape)
    for start in range(0, len(features), chunk_size):
        chunk = slice(start, start + chunk_size)
        scores[chunk] = (features[chunk].unsqueeze(1) @ F.embedding(candidates[chunk], features).mT)[:, 0]
    return candidates.gather(1, scores.argsort(dim=1, descending=True))


def _is_mutual(nearest: Tensor) -> Tensor:
    row_indices = _make_row_indices(nearest)
    return torch.stack([(nearest[column] == row_indices).any(1) for column in nearest.T], dim=1)


def _make_row_indices(table: Tensor) -> Tensor:
    return torch.arange(len(table), device=table.device).unsqueeze(1)


def _get_chunk_size(features: Tensor, elements_per_row: int) -> int:
    return max(16, (_CPU_CHUNK_ELEMENTS if features.is_cpu else _GPU_CHUNK_ELEMENTS) // elements_per_row)
