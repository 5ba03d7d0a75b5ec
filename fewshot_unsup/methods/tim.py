"""Transductive Information Maximization (Boudiaf et al. 2020), in its gradient descent form, TIM-GD."""

from functools import partial
from typing import final

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_counts, check_positive
from fewshot_unsup.methods.fitted_head import mask_empty_classes, minimize_loss
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.functional import class_means, l2_normalize, similarity

# The authors' settings. The marginal entropy has weight 1.
_LOGIT_SCALE = 15.0
_CROSS_ENTROPY_WEIGHT = 0.1
_CONDITIONAL_ENTROPY_WEIGHT = 0.1


@final
class TIM(MetricMethod):
    """Optimizes the prototypes to maximize the mutual information between the queries and their predicted labels.

    It assumes that the queries' classes are about equally frequent. It is meant for a trained backbone. In `loss`, the
    optimized prototypes are constants.

    Args:
        backbone: Maps a batch of inputs to (n, features), which are L2-normalized.
        steps: Adam steps for each task.
        lr: Their learning rate.
        transductive: If False, the prototypes stay at the class means, as in the classifiers of `MetaLearner.adapt`.
        balance_classes: As for `MetricMethod`. It applies only if `transductive` is False.

    Example:
        >>> fu.MetaLearner(fu.methods.TIM(learner.method.backbone)).evaluate(test_tasks, 100).transductive
        True
    """

    def __init__(
        self,
        backbone: nn.Module,
        *,
        steps: int = 100,
        lr: float = 1e-3,
        transductive: bool = True,
        balance_classes: bool | None = None,
    ) -> None:
        super().__init__(backbone, balance_classes=balance_classes)
        check_counts(steps=steps)
        check_positive(lr=lr)
        if transductive and balance_classes:
            raise ValueError("balance_classes=True needs transductive=False, since TIM balances its own predictions.")
        self.steps = steps
        self.lr = lr
        self.transductive = transductive

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        support, queries = l2_normalize(support), l2_normalize(queries)
        prototypes = class_means(support, labels, ways)
        if self.transductive:
            make_optimizer = partial(torch.optim.Adam, lr=self.lr)
            inputs = [support, labels.long(), queries]
            [prototypes] = minimize_loss(_compute_loss, [prototypes], inputs, make_optimizer, self.steps)
        return _compute_logits(queries, prototypes)


def _compute_logits(features: Tensor, prototypes: Tensor) -> Tensor:
    return _LOGIT_SCALE / 2 * similarity(features, prototypes, "euclidean")


def _compute_loss(prototypes: Tensor, support: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """Return the sum over tasks of the weighted support cross-entropy, minus the queries' mutual information."""
    support_logits = mask_empty_classes(_compute_logits(support, prototypes), labels)
    cross_entropy = F.cross_entropy(support_logits.mT, labels, reduction="none").mean(1)
    probabilities = mask_empty_classes(_compute_logits(queries, prototypes), labels).softmax(2)
    conditional_entropy = _compute_entropy(probabilities).mean(1)
    marginal_entropy = _compute_entropy(probabilities.mean(1))
    information = marginal_entropy - _CONDITIONAL_ENTROPY_WEIGHT * conditional_entropy
    return (_CROSS_ENTROPY_WEIGHT * cross_entropy - information).sum()


def _compute_entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + 1e-12).log()).sum(-1)
