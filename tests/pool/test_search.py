import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

import fewshot_unsup as fu
from fewshot_unsup.pool import search
from fewshot_unsup.pool.search import search_class


def make_rare_class_pool(views=2):
    """Return a pool of 600 rows, of which the first 12 differ in a direction with far less variance than others."""
    features = torch.randn(600, views, 16, generator=torch.Generator().manual_seed(0))
    features[..., :4] *= 6
    features[:12, :, -1] += 8
    return F.normalize(features, dim=2)


@pytest.mark.parametrize("views", [1, 2, 4])
def test_one_example_finds_more_of_a_rare_class_than_cosine_similarity(views):
    pool = make_rare_class_pool(views)
    found = search_class(pool, "rare", 11, pool[:1], ["rare"], [0])
    most_similar = (pool.flatten(1) @ pool[0].flatten()).topk(12).indices[1:]
    assert sum(index < 12 for index in found) > (most_similar < 12).sum()


def test_ranking_matches_weighted_ridge_regression():
    pool = make_rare_class_pool()
    indices = [0, 1, 20, 21]
    rows = (pool - pool.mean(0)).flatten(1).double().numpy()
    shrinkage = search._SHRINKAGE * search._MIN_COVARIANCE_ROWS / 600
    ridge = Ridge(search._POOL_WEIGHT * shrinkage * rows.var(0).mean(), fit_intercept=False)
    ridge.fit(
        np.concatenate([rows[indices], rows]),
        np.pad([1, 1], (0, 602)),
        sample_weight=[1] * 4 + [search._POOL_WEIGHT / 600] * 600,
    )
    expected = np.argsort(-ridge.predict(rows))[:20].tolist()
    assert search_class(pool, "rare", 20, pool[indices], ["rare", "rare", "other", None]) == expected


def test_excluded_rows_are_not_returned_even_if_too_few_remain():
    pool = make_rare_class_pool()
    assert sorted(search_class(pool, "rare", 10, pool[:1], ["rare"], range(597))) == [597, 598, 599]
    assert search_class(pool, "rare", 10, pool[:1], ["rare"], range(600)) == []


def test_class_name_as_text_matches_an_integer_label():
    pool = make_rare_class_pool()
    assert search_class(pool, "3", 5, pool[:2], [3, 4]) == search_class(pool, 3, 5, pool[:2], [3, 4])


def test_pool_of_identical_rows_returns_distinct_indices():
    pool = torch.zeros(5, 2, 4)
    assert sorted(search_class(pool, "rare", 9, pool[:1], ["rare"], [0])) == [1, 2, 3, 4]


@pytest.mark.parametrize(("labels", "message"), [(["oak", None], r"'None'.*\['oak'\]"), ([], "Label at least one")])
def test_class_without_an_example_raises_value_error(labels, message):
    pool = make_rare_class_pool()
    with pytest.raises(ValueError, match=message):
        search_class(pool, "None", 5, pool[: len(labels)], labels)


def test_find_images_never_returns_labeled_skipped_or_rejected_images():
    pool = fu.Pool.learn(make_rare_class_pool().flatten(1), progress=False)
    labels = {0: "rare", 1: "other", 2: "", 3: "none of these"}
    assert sorted(pool.find_images("rare", 600, labels=labels).indices) == list(range(4, 600))
    assert max(pool.find_images("rare", 3, labels={0: "rare"}).indices) < 12
