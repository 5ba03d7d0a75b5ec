"""Out-of-distribution (OOD) scores, and the thresholds that `reject=` applies to them."""

import math
from abc import ABC, abstractmethod
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor, nn

from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.nn import similarity

MAX_REFERENCES = 4096
# With fewer reference scores, an empirical quantile is too noisy, so a log-normal distribution is fitted.
_MIN_EMPIRICAL_COUNT = 200
_MIN_REFERENCE_COUNT = 4
# A reference at under this fraction of the next one's distance is the query itself.
_SELF_MATCH_RATIO = 0.1


class OODScorer(nn.Module, ABC):
    """Maps features (n, d) and the head's outputs (n, ...) to class logits (n, classes) and OOD scores (n,).

    Attributes:
        reference_scores: The held-out scores of in-distribution images, which determine the thresholds.
    """

    reference_scores: Tensor

    def extend_head(self, adapted: Adapted) -> Adapted:
        """Return `adapted` with any further outputs that the scorer needs, so that images are projected only once."""
        return adapted

    def compute_threshold(self, rejection_rate: float) -> float:
        """Return the score that this fraction of in-distribution images exceeds."""
        count = len(self.reference_scores)
        if not self.can_reject:
            raise ValueError(
                f"reject= needs at least {_MIN_REFERENCE_COUNT} different examples, but this classifier has {count}. "
                "Adapt again with more."
            )
        if count >= _MIN_EMPIRICAL_COUNT:
            return float(self.reference_scores.quantile(1 - rejection_rate))
        log_scores = self.reference_scores.clamp_min(1e-12).log()
        predictive_std = float(log_scores.std()) * math.sqrt(1 + 1 / count)
        return math.exp(float(log_scores.mean()) + NormalDist().inv_cdf(1 - rejection_rate) * predictive_std)

    @property
    def can_reject(self) -> bool:
        return len(self.reference_scores) >= _MIN_REFERENCE_COUNT

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the state to store in a file."""


class NeighborScorer(OODScorer):
    """Scores an image by the mean distance to the k nearest references.

    Args:
        references: (m, width) features of in-distribution images, without near-duplicates.
        start: The index of the first of the `width` features that are compared.
        reference_scores: (m,) the references' leave-one-out scores.
    """

    references: Tensor

    def __init__(self, references: Tensor, start: int = 0, reference_scores: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("references", references.float())
        self.start = start
        self.neighbor_count = max(1, min(3, len(references) // 100))
        if reference_scores is None:
            reference_scores = self._compute_scores(self.references).cpu()
        self.reference_scores = reference_scores

    def forward(self, features: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        return logits, self._compute_scores(features[:, self.start : self.start + self.references.shape[1]].float())

    def to_dict(self) -> dict[str, Any]:
        return {"references": self.references, "start": self.start, "usual": self.reference_scores}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "NeighborScorer":
        return NeighborScorer(saved["references"], saved["start"], saved["usual"])

    def _compute_scores(self, queries: Tensor) -> Tensor:
        if len(self.references) <= self.neighbor_count:
            return queries.new_zeros(queries.shape[0])
        squared_distances = -similarity(queries, self.references, "euclidean")
        nearest = squared_distances.topk(self.neighbor_count + 1, largest=False).values.clamp_min(0).sqrt()
        is_self_match = nearest[:, :1] <= _SELF_MATCH_RATIO * nearest[:, 1:2]
        return torch.where(is_self_match, nearest[:, 1:], nearest[:, :-1]).mean(1)
