"""Adapters to the batch layouts of other meta-learning libraries. None of those libraries is imported.

Each function takes a sampler, a `DataLoader` over one, or any iterable of tasks. The result can be iterated
repeatedly, has a length if its source has one, and has learn2learn's `sample()`.
"""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from itertools import islice
from typing import Any, Literal, cast

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from fewshot_unsup._utils.pickling import register_cloudpickle_reducer
from fewshot_unsup._utils.validation import check_choice
from fewshot_unsup.learning.data import convert_to_task, get_sampler
from fewshot_unsup.task import Task


class Episodes:
    """The items that `convert` makes from each batch of `tasks`: one for each task if `unbatched`, else one in all."""

    def __init__(self, tasks: Iterable[Task], convert: Callable[[Task], Iterable[Any]], unbatched: bool) -> None:
        self.tasks = tasks
        self.convert = convert
        self.unbatched = unbatched
        self._sample_iterator: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        for batch in self.tasks:
            yield from self.convert(convert_to_task(batch))

    def __len__(self) -> int:
        batch_count = len(cast(Sized, self.tasks))
        if not self.unbatched:
            return batch_count
        sampler = get_sampler(self.tasks)
        return batch_count * sampler.batch_size if sampler else sum(len(labels) for _, labels, _, _ in self.tasks)

    def sample(self) -> Any:
        """Return the next item, starting a new pass when one ends."""
        item = next(self._sample_iterator, None)
        if item is None:
            self._sample_iterator = iter(self)
            item = next(self._sample_iterator)
        return item


class Taskset(Episodes):
    """Episodes that a `DataLoader` can index, as it does learn2learn's. Any index gives the next task."""

    _process_id: int | None = None

    def __len__(self) -> int:
        sampler = get_sampler(self.tasks)
        # An infinite learn2learn task set has a length of 1 too.
        return 1 if sampler and sampler.length is None else super().__len__()

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        if self._process_id != os.getpid():  # Workers that continued the parent's pass would all yield the same tasks.
            self._process_id = os.getpid()
            self._shard_iterator = self._iterate_shard()
        return next(self._shard_iterator)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_sample_iterator": iter(()), "_shard_iterator": None, "_process_id": None}

    def _iterate_shard(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Return an infinite iterator over this worker's shard of the tasks."""
        sampler = get_sampler(self.tasks)
        if sampler:  # A sampler shards its own stream.
            infinite_sampler = copy.copy(sampler)
            infinite_sampler.length = None
            return iter(Episodes(infinite_sampler, self.convert, self.unbatched))
        episodes = Episodes(self.tasks, self.convert, self.unbatched)
        worker = get_worker_info()
        tasks = iter(episodes.sample, None)
        return islice(tasks, worker.id, None, worker.num_workers) if worker else tasks


register_cloudpickle_reducer(Taskset)


class _StableLabels(Tensor):
    """Labels whose sort keeps ties in order.

    learn2learn's ProtoNet and MetaOptNet sort by label and then take each class's first examples as the support.
    An unstable sort permutes ties, in a way that differs between devices, so no order of the examples would be safe.
    """

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        if func in (torch.sort, torch.argsort, Tensor.sort, Tensor.argsort):
            positional_options = dict(zip(("dim", "descending"), args[1:], strict=False))
            kwargs = positional_options | (kwargs or {}) | {"stable": True}
            args = args[:1]
        result = Tensor.__torch_function__(func, (), args, kwargs)
        # Labels stay stable when collated or moved. Losses and masks made from them are ordinary tensors.
        is_labels = type(result) is Tensor and result.dtype == torch.int64
        return result.as_subclass(cls) if is_labels else result

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()


def learn2learn(tasks: Iterable[Task], layout: Literal["blocks", "interleaved"]) -> Taskset:
    """Single tasks `(x, y)`, class by class. The wrong layout mixes support and queries, so it has no default.

    Args:
        tasks: The source.
        layout: "blocks" puts each class's support first, for `partition_task`, the Lightning modules and the ProtoNet
            example. "interleaved" puts the support at the even indices, for the MAML example.

    Returns:
        A task set that a `DataLoader` can index.

    Raises:
        ValueError: When it is read, if the classes of a task differ in size.

    Example:
        >>> x, y = fu.interop.learn2learn(tasks, "blocks").sample()
    """
    check_choice("layout", layout, ("blocks", "interleaved"))
    return Taskset(tasks, partial(_convert_to_learn2learn, interleaved=layout == "interleaved"), unbatched=True)


def torchmeta(tasks: Iterable[Task]) -> Episodes:
    """Batches `{"train": [x, y], "test": [x, y]}`.

    Returns:
        A replacement for a `BatchMetaDataLoader`.

    Example:
        >>> support_x, support_y = fu.interop.torchmeta(tasks).sample()["train"]
    """

    def convert_batch(task: Task) -> list[dict[str, list[Tensor]]]:
        return [{"train": [task.support_x, task.support_y], "test": [task.query_x, task.query_y]}]

    return Episodes(tasks, convert_batch, unbatched=False)


def easyfsl(tasks: Iterable[Task]) -> Episodes:
    """Single tasks `(support_x, support_y, query_x, query_y, class_ids)`. The class IDs are 0 to ways - 1.

    Returns:
        A replacement for its episodic `DataLoader`.

    Example:
        >>> support_x, support_y, query_x, query_y, _ = fu.interop.easyfsl(tasks).sample()
    """

    def convert_batch(task: Task) -> Iterator[tuple[Any, ...]]:
        for support_x, support_y, query_x, query_y in zip(*task, strict=True):
            class_ids = list(range(int(support_y.max()) + 1))
            yield support_x, support_y, query_x, query_y, class_ids

    return Episodes(tasks, convert_batch, unbatched=True)


def maml_plus_plus(tasks: Iterable[Task]) -> Episodes:
    """Batches `(support_x, query_x, support_y, query_y)`, each (B, ways, examples, ...), for the authors' code.

    Returns:
        The items that their `run_train_iter` takes.

    Raises:
        ValueError: When it is read, if the classes of a task differ in size.

    Example:
        >>> support_x, query_x, support_y, query_y = fu.interop.maml_plus_plus(tasks).sample()
    """

    def convert_batch(task: Task) -> list[tuple[Tensor, ...]]:
        support_x, support_y = _group_by_class(task.support_x, task.support_y)
        query_x, query_y = _group_by_class(task.query_x, task.query_y)
        return [(support_x, query_x, support_y, query_y)]

    return Episodes(tasks, convert_batch, unbatched=False)


def convert_to_closer_look(tasks: Iterable[Task]) -> Episodes:
    """Single tasks `(x, y)` of shape (ways, shots + queries, ...), support first, for CloserLookFewShot.

    Returns:
        A replacement for the loader of its `SetDataManager`.

    Raises:
        ValueError: When it is read, if the classes of a task differ in size.

    Example:
        >>> x, y = fu.interop.convert_to_closer_look(tasks).sample()
    """
    return Episodes(tasks, lambda task: zip(*_concatenate_by_class(task), strict=True), unbatched=True)


def convert_to_feat(tasks: Iterable[Task]) -> Episodes:
    """Single tasks `(x, y)` whose labels repeat 0 to ways - 1, support first, for FEAT.

    Returns:
        A replacement for its `DataLoader` over a `CategoriesSampler`.

    Raises:
        ValueError: When it is read, if the classes of a task differ in size.

    Example:
        >>> x, y = fu.interop.convert_to_feat(tasks).sample()
    """

    def convert_batch(task: Task) -> Iterator[tuple[Tensor, ...]]:
        return zip(*(tensor.transpose(1, 2).flatten(1, 2) for tensor in _concatenate_by_class(task)), strict=True)

    return Episodes(tasks, convert_batch, unbatched=True)


def _convert_to_learn2learn(task: Task, interleaved: bool) -> Iterator[tuple[Tensor, ...]]:
    if interleaved and task.support_y.shape != task.query_y.shape:
        raise ValueError(
            f"The interleaved layout needs as many queries as support examples, but got {task.query_y.shape[1]} and "
            f"{task.support_y.shape[1]}. Use views=1, or queries equal to shots."
        )
    x, y = _concatenate_by_class(task)
    if interleaved:
        x = torch.stack(x.chunk(2, dim=2), dim=3).flatten(2, 3)
    labels = [row.as_subclass(_StableLabels) for row in y.flatten(1, 2)]
    return zip(x.flatten(1, 2), labels, strict=True)


def _concatenate_by_class(task: Task) -> tuple[Tensor, Tensor]:
    """Return examples (B, ways, shots + queries, ...) and their labels, with each class's support first."""
    support_x, support_y = _group_by_class(task.support_x, task.support_y)
    query_x, query_y = _group_by_class(task.query_x, task.query_y)
    return torch.cat([support_x, query_x], 2), torch.cat([support_y, query_y], 2)


def _group_by_class(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Sort (B, n, ...) examples and (B, n) labels by class, and split axis 1 into (ways, n / ways)."""
    labels, order = y.sort(dim=1, stable=True)
    ways = int(y.max()) + 1
    balanced_labels = torch.arange(y.shape[1], device=y.device) * ways // y.shape[1]
    if y.shape[1] % ways or (labels != balanced_labels).any():
        raise ValueError(f"This layout needs classes of equal size, but got the labels {labels.tolist()}.")
    examples = x[torch.arange(len(x)).unsqueeze(1), order]
    return examples.unflatten(1, (ways, -1)), labels.unflatten(1, (ways, -1))
