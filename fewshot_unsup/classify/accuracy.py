"""An accuracy with its confidence interval."""

import math
from typing import NamedTuple


class Accuracy(NamedTuple):
    """`right` correct predictions out of `total`."""

    right: int
    total: int

    @property
    def accuracy(self) -> float:
        """The fraction of correct predictions."""
        return self.right / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval, which stays wide when a few predictions are all correct."""
        correction = 1.96**2 / self.total
        center = (self.accuracy + correction / 2) / (1 + correction)
        half_width = math.sqrt(correction * self.accuracy * (1 - self.accuracy) + correction**2 / 4) / (1 + correction)
        return max(0, center - half_width), min(1, center + half_width)

    def __repr__(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.0%} (95% interval {low:.0%} to {high:.0%}; {self.right} of {self.total} correct)"
