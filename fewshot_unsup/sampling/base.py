"""A seeded stream of task batches."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from fewshot_unsup._utils.distributed import get_rank_and_world_size, is_initialized
from fewshot_unsup._utils.pickling import register_cloudpickle_reducer
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.sampling.cursor import Cursor
from fewshot_unsup.task import Task

Embed = Callable[[Tensor], Tensor]
"""Maps a batch of images to features (n, d), as `MetaLearner.embed` does."""


class Sampler(IterableDataset[Task], ABC):
    """A stream in which batch i depends only on the seed and i.

    Each pass continues where the last one ended, so that no epoch repeats another, with or without `DataLoader`
    workers. Of R distributed ranks, rank r reads batches r, R + r, 2R + r and so on.

    Args:
        batch_size: Tasks in a batch.
        seed: Fixes the whole stream.
        length: Batches in one pass. None is endless.

    Attributes:
        made_up: Whether the tasks are self-supervised, so that their accuracy does not estimate that on real classes.
        arguments: The names of the attributes that determine the stream, besides `batch_size`, `seed` and the data.
        omitted_classes: The labels of the classes that occur in no task, because they or their groups are too small.
    """

    made_up = False
    arguments: tuple[str, ...] = ()
    omitted_classes: tuple[object, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register_cloudpickle_reducer(cls)

    def __init__(self, batch_size: int, seed: int, length: int | None) -> None:
        check_counts(batch_size=batch_size, length=1 if length is None else length)
        check_counts(0, seed=seed)
        self.batch_size = batch_size
        self.seed = seed
        self.length = length
        self.device = torch.device("cpu")
        self._cursor = Cursor()
        self._rank_and_world_size = get_rank_and_world_size()

    @abstractmethod
    def make(self, rng: np.random.Generator) -> Task:
        """Return one batch on `self.device`, with `rng` as its only source of randomness."""

    def draw(self, index: int) -> Task:
        """Return the batch at `index`, without advancing the stream."""
        return self.make(self._create_rng(index))

    def to(self, device: torch.device | str) -> Self:
        """Return a sampler that makes its batches on `device`, and shares this one's position."""
        sampler = copy.copy(self)
        sampler.device = torch.device(device)
        return sampler

    def follow(self, embed: Embed | None, step: int, progress: float) -> None:
        """Update tasks that depend on the model. `MetaLearner.fit` calls this before the first step and after each.

        Args:
            embed: The model's embedding function, or None if its features depend on the task.
            step: The number of completed steps.
            progress: The elapsed fraction of the training budget.
        """

    @property
    def position(self) -> int:
        """The index of the next batch."""
        return self._cursor.position

    def settings(self) -> dict[str, object]:
        """Return the serializable settings that determine the stream. They are cheap to compute."""
        names = ("batch_size", "seed", *self.arguments)
        return {"sampler": type(self).__name__} | {name: getattr(self, name) for name in names}

    def fingerprint(self) -> dict[str, object]:
        """Return digests of what `settings` omits, such as a user's function, to identify a checkpoint's run."""
        cpu_sampler = self.to("cpu")
        return {"augmentation or kind of task": [summarize_task(cpu_sampler.draw(index)) for index in range(2)]}

    def state_dict(self) -> dict[str, Any]:
        """Return the seed and the position in the stream."""
        return {"seed": self.seed, "position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass start at the position in `state`."""
        self.seed = state["seed"]
        self._cursor.position = state["position"]

    def __iter__(self) -> Iterator[Task]:
        rank, world_size = self._get_rank_and_world_size()
        return (self.draw(index * world_size + rank) for index in self._cursor.start_pass(self.length))

    def __len__(self) -> int:
        if self.length is None:
            raise TypeError("A sampler with length=None has no len(). Pass length=, the number of batches per epoch.")
        return self.length

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items() if name != "sampler")
        return f"{type(self).__name__}({settings})"

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is outside the process group, so its rank is part of the pickled state.
        return self.__dict__ | {"_rank_and_world_size": self._get_rank_and_world_size()}

    def _create_rng(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, index])

    def _get_rank_and_world_size(self) -> tuple[int, int]:
        return get_rank_and_world_size() if is_initialized() else self._rank_and_world_size


def summarize_task(task: Task) -> list[float]:
    """Return statistics that are sensitive to a batch's values and their order, but not to rounding errors."""
    statistics = []
    for tensor in task:
        values = tensor.detach().cpu().flatten().double()
        weights = torch.from_numpy(np.random.default_rng(0).standard_normal(len(values)))
        # The offset keeps the projection away from zero, so that a relative tolerance applies.
        statistics += [float(values.norm()), float(values @ weights / (values.norm() + 1e-12)) + 8]
    return statistics
