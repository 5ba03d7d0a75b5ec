"""A cosine ProtoNet with the supervised contrastive loss of Khosla et al. 2020."""

from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_fractions, check_positive
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.backbones.wrappers import remove_test_time_extractors
from fewshot_unsup.nn.features import extract_features
from fewshot_unsup.nn.functional import class_means, similarity
from fewshot_unsup.task import Task


@final
class ContrastiveProtoNet(MetricMethod):
    """Classifies as a cosine `ProtoNet` does, and trains with a contrastive loss over all pairs of examples.

    Every example acts as both support and query, so a one-shot task gives four times as many comparisons.

    Args:
        backbone: Maps a batch of inputs to (n, features). Training skips `QuarterTurns` and `Regions` in it.
        temperature: Divides the cosines.
        smoothing: Label smoothing, which limits overfitting to self-supervised classes.
        balance_classes: As for `MetricMethod`.
    """

    replayable = True

    def __init__(
        self,
        backbone: nn.Module,
        temperature: float = 0.1,
        smoothing: float = 0.0,
        *,
        balance_classes: bool | None = True,
    ) -> None:
        super().__init__(backbone, balance_classes=balance_classes)
        check_positive(temperature=temperature)
        check_fractions(smoothing=smoothing)
        self.temperature = temperature
        self.smoothing = smoothing

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        return similarity(queries, class_means(support, labels, ways), "cosine") / self.temperature

    def training_features(self, inputs: Tensor) -> Tensor:
        return extract_features(remove_test_time_extractors(self.backbone), self.as_input(inputs))

    def loss(self, task: Task) -> Tensor:
        """Return the mean cross-entropy of the examples that have at least one positive (same-class) pair."""
        support_x, support_y, query_x, query_y = task
        support_x, support_y, query_x = self.prepare(support_x, support_y, query_x)
        inputs = torch.cat([support_x, query_x], dim=1)
        labels = torch.cat([support_y, query_y], dim=1)
        features = self.training_features(inputs.flatten(0, 1)).unflatten(0, labels.shape)
        with set_autocast(features.device, None):
            logits = similarity(features, features, "cosine") / self.temperature
        off_diagonal = ~torch.eye(labels.shape[1], dtype=torch.bool, device=labels.device)
        same_class = off_diagonal & (labels.unsqueeze(1) == labels.unsqueeze(2))
        positive_logits = _compute_masked_mean(same_class, logits)
        mean_logits = _compute_masked_mean(off_diagonal, logits)
        target_logits = (1 - self.smoothing) * positive_logits + self.smoothing * mean_logits
        losses = logits.masked_fill(~off_diagonal, -torch.inf).logsumexp(2) - target_logits
        return _compute_masked_mean(same_class.any(2), losses).mean()


def _compute_masked_mean(mask: Tensor, values: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, along the last axis, or 0 if it is all false."""
    return (values * mask).sum(-1) / mask.sum(-1).clamp_min(1)
