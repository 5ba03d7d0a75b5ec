"""Predicts a head's accuracy on its pool, where the labels are too few for cross-validation to measure it.

Cross-validation cannot detect classes that have no label. They do leave unlabeled rows far from every example, and
make the predicted classes heterogeneous.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.classify.cross_validation import CrossValidation
from fewshot_unsup.nn.functional import l2_normalize

# A fixed sample size makes the statistics comparable between pools of different sizes.
_SAMPLE_SIZE = 400
_NEIGHBOR_COUNT = 10
_MIN_NEIGHBOR_SIMILARITY = 0.1
# Shrinks the held-out accuracy toward 0.5, as this many further examples would.
_PSEUDO_COUNT = 30
# A logistic regression on the statistics, from benchmarks/accuracy/pool_calibration.py.
_COEFFICIENTS = (5.84, 2.61, -1.68, 1.48)
_INTERCEPT = 0.24

MIN_UNLABELED_ROWS = 3 * _NEIGHBOR_COUNT


def predict_accuracy(statistics: Tensor) -> Tensor:
    """Return the expected accuracy, given the result of `compute_pool_statistics`."""
    return (statistics @ torch.tensor(_COEFFICIENTS) + _INTERCEPT).sigmoid()


def compute_pool_statistics(features: Tensor, scores: Tensor, validation: CrossValidation, labels: Tensor) -> Tensor:
    """Return the explained variance, the coverage, the log class count and the shrunk held-out accuracy.

    Args:
        features: (m + u, d), the examples and then at least `MIN_UNLABELED_ROWS` shuffled unlabeled rows.
        scores: (u, classes), the head's scores for the unlabeled rows.
        validation: The examples' held-out scores. A singleton class counts as an error (Good-Turing).
        labels: (m,) class indices.
    """
    examples = l2_normalize(features[: len(labels)])
    sample = l2_normalize(features[len(labels) :][:_SAMPLE_SIZE])
    assignments = F.one_hot(scores[:_SAMPLE_SIZE].argmax(1)).float()
    class_means = assignments.T @ sample / assignments.sum(0).clamp_min(1)[:, None]
    explained_variance = (assignments @ class_means).square().sum(1).mean()

    neighbor_similarity = (sample @ sample.T).topk(_NEIGHBOR_COUNT + 1).values[:, 1:].mean()
    example_similarity = (sample @ examples.T).amax(1).mean()
    coverage = example_similarity / neighbor_similarity.clamp_min(_MIN_NEIGHBOR_SIMILARITY)

    correct_count = (validation.is_validated & (validation.logits.argmax(1) == labels)).sum()
    held_out_accuracy = (2 * correct_count - len(labels)) / (len(labels) + _PSEUDO_COUNT)
    return torch.tensor([explained_variance, coverage, math.log(scores.shape[1]), held_out_accuracy])
