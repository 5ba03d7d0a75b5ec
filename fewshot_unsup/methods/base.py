"""The base class of few-shot methods."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup.images import InputForm
from fewshot_unsup.nn.backbones.input_config import get_declared_config
from fewshot_unsup.nn.module_copy import copy_non_leaf_tensors
from fewshot_unsup.task import Task

Adapted = dict[str, Tensor]
"""The state that a method computes from a support set. Each tensor has a leading task axis."""


class Method(nn.Module, ABC):
    """A few-shot method. Subclasses implement `adapt` and `predict`, and store no task state on `self`.

    Attributes:
        transductive: Whether one query can change another's prediction in eval mode.
        progress: The completed fraction of training. `MetaLearner.fit` sets it, for losses that anneal.
        form: The preprocessing config (size, channels, value range) of its training inputs. `MetaLearner.fit` sets it.
    """

    transductive: bool = False
    progress: float = 0.0
    form: InputForm | None = None

    @abstractmethod
    def adapt(self, support_x: Tensor, support_y: Tensor) -> Adapted:
        """Return the adapted state for float inputs (B, S, ...) and labels (B, S)."""

    @abstractmethod
    def predict(self, adapted: Adapted, query_x: Tensor) -> Tensor:
        """Return logits (B, Q, ways) for float inputs (B, Q, ...)."""

    def predict_with_features(self, adapted: Adapted, query_x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits, and features (B, Q, d) for out-of-distribution detection: by default the logits again."""
        logits = self.predict(adapted, query_x)
        return logits, logits

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """Return logits (B, Q, ways) from support (B, S, ...), its labels (B, S) and queries (B, Q, ...).

        A single task may omit the task axis, and its logits are then (Q, ways).
        """
        support_x, support_y, query_x = map(torch.as_tensor, (support_x, support_y, query_x))
        if support_y.ndim == 1:
            return self.forward(support_x[None], support_y[None], query_x[None])[0]
        return self.solve(*self.prepare(support_x, support_y, query_x))

    def solve(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """Run `forward` on inputs that `prepare` has validated."""
        return self.predict(self.adapt(support_x, support_y), query_x)

    def loss(self, task: Task) -> Tensor:
        """Return the queries' mean cross-entropy."""
        support_x, support_y, query_x, query_y = task
        return compute_cross_entropy(self(support_x, support_y, query_x), query_y)

    def tasks_per_pass(self, task: Task) -> int:
        """Return the number of tasks per forward pass. A method with independent tasks can bound its memory here."""
        return len(task.support_x)

    def replay_key(self) -> object:
        """Return the values that decide the control flow of `loss`, or None if a CUDA graph must not replay it."""
        return ()

    def prepare(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Validate the shapes and labels, and convert the inputs to the dtype of the weights."""
        if support_y.ndim != 2 or support_x.ndim < 3 or support_x.shape[:2] != support_y.shape:
            raise ValueError(
                f"support_x must be (tasks, examples, ...) and support_y (tasks, examples), but got "
                f"{tuple(support_x.shape)} and {tuple(support_y.shape)}. Give one label for each example, and "
                "exactly one task axis: a DataLoader over a sampler needs batch_size=None."
            )
        if len(query_x) != len(support_x) or query_x.shape[2:] != support_x.shape[2:]:
            raise ValueError(
                f"query_x must match support_x in all but the number of examples, but got {tuple(query_x.shape)} "
                f"and {tuple(support_x.shape)}."
            )
        # Reading labels on a GPU would force a synchronization.
        if support_y.is_floating_point() or (support_y.is_cpu and support_y.min() < 0):
            raise ValueError(f"Labels must be integers from 0 to ways - 1, but got {support_y.unique().tolist()}.")
        return self.as_input(support_x), support_y.long(), self.as_input(query_x)

    def input_form(self) -> InputForm:
        """Return the preprocessing config: `form` if it is set, else the config that the backbone declares."""
        return self.form or get_declared_config(getattr(self, "backbone", None))

    def as_input(self, x: Tensor) -> Tensor:
        """Return `x` in the dtype of the weights, with uint8 scaled to [0, 1]."""
        default_dtype = torch.promote_types(x.dtype, torch.float32)
        return convert_to_float(x, next((weight.dtype for weight in self.parameters()), default_dtype))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        memo.update(copy_non_leaf_tensors(self))
        duplicate = object.__new__(type(self))
        memo[id(self)] = duplicate
        duplicate.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return duplicate


def check_labels(logits: Tensor, labels: Tensor) -> None:
    """Raise if `labels` do not match `logits`. Values are checked only on a CPU, to avoid a GPU synchronization."""
    if labels.shape != logits.shape[:-1]:
        raise ValueError(f"Expected one label per query, shape {tuple(logits.shape[:-1])}, got {tuple(labels.shape)}.")
    if labels.is_cpu and not 0 <= labels.min() <= labels.max() < logits.shape[-1]:
        raise ValueError(
            f"Query labels must be the support's, 0 to {logits.shape[-1] - 1}, but got {labels.unique().tolist()}."
        )


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cross-entropy of logits (..., ways) and labels (...)."""
    check_labels(logits, labels)
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten().long())
