"""Fits the coefficients of fewshot_unsup/pool/accuracy_prior.py. Rerun it after changing the features or head."""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from benchmarks.accuracy.pool_data import get_encoder, load_cached_features
from benchmarks.accuracy.pool_sets import GROUPED, TUNE, get_class_indices, list_files
from benchmarks.records import record_table
from fewshot_unsup.pool.accuracy_prior import compute_pool_statistics
from fewshot_unsup.pool.active_learning import select_samples
from fewshot_unsup.pool.calibration import cross_validate_head
from fewshot_unsup.pool.embedding import fit_embedding
from fewshot_unsup.pool.linear_head import append_intercept, fit_head
from fewshot_unsup.pool.subsample import draw_subsample

SETS = [*TUNE, *GROUPED]
# The size of each pool, and its maximum number of classes.
POOLS = [(400, 200), (400, 200), (400, 200), (1200, 200), (300, 2), (300, 3), (300, 5)]
# The class count, the dimension and the noise std of each Gaussian mixture.
MIXTURES = [
    (4, 32, 0.3),
    (8, 32, 0.5),
    (2, 24, 1),
    (4, 24, 1),
    (4, 24, 2),
    (10, 64, 2),
    (4, 24, 3),
    (3, 8, 0.5),
    (12, 32, 0.5),
    (16, 48, 1),
    (24, 64, 0.7),
]


def generate_pools():
    """Yield each pool's set name, embedded features and classes."""
    for name in SETS:
        features, targets = load_cached_features(name, "ours"), get_class_indices(list_files(name))
        for seed, (size, class_count) in enumerate(POOLS):
            rng = np.random.default_rng(seed)
            classes = rng.permutation(np.argsort(-np.bincount(targets))[: max(10, class_count)])[:class_count]
            indices = rng.permutation(np.flatnonzero(np.isin(targets, classes)))[:size]
            pool = torch.from_numpy(features[indices])
            yield name, fit_embedding(pool, get_encoder().views)(pool), torch.from_numpy(targets[indices])
    torch.manual_seed(0)
    for class_count, width, noise in MIXTURES:
        targets = torch.randint(class_count, (300,))
        pool = torch.randn(class_count, width)[targets] + noise * torch.randn(300, width)
        yield "Gaussian mixtures", fit_embedding(pool)(pool), targets


def generate_selections(pool, targets):
    """Yield the labeled indices: by active learning in rounds, at random, and one per class."""
    selected = torch.zeros(0, dtype=torch.int64)
    for count in (8, 8, 16, 32):
        selected = torch.cat([selected, select_samples(pool, count, pool[selected], targets[selected])])
        yield selected
    yield from (torch.arange(count) for count in (8, 32))
    yield torch.from_numpy(np.unique(targets.numpy(), return_index=True)[1])


def measure_head(pool, targets, selected):
    """Return the statistics of the head for the `selected` labels, and its accuracy on the unlabeled rows."""
    classes, labels = targets[selected].unique(return_inverse=True)
    rng = np.random.default_rng(0)
    subsample = draw_subsample(pool, pool[selected], labels, len(pool), rng)
    one_hot = F.one_hot(labels).float()
    features = append_intercept(subsample.features, one_hot)
    validation = cross_validate_head(fit_head, features, one_hot, subsample.original_indices, rng)
    scores = features[len(labels) :] @ fit_head(features, one_hot)
    accuracy = (classes[scores.argmax(1)] == targets[subsample.pool_indices]).float().mean()
    return compute_pool_statistics(subsample.features, scores, validation, labels).numpy(), float(accuracy)


def fit_regression(statistics, accuracies):
    outcomes = np.repeat([1, 0], len(accuracies))
    weights = np.concatenate([accuracies, 1 - accuracies])
    return LogisticRegression(alpha=1e-6, max_iter=1000).fit(np.tile(statistics, (2, 1)), outcomes, weights)


def main():
    trials = [
        (name, *measure_head(pool, targets, selected))
        for name, pool, targets in generate_pools()
        for selected in generate_selections(pool, targets)
        if len(targets[selected].unique()) > 1
    ]
    names, statistics, accuracies = map(np.array, zip(*trials, strict=True))
    rows = []
    for name in np.unique(names).tolist():
        is_test = names == name
        regression = fit_regression(statistics[~is_test], accuracies[~is_test])
        errors = 100 * (regression.predict_proba(statistics[is_test])[:, 1] - accuracies[is_test])
        rows.append([name, f"{np.abs(errors).mean():.1f}", f"{errors.mean():+.1f}"])
    record_table("pool_calibration", ["Set left out", "Mean absolute error, points", "Bias, points"], rows)
    regression = fit_regression(statistics, accuracies)
    print(f"coefficients: {regression.coef_[0].round(2)}, intercept: {regression.intercept_[0]:.2f}")


if __name__ == "__main__":
    main()
