"""Active learning: selects the pool images whose labels are most informative."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.pool.linear_head import append_intercept, compute_margins, fit_head
from fewshot_unsup.pool.subsample import draw_subsample

_SUBSAMPLE_SIZE = 3000
# Conditioning the Gaussian process is cubic in the example count.
_MAX_CONDITIONING_EXAMPLES = 1000
_BATCH_SIZE = 1024
# The Gaussian process's observation noise. Its prior variance is 1.
_NOISE_VARIANCE = 0.4
# The rounding error of bfloat16 features, as a fraction of their std.
_ROUNDING_TOLERANCE = 0.02


def select_samples(
    pool: Tensor, count: int, examples: Tensor | None = None, labels: Tensor | None = None, *, seed: int = 0
) -> Tensor:
    """Return the indices of the `count` most informative rows of `pool`, the best first.

    Near-duplicates of an example or of a selected row are excluded, so a small pool may give fewer than `count`.

    Args:
        pool: (n, views, width), from a `PoolEmbedding`. It may contain the examples.
        count: The number of rows to select.
        examples: (m, views, width), from the same embedding: the images selected so far.
        labels: (m,) their classes, as any integers. A negative value marks a blank label.
        seed: The random seed.

    Raises:
        ValueError: If the shapes do not match, or a feature is not finite.
    """
    check_counts(count=count)
    check_counts(0, seed=seed)
    examples = pool[:0] if examples is None else examples
    labels = torch.full((len(examples),), -1) if labels is None else labels.cpu()
    size = max(_SUBSAMPLE_SIZE, 2 * count)
    with set_autocast(torch.device("cpu"), None):
        # Each round draws a different subsample, and enlarges it if too few rows remain after deduplication.
        rng = np.random.default_rng([seed, len(examples)])
        subsample = draw_subsample(pool, examples, labels, size, rng)
        while len(subsample.pool_indices) < count and size < len(pool):
            size *= 4
            subsample = draw_subsample(pool, examples, labels, size, rng)
        observed = subsample.features[: len(examples)]
        candidates = subsample.features[len(examples) :][: max(_SUBSAMPLE_SIZE, count)]
        weights = _compute_uncertainty_weights(candidates, observed[labels >= 0], labels[labels >= 0])
        selected = minimize_posterior_variance(candidates, observed, weights, count)
    return subsample.pool_indices[selected].to(pool.device)


def select_farthest_points(features: Tensor, selected: Tensor, count: int) -> list[int]:
    """Return up to `count` indices of `features` (n, d) by farthest-point sampling, starting from `selected` (m, d).

    Rows that equal a selected row up to rounding are excluded.
    """
    if count == 0:
        return []
    min_distance = _ROUNDING_TOLERANCE * float(features.std(0).norm())
    # Most rows of a nearly exhausted pool are already selected, and need no distances.
    selected_rows = {row.tobytes() for row in selected.numpy()}
    unselected = torch.tensor([row.tobytes() not in selected_rows for row in features.numpy()]).nonzero()[:, 0]
    mean = features.mean(0)  # Centering keeps the rounding error of `cdist` below `min_distance`.
    centered = selected - mean
    distances = torch.zeros(len(features))
    for batch in unselected.split(_BATCH_SIZE):
        distances[batch] = torch.cdist(features[batch] - mean, centered).amin(1)
    indices: list[int] = []
    while len(indices) < count and distances.max() > min_distance:
        indices.append(int(distances.argmax()))
        distances = torch.minimum(distances, (features - features[indices[-1]]).norm(dim=1))
    return indices


def minimize_posterior_variance(candidates: Tensor, examples: Tensor, weights: Tensor, count: int) -> Tensor:
    """Greedily select the `count` of `candidates` (u, d) that most reduce their variance, weighted by `weights` (u,).

    The variance is that of a Gaussian process conditioned on `examples` (m, d). It is independent of the label values.
    """
    count = min(count, len(candidates))
    examples = _select_conditioning_examples(candidates, examples)
    prior = _compute_kernel(examples, examples) + _NOISE_VARIANCE * torch.eye(len(examples))
    cross_kernel = _compute_kernel(examples, candidates)
    explained = torch.linalg.solve_triangular(torch.linalg.cholesky(prior), cross_kernel, upper=False)
    covariance = _compute_kernel(candidates, candidates).addmm_(explained.T, explained, alpha=-1)
    variance = covariance.diagonal().clone()
    squared_covariance = covariance.square() @ weights
    # Each selection is a rank-one downdate of `covariance`. Storing the factors avoids rewriting the matrix.
    factors = torch.zeros(count, len(candidates))
    selected = torch.zeros(count, dtype=torch.int64)
    for step in range(count):
        gains = squared_covariance / (variance + _NOISE_VARIANCE)
        gains[selected[:step]] = -torch.inf
        index = gains.argmax()
        selected[step] = index
        previous = factors[:step]
        factor = (covariance[index] - previous[:, index] @ previous) / (variance[index] + _NOISE_VARIANCE).sqrt()
        weighted = weights * factor
        overlap = covariance @ weighted - (previous @ weighted) @ previous
        squared_covariance += factor * (factor * (weighted @ factor) - 2 * overlap)
        variance -= factor.square()
        factors[step] = factor
    return selected


def _select_conditioning_examples(candidates: Tensor, examples: Tensor) -> Tensor:
    """Return the examples that are the nearest neighbor of the most candidates.

    A random subset would drop the only example of a region after a bulk confirmation of another region.
    """
    if len(examples) <= _MAX_CONDITIONING_EXAMPLES:
        return examples
    nearest = torch.cat([(batch @ examples.T).argmax(1) for batch in candidates.split(_BATCH_SIZE)])
    candidate_counts = nearest.bincount(minlength=len(examples))
    return examples[candidate_counts.argsort(descending=True, stable=True)[:_MAX_CONDITIONING_EXAMPLES]]


def _compute_uncertainty_weights(candidates: Tensor, examples: Tensor, labels: Tensor) -> Tensor:
    """Return weights (u,) from 1 for the smallest classification margin in `candidates` (u, d) to 0 for the largest."""
    classes, class_indices = labels.unique(return_inverse=True)
    if len(classes) < 2:
        return torch.ones(len(candidates))
    targets = F.one_hot(class_indices).float()
    features = append_intercept(torch.cat([examples, candidates]), targets)
    weights = fit_head(features, targets)
    ranks = compute_margins(features[len(examples) :] @ weights).argsort().argsort()
    # Many singleton classes imply undiscovered ones (Good-Turing), and then a large margin is unreliable.
    coverage = 1 - (targets.sum(0) == 1).sum() / len(targets)
    return (1 - ranks / len(ranks)) ** coverage


def _compute_kernel(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T).sub_(1).exp_()
