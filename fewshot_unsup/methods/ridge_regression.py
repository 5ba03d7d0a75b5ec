"""R2D2, from "Meta-learning with differentiable closed-form solvers" (Bertinetto, Henriques, Torr and Vedaldi 2019)."""

import math
from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_positive
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.methods.fitted_head import FittedHeadMethod
from fewshot_unsup.nn.functional import get_class_masks


@final
class RidgeRegression(FittedHeadMethod):
    """Fits a ridge regression from the support's features to its one-hot labels, in closed form.

    Training differentiates through the solution, and also learns the regularization and a logit scale.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        regularization: The initial weight of the L2 penalty.
        balance_classes: Give every class the same total sample weight. None means only in `MetaLearner.adapt`.

    Example:
        >>> fu.methods.RidgeRegression(fu.Conv4(channels=1)).loss(tasks.draw(0)).backward()
    """

    def __init__(
        self, backbone: nn.Module, regularization: float = 1.0, *, balance_classes: bool | None = None
    ) -> None:
        super().__init__(backbone, balance_classes=balance_classes)
        check_positive(regularization=regularization)
        self.regularization = regularization
        self.log_regularization = nn.Parameter(torch.tensor(math.log(regularization)))
        self.log_scale = nn.Parameter(torch.zeros(()))

    def fit_head(self, support: Tensor, labels: Tensor, sample_weights: Tensor, ways: int) -> Adapted:
        row_scales = sample_weights.sqrt().unsqueeze(2)
        x = row_scales * support
        y = row_scales * get_class_masks(labels, ways).mT
        # By the Woodbury identity, either Gram matrix gives the same solution, so the smaller one is used.
        is_dual = x.shape[1] < x.shape[2]
        gram = x @ x.mT if is_dual else x.mT @ x
        gram = gram + self.log_regularization.exp() * torch.eye(gram.shape[1], device=x.device, dtype=x.dtype)
        weight = x.mT @ torch.linalg.solve(gram, y) if is_dual else torch.linalg.solve(gram, x.mT @ y)
        return {"weight": self.log_scale.exp() * weight.mT}

    def apply_head(self, head: Adapted, features: Tensor) -> Tensor:
        return features @ head["weight"].mT
