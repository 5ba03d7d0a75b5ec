import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fewshot_unsup.statistics import IntervalEstimate
from fewshot_unsup.statistics.intervals import compute_clopper_pearson_bounds, compute_jeffreys_bounds


@given(st.integers(0, 40), st.integers(1, 40))
def test_clopper_pearson_bounds_match_scipy_binomtest(successes, failures):
    expected = stats.binomtest(successes, successes + failures).proportion_ci(method="exact")
    bounds = compute_clopper_pearson_bounds(np.array(successes), np.array(successes + failures))
    np.testing.assert_allclose(bounds, expected, atol=1e-8)


def test_jeffreys_bounds_are_posterior_quantiles_and_reach_the_boundaries():
    low, high = compute_jeffreys_bounds(np.array([7, 0, 5, 0]), np.array([20, 5, 5, 0]))
    assert (low[0], high[0]) == pytest.approx(stats.beta(7.5, 13.5).interval(0.95))
    assert (low[1], high[2], low[3], high[3]) == (0, 1, 0, 1)


def test_difference_of_normal_estimates_matches_the_normal_interval():
    first = IntervalEstimate(0.5, *stats.norm(0.5, 0.03).interval(0.95))
    second = IntervalEstimate(0.2, *stats.norm(0.2, 0.04).interval(0.95))
    assert first.subtract_estimate(second) == pytest.approx((0.3, *stats.norm(0.3, 0.05).interval(0.95)))
