"""The inner loop: a few steps of gradient descent for each task, on `torch.func`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import vmap

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.overrides import is_overridden
from fewshot_unsup._utils.validation import check_counts, check_positive
from fewshot_unsup.methods.base import Adapted, Method, compute_cross_entropy
from fewshot_unsup.methods.class_balance import average_adaptations, is_imbalanced
from fewshot_unsup.methods.task_network import TaskNetwork, apply_head, select_by_prefix
from fewshot_unsup.nn._fused import LowRankUnsupported, LowRankWeight, supports_fused_path
from fewshot_unsup.nn.features import to_channels_last
from fewshot_unsup.nn.layers.batch_norm import Moments, Statistics, get_batch_norms
from fewshot_unsup.nn.stateless.activation_memory import count_activations_per_input, estimate_tasks_per_pass
from fewshot_unsup.nn.stateless.errors import check_adaptable
from fewshot_unsup.nn.stateless.functional_call import Weights, update_running_state
from fewshot_unsup.nn.stateless.low_rank_layers import make_low_rank_placeholders
from fewshot_unsup.task import Task


class _Step(NamedTuple):
    """The weights after `number` updates, and the support's statistics under them if they are already computed."""

    number: int
    weights: Weights
    statistics: Statistics | None


class GradientBasedMethod(Method):
    """A backbone and a linear head that adapt to each task. Subclasses choose the weights, updates and losses.

    Step k means the weights after k updates. Batch norm always uses the support's statistics at that step, and its
    scales and shifts do not adapt. The arguments are as for `MAML`.

    For imbalanced classes, `adapt` averages the weights adapted to several nearly class-balanced subsamples.
    """

    def __init__(
        self,
        backbone: nn.Module,
        features: int,
        ways: int,
        inner_steps: int = 5,
        inner_lr: float = 0.1,
        transductive: bool = False,
    ) -> None:
        super().__init__()
        check_counts(features=features, inner_steps=inner_steps)
        check_counts(2, ways=ways)
        check_positive(inner_lr=inner_lr)
        check_adaptable(backbone)
        self.backbone = backbone
        self.head = nn.Linear(features, ways)
        self.features = features
        self.ways = ways
        self.inner_steps = inner_steps
        self.inner_lr = inner_lr
        self.transductive = transductive
        self._activations_per_input: dict[torch.Size, float] = {}

    def second_order(self) -> bool:
        """Return whether the meta-gradient flows through the inner gradients."""
        return True

    def loss_weights(self) -> dict[int, float]:
        """Return the weight of each step's query loss. Other steps have no loss."""
        return {self.inner_steps: 1.0}

    def adapts(self, name: str) -> bool:
        """Return whether the inner loop updates `shared_weights()[name]`. The outer loop trains it either way."""
        return True

    def update(self, name: str, weight: Tensor, gradient: Tensor, step: int) -> Tensor:
        """Return one task's copy of one weight, updated from `step` to the next. The head has a row per class."""
        rate = self._get_learning_rate(name, step)
        return weight.addcmul(gradient, -rate) if isinstance(rate, Tensor) else weight.add(gradient, alpha=-rate)

    def norm_weights(self, step: int) -> Weights:
        """Return the batch norm scales and shifts at `step`."""
        norm_ids = self._get_norm_parameter_ids()
        return {name: weight for name, weight in self.backbone.named_parameters("backbone") if id(weight) in norm_ids}

    def query_statistics(self, support: Statistics, step: int) -> Statistics:
        """Return the statistics that normalize the queries at `step`, given the support's."""
        return support

    def shared_weights(self) -> Weights:
        """Return the initialization: the parameters of the backbone and the head, except those of batch norms."""
        norm_ids = self._get_norm_parameter_ids()
        parameters = [*self.backbone.named_parameters("backbone"), *self.head.named_parameters("head")]
        return {name: weight for name, weight in parameters if id(weight) not in norm_ids}

    def loss(self, task: Task) -> Tensor:
        support_x, support_y, query_x, query_y = task
        support_x, support_y, query_x = self.prepare(support_x, support_y, query_x)
        self._check_ways(support_y)
        if self.training and torch.is_grad_enabled():
            update_running_state(self.backbone, support_x[0])
        support = self._bind_network(support_x)
        queries = self._bind_network(query_x)

        def compute_query_loss(low_rank_weights: Weights) -> Tensor:
            step_weights = self.loss_weights()
            losses = []
            for step in self._run_inner_loop(support, support_y, self.ways, low_rank_weights):
                if step.number in step_weights:
                    features, _ = queries.compute_features(step.weights, self._get_query_statistics(step, support))
                    logits = apply_head(features, step.weights)
                    losses.append(step_weights[step.number] * compute_cross_entropy(logits, query_y))
            return torch.stack(losses).sum()

        with _allow_inner_gradients():
            low_rank_weights = self._make_low_rank_weights(support_x)
            with set_autocast(support_x.device, None):
                with suppress(LowRankUnsupported):
                    return compute_query_loss(low_rank_weights)
                return compute_query_loss({})

    def adapt(self, support_x: Tensor, support_y: Tensor) -> Adapted:
        ways = int(support_y.max()) + 1
        if not is_imbalanced(support_y, ways):
            return self._adapt_balanced(support_x, support_y, ways)
        # Reweighting the loss is not enough: small classes are soon fitted, and the large class then dominates.
        adapt = partial(self._adapt_balanced, ways=ways)
        tasks = [average_adaptations(adapt, x, y, ways) for x, y in zip(support_x, support_y, strict=True)]
        return {name: torch.cat([task[name] for task in tasks]) for name in tasks[0]}

    def predict(self, adapted: Adapted, query_x: Tensor) -> Tensor:
        return self.predict_with_features(adapted, query_x)[0]

    def predict_with_features(self, adapted: Adapted, query_x: Tensor) -> tuple[Tensor, Tensor]:
        statistics = {name: Moments(*pair.unbind(1)) for name, pair in select_by_prefix("statistics.", adapted).items()}
        queries = self._bind_network(query_x)
        with set_autocast(query_x.device, None):
            features, _ = queries.compute_features(adapted, statistics or None)
            return apply_head(features, adapted), features

    def tasks_per_pass(self, task: Task) -> int:
        support_x, _, query_x = self.prepare(task.support_x, task.support_y, task.query_x)
        shape = support_x.shape[2:]
        if shape not in self._activations_per_input:
            self._activations_per_input[shape] = count_activations_per_input(self.backbone, support_x[0, :2])
        per_input = self._activations_per_input[shape]
        weight_count = sum(weight.numel() for weight in self.parameters())
        if torch.is_grad_enabled():
            weight_count -= sum(weight.initial.numel() for weight in self._make_low_rank_weights(support_x).values())
        loss_count = len(self.loss_weights())
        return estimate_tasks_per_pass(support_x, query_x, per_input, weight_count, self.inner_steps, loss_count)

    def replay_key(self) -> object:
        return (self.second_order(), self.loss_weights()) if supports_fused_path(self.backbone) else None

    def _adapt_balanced(self, support_x: Tensor, support_y: Tensor, ways: int) -> Adapted:
        with _allow_inner_gradients():
            # Clones, since tensors made in inference mode cannot take part in a gradient.
            support = self._bind_network(support_x.clone())
            with set_autocast(support_x.device, None):
                steps = self._run_inner_loop(support, support_y.clone(), ways, {})
                last_step = next(step for step in steps if step.number == self.inner_steps)
                statistics = self._get_query_statistics(last_step, support) or {}
        return last_step.weights | {f"statistics.{name}": torch.stack(pair, 1) for name, pair in statistics.items()}

    def _run_inner_loop(
        self, support: TaskNetwork, labels: Tensor, ways: int, low_rank_weights: Weights
    ) -> Iterator[_Step]:
        """Run gradient descent on the support of all tasks at once, and yield every step from 0."""
        weights, frozen = self._initialize_weights(support, labels, ways)
        weights |= {name: weight for name, weight in low_rank_weights.items() if name in weights}
        for step in range(self.inner_steps):
            fixed = frozen | _expand_to_tasks(self.norm_weights(step), len(labels))
            gradients, statistics = self._compute_gradients(support, weights, fixed, labels)
            yield _Step(step, weights | fixed, statistics)
            weights = self._update_weights(weights, gradients, step)
        fixed = frozen | _expand_to_tasks(self.norm_weights(self.inner_steps), len(labels))
        yield _Step(self.inner_steps, weights | fixed, None)

    def _initialize_weights(self, support: TaskNetwork, labels: Tensor, ways: int) -> tuple[Weights, Weights]:
        """Return each task's copy of the weights that adapt, and of the fixed weights."""
        shared = self.shared_weights()
        # Updates keep their weights' layout, so convolutions are made channels-last once, here.
        weights = _expand_to_tasks({name: to_channels_last(w) for name, w in shared.items()}, len(labels))
        if ways != self.ways:
            norm_weights = _expand_to_tasks(self.norm_weights(0), len(labels))
            weights |= support.make_prototype_head(weights | norm_weights, labels, ways)
        frozen = {name for name, w in shared.items() if not w.requires_grad and name.startswith("backbone.")}
        adapting = {name: w for name, w in weights.items() if self.adapts(name) and name not in frozen}
        if not adapting:
            raise ValueError(f"No weight adapts. adapts(name) must return True for one of {list(shared)}.")
        return adapting, {name: w for name, w in weights.items() if name not in adapting}

    def _compute_gradients(
        self, support: TaskNetwork, weights: Weights, fixed: Weights, labels: Tensor
    ) -> tuple[Weights, Statistics | None]:
        """Return the support's gradients (constants at first order), and its statistics if queries can reuse them."""
        if torch.is_grad_enabled() and self.second_order():
            return support.compute_gradients(weights, fixed, labels)
        gradients, statistics = support.compute_gradients(_detach_weights(weights), _detach_weights(fixed), labels)
        # Detached statistics would drop terms from the query loss's gradient.
        return gradients, None if torch.is_grad_enabled() else statistics

    def _update_weights(self, weights: Weights, gradients: Weights, step: int) -> Weights:
        def update_task(weights: Weights, gradients: Weights) -> Weights:
            return {name: self.update(name, weight, gradients[name], step) for name, weight in weights.items()}

        low_rank = {
            name: weight.add_gradient(gradients[name], -self._get_learning_rate(name, step))
            for name, weight in weights.items()
            if isinstance(weight, LowRankWeight)
        }
        dense = {name: weight for name, weight in weights.items() if name not in low_rank}
        return low_rank | (vmap(update_task, randomness="different")(dense, gradients) if dense else {})

    def _get_learning_rate(self, name: str, step: int) -> Tensor | float:
        return self.inner_lr

    def _make_low_rank_weights(self, support_x: Tensor) -> Weights:
        """Return the initial weights that are faster in low-rank form, which only plain gradient descent preserves."""
        if is_overridden(self, GradientBasedMethod, "update"):
            return {}
        placeholders = make_low_rank_placeholders(self.backbone, support_x, self.inner_steps)
        weights = select_by_prefix("backbone.", self.shared_weights())
        return {
            f"backbone.{name}": LowRankWeight(to_channels_last(weights[name]), placeholders[name])
            for name in weights
            if name in placeholders
        }

    def _get_query_statistics(self, step: _Step, support: TaskNetwork) -> Statistics | None:
        """Return the statistics that normalize the queries at `step`, or None to use their own."""
        if self.transductive:
            return None
        statistics = step.statistics
        if statistics is None:
            _, statistics = support.compute_features(step.weights)
        return self.query_statistics(statistics, step.number)

    def _get_norm_parameter_ids(self) -> set[int]:
        return {id(weight) for layer in get_batch_norms(self.backbone).values() for weight in layer.parameters()}

    def _bind_network(self, inputs: Tensor) -> TaskNetwork:
        return TaskNetwork(self.backbone, self.features, inputs)

    def _check_ways(self, labels: Tensor) -> None:
        ways = int(labels.max()) + 1 if labels.is_cpu else self.ways  # Avoids a GPU synchronization.
        if ways != self.ways:
            raise ValueError(
                f"This method trains on {self.ways}-way tasks, but got {ways}-way. Build it with ways={ways}."
            )


@contextmanager
def _allow_inner_gradients() -> Iterator[None]:
    """Replace `inference_mode`, under which inner gradients would silently be zero, with `no_grad`."""
    enabled = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(enabled):
        yield


def _expand_to_tasks(weights: Weights, task_count: int) -> Weights:
    return {name: weight.expand(task_count, *weight.shape) for name, weight in weights.items()}


def _detach_weights(weights: Weights) -> Weights:
    return {name: weight.detach() for name, weight in weights.items()}
