"""Tasks whose label is a Boolean function of a few hidden bits."""

from collections.abc import Callable
from typing import final

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.sampling.base import Sampler
from fewshot_unsup.sampling.pool_sampler import draw_distinct
from fewshot_unsup.task import Task

_MAX_ACTIVE = 16


def parity(patterns: Tensor) -> Tensor:
    """Return the XOR of each row: 1 if an odd number of its bits are set, else 0."""
    return patterns.sum(1) % 2


@final
class BooleanTaskSampler(Sampler):
    """Two-class tasks on strings of -1 and +1, of shape (B, repeats * 2**active, bits).

    Each task draws `active` bits that determine the label; the others are uniformly random. Every pattern of the
    active bits appears `repeats` times in the support, and as often in the queries.

    Args:
        bits: The length of a string.
        active: The number of bits that determine the label, up to 16.
        function: Maps all boolean patterns (2**active, active) to their labels, 0 or 1. None draws a new function,
            any but a constant one, for each task.
        repeats: Examples of each pattern.
        batch_size: Tasks in a batch.
        seed: Fixes the whole stream.
        length: Batches in one pass. None is endless.
    """

    arguments = ("bits", "active", "repeats")

    def __init__(
        self,
        bits: int,
        active: int,
        function: Callable[[Tensor], Tensor] | None = parity,
        *,
        repeats: int = 5,
        batch_size: int = 8,
        seed: int = 0,
        length: int | None = None,
    ) -> None:
        super().__init__(batch_size, seed, length)
        check_counts(bits=bits, active=active, repeats=repeats)
        if active > min(bits, _MAX_ACTIVE):
            raise ValueError(f"active must be at most bits ({bits}) and at most {_MAX_ACTIVE}, but got {active}.")
        self.bits = bits
        self.active = active
        self.repeats = repeats
        self._patterns = (np.arange(2**active)[:, None] >> np.arange(active)) % 2 == 1
        self._truth_table = None if function is None else np.asarray(function(torch.from_numpy(self._patterns)))
        table = self._truth_table
        if table is not None and (table.shape != (2**active,) or set(table.tolist()) != {0, 1}):
            raise ValueError(f"function must label the {2**active} patterns with both 0 and 1, but returned {table}.")

    def active_bits(self, index: int) -> Tensor:
        """Return (B, active) indices of the bits that determine the labels of the batch at `index`."""
        return torch.from_numpy(self._draw_active_bits(self._create_rng(index)))

    def make(self, rng: np.random.Generator) -> Task:
        active_bits = self._draw_active_bits(rng)
        tables = self._draw_truth_tables(rng)
        patterns = np.tile(self._patterns, (self.repeats, 1))
        labels = torch.tensor(np.tile(tables, self.repeats)).long()

        def draw_strings() -> Tensor:
            bits = rng.integers(2, size=(*labels.shape, self.bits))
            np.put_along_axis(bits, active_bits[:, None], patterns, axis=2)
            return torch.from_numpy(2 * bits - 1).float()

        return Task(draw_strings(), labels, draw_strings(), labels.clone()).to(self.device)

    def _draw_active_bits(self, rng: np.random.Generator) -> np.ndarray:
        return draw_distinct(rng, np.full(self.batch_size, self.bits), self.active)

    def _draw_truth_tables(self, rng: np.random.Generator) -> np.ndarray:
        if self._truth_table is not None:
            return np.tile(self._truth_table, (self.batch_size, 1))
        tables = np.zeros((self.batch_size, len(self._patterns)), dtype=np.int64)
        is_constant = np.ones(self.batch_size, dtype=bool)
        while is_constant.any():
            tables[is_constant] = rng.integers(2, size=tables[is_constant].shape)
            is_constant = np.ptp(tables, axis=1) == 0
        return tables
