"""The splits, stress cases and baselines for evaluating a method on an unlabelled pool. All operate on features.

The baseline ("The script" in the tables) uses DINOv2's class token, random labels and scikit-learn's logistic
regression. The active learning baseline ("The expert") selects its labels with scikit-activeml's MaxHerding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from skactiveml.pool import MaxHerding
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

UNKNOWN = -1
"""The class of an out-of-distribution image. Its label is left blank."""

MAX_LABELS = 200


class Problem(NamedTuple):
    """The indices of the pool and of the test images, and the label budget."""

    pool: np.ndarray
    test: np.ndarray
    budget: int


def split_pool(classes: np.ndarray, seed: int, groups: np.ndarray | None = None) -> Problem:
    """A shuffled pool of 70% of the groups whose class is known, and the rest to test on. Groups default to rows."""
    rows = np.flatnonzero(classes != UNKNOWN)
    groups = rows if groups is None else groups[rows]
    shuffled_groups = np.random.default_rng([seed, 0]).permutation(np.unique(groups))
    is_pool = np.isin(groups, shuffled_groups[: round(0.7 * len(shuffled_groups))])
    order = np.random.default_rng([seed, 0]).permutation(len(rows))
    pool, test = rows[order][is_pool[order]], rows[order][~is_pool[order]]
    return Problem(pool, test, min(4 * len(np.unique(classes[rows])), MAX_LABELS, len(pool)))


def make_small_pool(problem: Problem, classes: np.ndarray, seed: int) -> Problem:
    """A pool of 100 images, at most half of them labelled."""
    return Problem(problem.pool[:100], problem.test, min(problem.budget, 50))


def make_imbalanced_pool(problem: Problem, classes: np.ndarray, seed: int) -> Problem:
    """Classes subsampled geometrically in random order, the last to 5%, in both the pool and the test images."""
    pool, test, budget = problem
    rng = np.random.default_rng([seed, 1])
    weights = rng.permutation(np.geomspace(1, 1 / 20, classes.max() + 1))
    is_kept = rng.random(len(classes)) < weights[classes]
    return Problem(pool[is_kept[pool]], test[is_kept[test]], budget)


def make_pool_with_outliers(problem: Problem, classes: np.ndarray, seed: int) -> Problem:
    """A fifth of the pool is out of distribution: rows whose class is `UNKNOWN`."""
    rng = np.random.default_rng([seed, 2])
    outliers = rng.choice(np.flatnonzero(classes == UNKNOWN), len(problem.pool) // 4, replace=False)
    return problem._replace(pool=rng.permutation(np.concatenate([problem.pool, outliers])))


def make_pool_with_duplicates(problem: Problem, classes: np.ndarray, seed: int) -> Problem:
    """A fifth of the pool is duplicates. The k-th original has weight 1 / k, which gives large clusters and pairs."""
    pool = problem.pool
    rng = np.random.default_rng([seed, 3])
    weights = 1 / np.arange(1, len(pool) + 1)
    duplicates = rng.choice(pool, len(pool) // 4, p=weights / weights.sum())
    return problem._replace(pool=rng.permutation(np.concatenate([pool, duplicates])))


CASES: dict[str, Callable[[Problem, np.ndarray, int], Problem]] = {
    "a pool of 100": make_small_pool,
    "20:1 imbalance": make_imbalanced_pool,
    "a fifth from another field": make_pool_with_outliers,
    "a fifth duplicates": make_pool_with_duplicates,
}
"""Each maps a split, the rows' classes and a seed to a harder `Problem`."""


def sample_random_indices(pool_classes: np.ndarray, budget: int, seed: int) -> np.ndarray:
    """Return `budget` pool indices, sampled uniformly from the in-distribution images."""
    return np.random.default_rng([seed, 4]).permutation(np.flatnonzero(pool_classes != UNKNOWN))[:budget]


def select_by_max_herding(
    pool: np.ndarray, budget: int, seed: int, gamma: float = 1.0, center: bool = False
) -> np.ndarray:
    """Return the pool indices that MaxHerding selects. It reads no label, so rounds would change nothing."""
    if center:
        pool = pool - pool.mean(0)
    herding = MaxHerding(metric_dict={"gamma": gamma}, random_state=seed)
    return herding.query(pool, np.full(len(pool), np.nan), batch_size=budget)


def predict_tuned_baseline(examples: np.ndarray, labels: np.ndarray, test: np.ndarray, c: float = 1000.0) -> np.ndarray:
    """Predict with features centered on `examples` and L2-normalized, and with the best fixed C."""
    center = examples.mean(0)
    return predict_default_baseline(_l2_normalize(examples - center), labels, _l2_normalize(test - center), c)


def predict_default_baseline(examples: np.ndarray, labels: np.ndarray, test: np.ndarray, c: float = 1.0) -> np.ndarray:
    """Predict with `LogisticRegression` on the raw features."""
    has_one_class = len(np.unique(labels)) == 1  # LogisticRegression raises an error for one class.
    model = DummyClassifier() if has_one_class else LogisticRegression(C=c, max_iter=1000)
    return model.fit(examples, labels).predict(test)


def _l2_normalize(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
