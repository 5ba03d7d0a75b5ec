"""The history of a training run, and the state that resumes it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup.learning.budget import Budget
from fewshot_unsup.learning.evaluation import Evaluation
from fewshot_unsup.sampling import Sampler
from fewshot_unsup.storage.archive import SerializedDict


@dataclass(repr=False)
class History:
    """The metrics of a `fit` call. Training tasks may be self-supervised, so only their loss is recorded.

    Attributes:
        training_loss: The loss of each step.
        seconds: The elapsed time at the end of each step.
        validation: Validation results, by step.
        interrupted: Whether Ctrl-C ended the run.
    """

    training_loss: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    validation: dict[int, Evaluation] = field(default_factory=dict)
    interrupted: bool = False

    @property
    def steps(self) -> int:
        """The number of completed steps."""
        return len(self.training_loss)

    @property
    def best_step(self) -> int | None:
        """The step with the highest validation accuracy, whose weights were kept. The latest step wins a tie."""
        return max(reversed(self.validation), key=lambda step: self.validation[step].accuracy, default=None)

    def __repr__(self) -> str:
        parts = [f"{self.steps:,} steps in {max(self.seconds, default=0):.0f} s"]
        if self.best_step is not None:
            parts.append(f"best validation accuracy {self.validation[self.best_step]} at step {self.best_step:,}")
        if self.interrupted:
            parts.append("interrupted")
        return f"History({', '.join(parts)})"


@dataclass
class TrainingState:
    """The state of one run, besides the method's and the optimizer's.

    Attributes:
        sampler_settings: None if the tasks did not come from a sampler.
        start_position: The sampler's position at the first step.
        best_weights: The weights with the highest validation accuracy.
        latest_weights: The weights to resume from, while the method holds `best_weights`.
        unscheduled_validation_step: The step of a validation caused by Ctrl-C, which resuming discards.
        rng_state: The state of torch's CPU generator, which dropout uses.
    """

    budget: Budget
    sampler_settings: SerializedDict | None = None
    start_position: int = 0
    sampler_state: SerializedDict = field(default_factory=dict)
    history: History = field(default_factory=History)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    latest_weights: dict[str, Tensor] = field(default_factory=dict)
    unscheduled_validation_step: int | None = None
    rng_state: Tensor = field(default_factory=torch.get_rng_state)

    @property
    def elapsed_seconds(self) -> float:
        return self.history.seconds[-1] if self.history.seconds else 0.0

    @property
    def progress(self) -> float:
        return self.budget.get_progress(self.history.steps, self.elapsed_seconds)

    def restore_sampler(self, sampler: Sampler | None) -> None:
        """Move `sampler` to where this run stopped, if it has the settings of this run's sampler."""
        if sampler is None or not self.sampler_settings or find_mismatch(self.sampler_settings, sampler.settings()):
            return
        # The saved position is not used, since it includes prefetched batches.
        position = self.start_position + self.history.steps
        sampler.load_state_dict(sampler.state_dict() | self.sampler_state | {"position": position})

    def to_dict(self) -> SerializedDict:
        return {
            "budget": {"steps": self.budget.steps, "minutes": self.budget.minutes},
            "stream": self.sampler_settings,
            "first_position": self.start_position,
            "sampler_state": self.sampler_state,
            "history": _serialize_history(self.history),
            "best_weights": self.best_weights,
            "latest_weights": self.latest_weights,
            "unplanned_validation": self.unscheduled_validation_step,
            "random_state": self.rng_state,
        }

    @staticmethod
    def from_dict(saved: SerializedDict) -> "TrainingState":
        return TrainingState(
            budget=Budget(saved["budget"]["steps"], saved["budget"]["minutes"]),
            sampler_settings=saved["stream"],
            start_position=saved["first_position"],
            sampler_state=saved["sampler_state"],
            history=_deserialize_history(saved["history"]),
            best_weights=saved["best_weights"],
            latest_weights=saved["latest_weights"],
            unscheduled_validation_step=saved["unplanned_validation"],
            rng_state=saved["random_state"],
        )


def find_mismatch(saved: SerializedDict, current: SerializedDict) -> str | None:
    """Describe the first key of both dicts whose values differ. Floats are compared with a tolerance."""
    for name, expected in saved.items():
        if name not in current or current[name] == expected:
            continue
        actual = current[name]
        if not isinstance(expected, float | list):
            return f"{name}: {expected}, not {actual}"
        if np.shape(expected) != np.shape(actual) or not np.allclose(expected, actual, 1e-3, 1e-9, equal_nan=True):
            return f"{name}: {expected:g}, not {actual:g}" if isinstance(expected, float) else name
    return None


def _serialize_history(history: History) -> SerializedDict:
    return {
        # Tensors, since a long run's lists would exceed the size limit of the file's header.
        "training_loss": torch.tensor(history.training_loss, dtype=torch.float64),
        "seconds": torch.tensor(history.seconds, dtype=torch.float64),
        "validation": [(step, _serialize_evaluation(result)) for step, result in history.validation.items()],
        "interrupted": history.interrupted,
    }


def _serialize_evaluation(result: Evaluation) -> SerializedDict:
    return {
        "per_task": result.per_task,
        "transductive": result.transductive,
        "made_up": result.made_up,
        "omitted_class_count": result.omitted_class_count,
    }


def _deserialize_history(saved: SerializedDict) -> History:
    validation = {
        step: Evaluation(result["per_task"], result["transductive"], result["made_up"], result["omitted_class_count"])
        for step, result in saved["validation"]
    }
    return History(saved["training_loss"].tolist(), saved["seconds"].tolist(), validation, saved["interrupted"])
