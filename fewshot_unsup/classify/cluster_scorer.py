"""The OOD scorer of a pool's classifier. It holds cluster means, and no features of any one image."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.classify.ood import OODScorer
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.nn import similarity


class ClusterScorer(OODScorer):
    """Scores an image by the larger of two terms, each scaled so that few valid images exceed 1.

    The distance term finds images unlike the pool's: it is the distance to the nearest cluster, extended by that
    cluster's distance to the nearest labeled example. The coverage term finds classes without a label: it is high in
    the parts of the pool's embedding that the labeled examples do not span.

    Args:
        start: The index of the first of the `width` features that distances use.
        centers: (k, width) the cluster means.
        label_gaps: (k,) the squared distance from each center to the nearest labeled example.
        distance_scale: Divides the distance term.
        coverage_weight: (1 + k, e) maps the embedding to a linear coverage term, then to each cluster's logit.
        cluster_coverage: (k,) the part of the coverage term that each cluster adds to its members.
        reference_scores: The sorted scores of the pool's valid images.
    """

    centers: Tensor
    label_gaps: Tensor
    coverage_weight: Tensor
    cluster_coverage: Tensor

    def __init__(
        self,
        start: int,
        centers: Tensor,
        label_gaps: Tensor,
        distance_scale: float,
        coverage_weight: Tensor,
        cluster_coverage: Tensor,
        reference_scores: Tensor,
    ) -> None:
        super().__init__()
        self.start = start
        self.register_buffer("centers", centers)
        self.register_buffer("label_gaps", label_gaps)
        self.distance_scale = distance_scale
        self.register_buffer("coverage_weight", coverage_weight)
        self.register_buffer("cluster_coverage", cluster_coverage)
        self.reference_scores = reference_scores

    def extend_head(self, adapted: Adapted) -> Adapted:
        return adapted | {
            "weight": torch.cat([adapted["weight"], self.coverage_weight[None]], dim=1),
            "bias": F.pad(adapted["bias"], (0, len(self.coverage_weight))),
        }

    def forward(self, features: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        columns = features[:, self.start : self.start + self.centers.shape[1]].float()
        squared_distances = self.label_gaps - similarity(columns, self.centers, "euclidean")
        distances = squared_distances.amin(1).clamp_min(0).sqrt() / self.distance_scale
        class_count = logits.shape[1] - len(self.coverage_weight)
        coverage = compute_coverage_term(logits[:, class_count:], self.cluster_coverage)
        return logits[:, :class_count], torch.maximum(distances, coverage)

    def to_dict(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "centers": self.centers,
            "label_gaps": self.label_gaps,
            "distance_scale": self.distance_scale,
            "coverage_weight": self.coverage_weight,
            "cluster_coverage": self.cluster_coverage,
            "reference_scores": self.reference_scores,
        }

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "ClusterScorer":
        return ClusterScorer(
            saved["start"],
            saved["centers"],
            saved["label_gaps"],
            saved["distance_scale"],
            saved["coverage_weight"],
            saved["cluster_coverage"],
            saved["reference_scores"],
        )


def compute_coverage_term(outputs: Tensor, cluster_coverage: Tensor) -> Tensor:
    """Return (n,) from the `outputs` (n, 1 + k) of `ClusterScorer.coverage_weight`."""
    return outputs[:, 0] + (outputs[:, 1:].softmax(1) * cluster_coverage).sum(1)
