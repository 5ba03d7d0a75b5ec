"""Temperature scaling."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.classify.cross_validation import CrossValidation


def fit_temperature(validation: CrossValidation, targets: Tensor) -> float:
    """Return the temperature that minimizes the held-out cross-entropy, or 1 if no example is validated.

    Platt's label smoothing keeps the probabilities below 1 when a few examples are all correct.
    """
    logits, targets = validation.logits[validation.is_validated], targets[validation.is_validated]
    if len(targets) == 0:
        return 1.0
    candidates = (float(logits.std(1).mean()) or 1.0) * torch.logspace(-2, 2, 161, dtype=logits.dtype)

    @cache
    def compute_loss(index: int) -> float:
        return float(F.cross_entropy(logits / candidates[index], targets, label_smoothing=1 / (len(targets) + 2)))

    # The loss is unimodal, so bisection finds its minimum.
    low, high = 0, len(candidates) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if compute_loss(middle) <= compute_loss(middle + 1) else (middle + 1, high)
    return float(candidates[low])
