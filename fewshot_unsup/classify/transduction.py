"""Detects methods whose prediction for a query depends on the other queries."""

import torch
from torch import Tensor

from fewshot_unsup.methods import Method
from fewshot_unsup.methods.base import Adapted

_MAX_QUERIES = 8


def detect_transduction(method: Method, adapted: Adapted, queries: Tensor) -> bool:
    """Compare one query's logits among the other `queries` (Q, ...) and among its repeats. Call it in eval mode."""
    mixed_batch = method.as_input(queries[:_MAX_QUERIES])
    index = len(mixed_batch) // 2
    repeated_batch = mixed_batch[index].expand_as(mixed_batch).contiguous()
    logits = []
    for batch in (mixed_batch, repeated_batch):
        with torch.random.fork_rng(devices=[batch.device] if batch.is_cuda else []):  # The same dropout mask for both.
            logits.append(method.predict(adapted, batch[None])[0, index].float())
    mixed_logits, repeated_logits = logits
    magnitude = float(mixed_logits.nan_to_num(0, 0, 0).abs().max())
    return not torch.allclose(mixed_logits, repeated_logits, rtol=0, atol=1e-3 * magnitude, equal_nan=True)
