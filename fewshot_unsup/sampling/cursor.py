"""The position of a stream, shared between a sampler and its `DataLoader` workers."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch.utils.data import get_worker_info

_MAX_WORKERS = 256


class Cursor:
    """Allocates batch indices so that each pass over a sampler continues where the last one ended.

    Workers are copies of the sampler, so they report through shared memory. Each writes only its own column, and passes
    alternate between two rows. All workers therefore read the same start index, without a lock.
    """

    def __init__(self) -> None:
        self._table = torch.zeros(3, _MAX_WORKERS, dtype=torch.int64).share_memory_()

    @property
    def position(self) -> int:
        """The index of the next batch."""
        return int(self._table[:2].max())

    @position.setter
    def position(self, position: int) -> None:
        self._table[:2] = position

    def start_pass(self, length: int | None) -> Iterator[int]:
        """Return this worker's shard of the next `length` batch indices."""
        worker = get_worker_info()
        worker_id, worker_count = (worker.id, worker.num_workers) if worker else (0, 1)
        if worker_count > _MAX_WORKERS:
            raise ValueError(f"num_workers must be at most {_MAX_WORKERS} for a sampler, but got {worker_count}.")
        *positions, pass_counts = self._table.numpy()
        pass_counts[worker_id] += 1
        if worker_id == 0:
            pass_counts[worker_count:] = pass_counts[0]
        row = pass_counts[worker_id] % 2
        start = positions[row][worker_id] = int(positions[1 - row].max())

        def iterate_indices() -> Iterator[int]:
            first = start + worker_id
            for index in count(first, worker_count) if length is None else range(first, start + length, worker_count):
                positions[row][worker_id] = index + 1
                yield index

        return iterate_indices()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._table = state["_table"].share_memory_()
