"""Baseline and Baseline++, from "A closer look at few-shot classification" (Chen, Liu, Kira, Wang and Huang 2019)."""

from functools import partial
from typing import Literal, final

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_choice, check_counts, check_positive
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.methods.fitted_head import FittedHeadMethod, mask_empty_classes, minimize_loss
from fewshot_unsup.nn.functional import class_means, l2_normalize, similarity

_COSINE_SCALE = 10.0


@final
class FineTune(FittedHeadMethod):
    """Trains a new head on the support's features by full-batch SGD with momentum. The backbone does not adapt.

    The result is deterministic: a linear head starts at zero, and a cosine head at the class means. It is meant for a
    trained backbone. In `loss`, the fitted head is a constant.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        head: "linear" (Baseline) or "cosine" (Baseline++).
        steps: Gradient steps on the support.
        lr: Their learning rate.
        balance_classes: Give every class the same total sample weight. None means only in `MetaLearner.adapt`.

    Example:
        >>> result = fu.MetaLearner(fu.methods.FineTune(learner.method.backbone, "cosine")).evaluate(test_tasks)
    """

    def __init__(
        self,
        backbone: nn.Module,
        head: Literal["linear", "cosine"] = "linear",
        *,
        steps: int = 100,
        lr: float = 0.01,
        balance_classes: bool | None = None,
    ) -> None:
        super().__init__(backbone, balance_classes=balance_classes)
        check_choice("head", head, ("linear", "cosine"))
        check_counts(steps=steps)
        check_positive(lr=lr)
        self.head = head
        self.steps = steps
        self.lr = lr

    def fit_head(self, support: Tensor, labels: Tensor, sample_weights: Tensor, ways: int) -> Adapted:
        means = l2_normalize(class_means(l2_normalize(support), labels, ways))
        weight = means if self.head == "cosine" else torch.zeros_like(means)
        bias = torch.zeros_like(means[..., 0])
        make_optimizer = partial(torch.optim.SGD, lr=self.lr, momentum=0.9, weight_decay=1e-3)
        inputs = [support, labels.long(), sample_weights]
        weight, bias = minimize_loss(self._compute_head_loss, [weight, bias], inputs, make_optimizer, self.steps)
        return {"weight": weight, "bias": bias}

    def apply_head(self, head: Adapted, features: Tensor) -> Tensor:
        if self.head == "cosine":
            return _COSINE_SCALE * similarity(features, head["weight"], "cosine")
        return features @ head["weight"].mT + head["bias"].unsqueeze(1)

    def _compute_head_loss(
        self, weight: Tensor, bias: Tensor, support: Tensor, labels: Tensor, sample_weights: Tensor
    ) -> Tensor:
        logits = mask_empty_classes(self.apply_head({"weight": weight, "bias": bias}, support), labels)
        losses = F.cross_entropy(logits.mT, labels, reduction="none")
        return (sample_weights * losses).mean(1).sum()
