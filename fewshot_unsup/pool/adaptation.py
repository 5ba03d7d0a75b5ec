"""Fits a calibrated linear classifier to a few labels and the embedded pool."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_counts, check_fractions
from fewshot_unsup.classify.cross_validation import CrossValidation
from fewshot_unsup.pool.calibration import DEFAULT_LOGIT_SCALE, cross_validate_head, fit_logit_scale
from fewshot_unsup.pool.linear_head import append_intercept, fit_head
from fewshot_unsup.pool.subsample import draw_subsample

_SUBSAMPLE_SIZE = 4000


class LinearHead(nn.Module):
    """Maps embedded features (n, ...) to logits (n, classes)."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, embedded: Tensor) -> Tensor:
        with set_autocast(embedded.device, None):
            return F.linear(embedded.flatten(1).to(self.weight.dtype), self.weight, self.bias)


class Adaptation(NamedTuple):
    """The result of `fit_pool_head`.

    Attributes:
        head: The classifier, with calibrated logits. Its size is independent of the pool's.
        validation: The examples' held-out logits, on the CPU, or None without cross-validation. The fold heads share
            only the view weights, the intercept column and the logit scale with `head`.
    """

    head: LinearHead
    validation: CrossValidation | None


def fit_pool_head(
    pool: Tensor,
    examples: Tensor,
    labels: Tensor,
    *,
    weigh_views: bool = True,
    self_training_weight: float | None = None,
    cross_validate: bool = True,
    seed: int = 0,
) -> Adaptation:
    """Fit a semi-supervised classifier to labeled examples and a pool. Classes may have any sizes.

    Args:
        pool: (n, views, width), from a `PoolEmbedding`. It may contain the examples, and may be empty.
        examples: (m, views, width), from the same embedding.
        labels: (m,) consecutive class indices from 0.
        weigh_views: Whether to fit the view weights to the labels. Otherwise they are uniform.
        self_training_weight: The weight of the self-trained head, in [0, 1]. The default falls with the class count
            and the imbalance.
        cross_validate: Whether to cross-validate, which takes most of the time. Otherwise the logit scale is fixed.
        seed: The random seed.

    Raises:
        ValueError: If the shapes do not match, a feature is not finite, or a class has no example.
    """
    check_counts(0, seed=seed)
    check_fractions(self_training_weight=self_training_weight or 0)
    labels = labels.cpu()
    _check_labels(labels)
    rng = np.random.default_rng(seed)
    with set_autocast(torch.device("cpu"), None):
        subsample = draw_subsample(pool, examples, labels, _SUBSAMPLE_SIZE, rng, weigh_views)
        targets = F.one_hot(labels.long()).float()
        features = append_intercept(subsample.features, targets)
        fit_weights = partial(fit_head, self_training_weight=self_training_weight)
        weights = fit_weights(features, targets)
        validation, logit_scale = None, DEFAULT_LOGIT_SCALE
        if cross_validate:
            validation = cross_validate_head(fit_weights, features, targets, subsample.original_indices, rng)
            scores = features[len(labels) :] @ weights
            logit_scale = fit_logit_scale(subsample.features, scores, validation, labels)
            validation = validation._replace(logits=logit_scale * validation.logits)
        weights = logit_scale * weights
        head = LinearHead((subsample.projection @ weights[:-1]).T.contiguous(), features[0, -1] * weights[-1])
    return Adaptation(head.to(examples.device), validation)


def _check_labels(labels: Tensor) -> None:
    values = labels.unique().tolist()
    if not values or labels.is_floating_point() or values != list(range(len(values))):
        raise ValueError(f"labels must be integers from 0, with at least one example of each, but got {values}.")
