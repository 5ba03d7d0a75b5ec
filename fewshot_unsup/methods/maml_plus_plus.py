"""MAML++, from "How to train your MAML" (Antoniou, Edwards and Storkey 2019)."""

from typing import Any, final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_fractions
from fewshot_unsup.methods.gradient_based import GradientBasedMethod
from fewshot_unsup.nn.layers.batch_norm import Moments, Statistics, get_batch_norms
from fewshot_unsup.nn.stateless.functional_call import Weights

_MOMENTUM = 0.1
# The multi-step loss is annealed in stages, which correspond to the authors' first ten epochs.
_ANNEALING_STAGES = 10


@final
class MAMLPlusPlus(GradientBasedMethod):
    """MAML with learned inner learning rates, a multi-step loss, and per-step batch norm.

    The two schedules follow `progress`. In a custom training loop, increase it from 0 to 1.

    Args:
        backbone: Maps a batch of inputs to (n, features). Frozen weights and batch-norm weights do not adapt.
        features: The size of the backbone's output.
        ways: Classes in a training task. For any other number, the head is initialized from the class means.
        inner_steps: Gradient steps on the support. If the attribute is increased later, the additional steps reuse
            the last step's learning rates and batch norm.
        inner_lr: The inner learning rate, or its initial value with `learn_rates`.
        learn_rates: Learn a learning rate for each weight tensor and step (LSLR).
        multi_step_until: The fraction of training over which the multi-step loss (MSL) is annealed. 0 disables it.
        per_step_norm: Learn batch-norm scales and shifts for each step (BNWB).
        per_step_statistics: Keep running statistics for each step (BNRS), and normalize queries by them in eval
            mode. Off by default: the support's own statistics at that step are more accurate, and the authors' code
            never reads its running ones either.
        first_order_until: The initial fraction of training that uses first-order gradients.
        transductive: Normalize queries by their own batch statistics, as the authors' code does. Each prediction then
            depends on the other queries.

    Raises:
        ValueError: As for `MAML`.

    Example:
        >>> learner = fu.MetaLearner(fu.MAMLPlusPlus(fu.Conv4(channels=1), features=64, ways=5))
    """

    replayable = True

    running_mean: Tensor
    running_variance: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        features: int,
        ways: int,
        *,
        inner_steps: int = 5,
        inner_lr: float = 0.1,
        learn_rates: bool = True,
        multi_step_until: float = 0.1,
        per_step_norm: bool = True,
        per_step_statistics: bool = False,
        first_order_until: float = 0.0,
        transductive: bool = False,
    ) -> None:
        super().__init__(backbone, features, ways, inner_steps, inner_lr, transductive)
        check_fractions(multi_step_until=multi_step_until, first_order_until=first_order_until)
        self.learn_rates = learn_rates
        self.multi_step_until = multi_step_until
        self.per_step_norm = per_step_norm
        self.per_step_statistics = per_step_statistics
        self.first_order_until = first_order_until

        self._rate_indices = {name: index for index, name in enumerate(self.shared_weights())}
        self.rates = nn.Parameter(torch.full((len(self._rate_indices), inner_steps), inner_lr)) if learn_rates else None
        # Offsets, not copies, so that the backbone's own norm weights still train and stay usable without this method.
        norm_weights = super().norm_weights(0) if per_step_norm else {}
        self._offset_names = list(norm_weights)
        self.norm_offsets = nn.ParameterList(
            nn.Parameter(w.new_zeros(inner_steps, *w.shape), w.requires_grad) for w in norm_weights.values()
        )

        tracked_norms = get_batch_norms(backbone) if per_step_statistics else {}
        self._channel_slices = {}
        channel_count = 0
        for name, layer in tracked_norms.items():
            self._channel_slices[name] = slice(channel_count, channel_count + layer.num_features)
            channel_count += layer.num_features
        self.register_buffer("running_mean", torch.zeros(inner_steps, channel_count))
        self.register_buffer("running_variance", torch.ones(inner_steps, channel_count))
        self.register_load_state_dict_pre_hook(_resize_per_step_tensors)

    def second_order(self) -> bool:
        return self.progress >= self.first_order_until

    def loss_weights(self) -> dict[int, float]:
        if not self.training or self.progress >= self.multi_step_until:
            return super().loss_weights()
        stage = int(_ANNEALING_STAGES * self.progress / self.multi_step_until)
        early_weight = (1 - stage / _ANNEALING_STAGES) / self.inner_steps
        last_weight = 1 - early_weight * (self.inner_steps - 1)
        return dict.fromkeys(range(1, self.inner_steps), early_weight) | {self.inner_steps: last_weight}

    def norm_weights(self, step: int) -> Weights:
        weights = super().norm_weights(step)
        if step > 0:
            for name, offsets in zip(self._offset_names, self.norm_offsets, strict=True):
                weights[name] = weights[name] + offsets[self._clamp_step(step - 1)]
        return weights

    def query_statistics(self, support: Statistics, step: int) -> Statistics:
        statistics = dict(support)
        for name in self._channel_slices.keys() & support.keys():
            moments = support[name]
            mean = self.running_mean[self._clamp_step(step - 1), self._channel_slices[name]]
            variance = self.running_variance[self._clamp_step(step - 1), self._channel_slices[name]]
            if self.training:
                mean.lerp_(moments.mean.detach().mean(0), _MOMENTUM)
                variance.lerp_(moments.variance.detach().mean(0), _MOMENTUM)
            else:
                statistics[name] = Moments(mean.expand_as(moments.mean), variance.expand_as(moments.variance))
        return statistics

    def _get_learning_rate(self, name: str, step: int) -> Tensor | float:
        return self.inner_lr if self.rates is None else self.rates[self._rate_indices[name], self._clamp_step(step)]

    def _clamp_step(self, step: int) -> int:
        """Return the index of `step` in the per-step tensors, whose last entry also serves all later steps."""
        return min(step, len(self.running_mean) - 1)


def _resize_per_step_tensors(method: MAMLPlusPlus, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Adopt the step count of a state dict, which differs from `inner_steps` if that was changed before saving."""
    step_count = len(state.get(f"{prefix}running_mean", method.running_mean))
    if step_count == len(method.running_mean):
        return
    for tensor in (method.running_mean, method.running_variance, *method.norm_offsets):
        tensor.data = tensor.new_zeros(step_count, *tensor.shape[1:])
    if method.rates is not None:
        method.rates.data = method.rates.new_zeros(len(method.rates), step_count)
