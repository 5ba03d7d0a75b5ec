"""95% confidence intervals for binomial proportions, and for sums and differences of estimates."""

import math
from typing import NamedTuple

import numpy as np
import scipy

type Interval = tuple[float, float]

_TAIL_PROBABILITY = 0.025


class IntervalEstimate(NamedTuple):
    """A fraction with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def subtract_estimate(self, other: "IntervalEstimate") -> "IntervalEstimate":
        """Return `self - other` for independent estimates, by Newcombe's square-and-add method."""
        difference = self.value - other.value
        low = difference - math.hypot(self.value - self.low, other.high - other.value)
        high = difference + math.hypot(self.high - self.value, other.value - other.low)
        return IntervalEstimate(difference, low, high)

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "unknown"
        return f"{self.value:.1%} ({100 * self.low:.1f} to {100 * self.high:.1f})"


def compute_jeffreys_bounds(successes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds whose coverage is 95% on average. They are 0 and 1 where there is no trial."""
    return _compute_beta_bounds(successes, trials - successes, 0.5)


def compute_clopper_pearson_bounds(successes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds whose coverage is at least 95%, even for a handful of trials."""
    return _compute_beta_bounds(successes, trials - successes, 0)


def _compute_beta_bounds(successes: np.ndarray, failures: np.ndarray, offset: float) -> tuple[np.ndarray, np.ndarray]:
    low = scipy.special.betaincinv(successes + offset, failures + 1 - offset, _TAIL_PROBABILITY)
    high = scipy.special.betaincinv(successes + 1 - offset, failures + offset, 1 - _TAIL_PROBABILITY)
    return np.where(successes == 0, 0, low), np.where(failures == 0, 1, high)
