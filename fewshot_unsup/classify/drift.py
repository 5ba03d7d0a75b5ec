"""Tests whether a batch of images differs from the pool in more than its class proportions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

from torch import Tensor, nn

from fewshot_unsup.nn.functional import l2_normalize

# The page and the command line test a batch of at least this size. With fewer images the test has little power.
MIN_DRIFT_BATCH_SIZE = 20
_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class DriftReport:
    """The result of `detect_drift`.

    Attributes:
        p_value: For the null hypothesis that `shift` is at most `tolerance`.
        shift: The size of the change, from about 0 to 1. It does not grow with the number of images.
        tolerance: The shift that a change in class proportions alone can cause.
        scores: (n,) how strongly each image shows the change.
        paths: The file of each image, if they came from files.
        indices: The index of each image among all that were predicted.
    """

    p_value: float
    shift: float
    tolerance: float
    scores: Tensor
    paths: tuple[Path, ...] | None
    indices: Sequence[int]

    @property
    def is_drifted(self) -> bool:
        """Whether `p_value` is below 0.05."""
        return self.p_value < _SIGNIFICANCE_LEVEL

    def list_top_images(self, count: int = 10) -> list[Path | int]:
        """Return the files or indices of the `count` images that show the change most strongly, the strongest first.

        Example:
            >>> len(classifier.detect_drift("unlabelled/").list_top_images(3))
            3
        """
        rows = self.scores.argsort(descending=True, stable=True)[:count].tolist()
        return [self.paths[row] if self.paths else self.indices[row] for row in rows]

    def __repr__(self) -> str:
        summary = (
            f"in {len(self.scores):,} images "
            f"(p = {self.p_value:.2g}; shift {self.shift:.3f}, tolerance {self.tolerance:.3f})"
        )
        if not self.is_drifted:
            return f"No drift {summary}"
        return f"Drift {summary}. Strongest in: {', '.join(map(str, self.list_top_images(5)))}"


class DriftDetector(nn.Module):
    """Maps features (n, d) to unit residuals (n, k): the part that the pool's principal components do not explain.

    Classes differ mostly along those components, so the residuals of valid images are nearly orthogonal to each other
    for any class proportions. A change in acquisition adds the same direction to all of them.

    Args:
        start: The index of the first of the `width` features that are used.
        center: (width,) the pool's mean.
        projection: (width, k), which standardizes and removes the principal components.
        tolerance: The largest mean pairwise cosine that is not drift.
        eigenvalues: (k,) of the covariance of the residuals of held-out pool images.
    """

    center: Tensor
    projection: Tensor

    def __init__(self, start: int, center: Tensor, projection: Tensor, tolerance: float, eigenvalues: Tensor) -> None:
        super().__init__()
        self.start = start
        self.register_buffer("center", center)
        self.register_buffer("projection", projection)
        self.tolerance = tolerance
        self.eigenvalues = eigenvalues

    def forward(self, features: Tensor) -> Tensor:
        columns = features[:, self.start : self.start + len(self.center)].float()
        return l2_normalize((columns - self.center) @ self.projection)

    def test_residuals(self, residuals: Tensor, paths: tuple[Path, ...] | None, indices: list[int]) -> DriftReport:
        """Compare the mean pairwise cosine of the rows at `indices` of `residuals` (n, k) with `tolerance`."""
        count = len(indices)
        if count < 2:
            raise ValueError(f"detect_drift needs at least 2 images, but got {count}. For one, use predict(reject=).")
        scores = compute_mean_cosines(residuals[indices])
        shift = float(scores.mean())
        # Hoeffding's variance of a U-statistic, for a mean at the tolerance along the direction of most variance.
        linear_term = 4 * self.tolerance * float(self.eigenvalues.max()) / count
        quadratic_term = 2 * float(self.eigenvalues.square().sum()) / (count * (count - 1))
        null_distribution = NormalDist(sigma=math.sqrt(max(linear_term + quadratic_term, 1e-12)))
        p_value = null_distribution.cdf(self.tolerance - shift)
        tested_paths = paths and tuple(paths[index] for index in indices)
        return DriftReport(p_value, shift, self.tolerance, scores, tested_paths, indices)

    def to_dict(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "center": self.center,
            "projection": self.projection,
            "tolerance": self.tolerance,
            "eigenvalues": self.eigenvalues,
        }

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "DriftDetector":
        return DriftDetector(*(saved[key] for key in ("start", "center", "projection", "tolerance", "eigenvalues")))


def compute_mean_cosines(residuals: Tensor) -> Tensor:
    """Return (..., n) the mean cosine of each unit row of `residuals` (..., n, k) with the other rows."""
    others = residuals.sum(-2, keepdim=True) - residuals
    return (residuals * others).sum(-1) / (residuals.shape[-2] - 1)
