"""The base class and the optimization loop of methods that fit a head to each task's features."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.functional import compute_balanced_weights, count_class_sizes


class FittedHeadMethod(MetricMethod):
    """Fits a head once, in `adapt`. With `balance_classes`, every class has the same total weight in the fit."""

    @abstractmethod
    def fit_head(self, support: Tensor, labels: Tensor, sample_weights: Tensor, ways: int) -> Adapted:
        """Return the head for features (B, S, d), labels (B, S) and `sample_weights` (B, S) whose mean is 1."""

    @abstractmethod
    def apply_head(self, head: Adapted, features: Tensor) -> Tensor:
        """Map features (B, n, d) to logits (B, n, ways)."""

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        return self.apply_head(self.adapt_features(support, labels, ways), queries)

    def adapt_features(self, support: Tensor, support_y: Tensor, ways: int) -> Adapted:
        sample_weights = support.new_ones(support_y.shape)
        if self.balance_classes:
            sample_weights = support.shape[1] * compute_balanced_weights(support_y, support.dtype)
        with set_autocast(support.device, None):
            head = self.fit_head(support, support_y, sample_weights, ways)
        return head | {"empty": count_class_sizes(support_y, ways) == 0}

    def _compare_adapted(self, adapted: Adapted, queries: Tensor) -> Tensor:
        return self.apply_head(adapted, queries)


def minimize_loss(
    compute_loss: Callable[..., Tensor],
    weights: Sequence[Tensor],
    inputs: Sequence[Tensor],
    make_optimizer: Callable[[list[Tensor]], torch.optim.Optimizer],
    steps: int,
) -> list[Tensor]:
    """Return `weights` after `steps` updates on `compute_loss(*weights, *inputs)`, detached, in any grad mode."""
    with torch.inference_mode(False), torch.enable_grad():
        # Clones, since tensors made in inference mode cannot take part in a gradient.
        parameters = [weight.detach().clone().requires_grad_() for weight in weights]
        constants = [tensor.detach().clone() for tensor in inputs]
        optimizer = make_optimizer(parameters)
        for _ in range(steps):
            optimizer.zero_grad()
            compute_loss(*parameters, *constants).backward()
            optimizer.step()
    return [parameter.detach() for parameter in parameters]


def mask_empty_classes(logits: Tensor, labels: Tensor) -> Tensor:
    """Give probability 0 to the classes of `logits` (B, n, ways) that are not in `labels` (B, S), with finite logs."""
    is_empty = count_class_sizes(labels, logits.shape[2]) == 0
    return logits.masked_fill(is_empty.unsqueeze(1), -1e9)
