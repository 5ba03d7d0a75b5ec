"""Pairwise operations within every class of every task at once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# Pairs per chunk. On a CPU, a chunk fits in the cache.
_MAX_CPU_PAIRS = 2**19
_MAX_GPU_PAIRS = 2**26


def map_within_classes(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, labels: Tensor) -> Tensor:
    """Map the rows of `x` (..., n, d) to (..., n, k), at a cost proportional to the sum of squared class sizes.

    `function(rows, same_class)` maps G groups of rows (G, m, d) to (G, m, k). The mask `same_class` is (G, m, m) or
    (G, 1, m). A row that the mask excludes from its own class is padding, and its result is dropped.
    """
    labels = labels.reshape(-1, labels.shape[-1])
    has_few_pairs = labels.numel() * labels.shape[1] <= _MAX_GPU_PAIRS
    if torch.compiler.is_exporting() or (has_few_pairs and not x.is_cpu):
        # Masking all pairs is faster than synchronizing the GPU to read the class sizes.
        results = function(x.reshape(*labels.shape, -1), labels.unsqueeze(1) == labels.unsqueeze(2))
    else:
        results = _map_class_groups(function, x.flatten(0, -2), _build_class_index(labels))
    return results.view(*x.shape[:-1], -1)


class _ClassIndex(NamedTuple):
    """Class c has the rows `indices[starts[c] : starts[c] + sizes[c]]`, numbered across all tasks."""

    indices: Tensor
    starts: Tensor
    sizes: Tensor


def _map_class_groups(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, classes: _ClassIndex) -> Tensor:
    results = []
    result_indices = []
    # Classes are padded only to others within a factor of two, so one large class does not inflate the small ones.
    buckets = classes.sizes.float().log2().ceil()
    for bucket in buckets.unique():
        starts = classes.starts[buckets == bucket]
        sizes = classes.sizes[buckets == bucket]
        positions = torch.arange(int(sizes.max()), device=x.device)
        is_valid = positions < sizes.unsqueeze(1)
        indices = classes.indices[starts.unsqueeze(1) + positions * is_valid]
        chunk_size = max(1, _MAX_CPU_PAIRS // len(positions) ** 2) if x.is_cpu else len(indices)
        chunks = zip(x[indices].split(chunk_size), is_valid.unsqueeze(1).split(chunk_size), strict=True)
        results.append(torch.cat([function(*chunk) for chunk in chunks])[is_valid])
        result_indices.append(indices[is_valid])
    concatenated = torch.cat(results)
    return torch.zeros_like(concatenated).index_copy(0, torch.cat(result_indices), concatenated)


def _build_class_index(labels: Tensor) -> _ClassIndex:
    """Index the classes in labels (B, n). Equal labels in different tasks are different classes."""
    sorted_labels, order = labels.sort(stable=True)
    mask_originals = torch.ones_like(sorted_labels, dtype=torch.bool)
    mask_originals[:, 1:] = sorted_labels[:, 1:] != sorted_labels[:, :-1]
    starts = mask_originals.flatten().nonzero()[:, 0]
    indices = order + order.shape[1] * torch.arange(len(order), device=order.device).unsqueeze(1)
    return _ClassIndex(indices.flatten(), starts, starts.diff(append=starts.new_full((1,), labels.numel())))
