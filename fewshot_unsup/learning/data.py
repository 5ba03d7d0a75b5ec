"""Reads task batches from a sampler, a `DataLoader` or any iterable, and preprocesses them for a method."""

import copy
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count

import torch
from torch.utils.data import DataLoader, default_collate, default_convert

from fewshot_unsup._utils.overrides import is_overridden
from fewshot_unsup.images import InputForm
from fewshot_unsup.images.preprocessing import UNIT_RANGE
from fewshot_unsup.methods import Method
from fewshot_unsup.nn.backbones.input_config import get_declared_config
from fewshot_unsup.sampling import PoolSampler, Sampler
from fewshot_unsup.task import Task


class CachedTasks(list[Task]):
    """Batches in memory, and the `sampler` that they came from, if any."""

    sampler: Sampler | None = None


def get_sampler(tasks: object) -> Sampler | None:
    """Return `tasks` if it is a sampler, or the sampler that it wraps if it is a `DataLoader`."""
    if not isinstance(tasks, Iterable) and not hasattr(tasks, "__getitem__"):
        raise TypeError(
            f"Expected an iterable of tasks, got a {type(tasks).__name__}. Create them with "
            "TaskSampler(images, augmentation) or LabeledTaskSampler(images, labels)."
        )
    source = tasks.dataset if isinstance(tasks, DataLoader) else tasks
    return source if isinstance(source, Sampler) else None


def get_indexable_sampler(source: Iterable[Task]) -> Sampler | None:
    """Return the sampler of `source` if iterating over `source` yields the tasks of `sampler.draw` unchanged."""
    sampler = get_sampler(source)
    if sampler is None or is_overridden(sampler, Sampler, "__iter__"):
        return None
    if isinstance(source, DataLoader):
        has_default_collate = source.collate_fn in (default_convert, default_collate)
        if type(source) is not DataLoader or source.worker_init_fn or not has_default_collate:
            return None
    return sampler


def convert_to_task(batch: object) -> Task:
    if not isinstance(batch, tuple | list) or len(batch) != 4 or getattr(batch[1], "ndim", None) != 2:
        raise TypeError(
            "Each batch must be a Task: support_x (B, S, ...), support_y (B, S), query_x and query_y, but got "
            f"a {type(batch).__name__} of another shape. Pass a sampler, a DataLoader(sampler, batch_size=None) or "
            "a list of Tasks."
        )
    return Task(*batch)


def cycle_batches(tasks: Iterable[Task]) -> Generator[Task]:
    """Yield the batches of `tasks`, and start another pass whenever one ends."""
    while True:
        batch = None
        for batch in tasks:
            yield convert_to_task(batch)
        if batch is None:
            raise ValueError("tasks is exhausted before the budget ends. Pass a sampler or a list, not an iterator.")


def read_batches(source: Iterable[Task], indices: range, device: torch.device) -> Generator[Task]:
    """Yield batches on `device` of the tasks at `indices`. A sampler is indexed from the start of its stream."""
    if not indices:
        return
    if sampler := get_indexable_sampler(source):
        for batch in draw_batches(sampler.to(device).draw, sampler.batch_size, indices):
            yield batch.to(device)
        return
    with closing(_iterate_from_start(source)) as batches:
        for batch in _slice_batches(batches, 0, indices):
            yield batch.to(device)


def draw_batches(draw: Callable[[int], Task], batch_size: int, indices: range) -> Iterator[Task]:
    """Return batches of the tasks at `indices`, where `draw` maps a batch index to a batch."""
    first_index = indices.start // batch_size
    return _slice_batches(map(draw, count(first_index)), first_index * batch_size, indices)


def make_repeatable(source: Iterable[Task], task_count: int) -> Iterable[Task]:
    """Return a source whose first `task_count` tasks are the same in every evaluation."""
    if get_indexable_sampler(source) or isinstance(source, list | tuple):
        return source
    batches = read_batches(source, range(task_count), torch.device("cpu"))
    cached = CachedTasks(Task.join([batch]) for batch in batches)  # Copies, since a loader may reuse its buffer.
    cached.sampler = get_sampler(source)
    return cached


def prepare_validation_tasks(validation: Iterable[Task], task_count: int) -> Iterable[Task]:
    """Return a repeatable source for model selection, which self-supervised tasks do not suit."""
    sampler = get_sampler(validation)
    if sampler and sampler.made_up:
        raise ValueError(
            f"validation needs real labels, got a {type(sampler).__name__}: accuracy on self-supervised tasks does not "
            "predict accuracy on real classes. Pass a LabeledTaskSampler."
        )
    validation = make_repeatable(validation, task_count)
    if isinstance(validation, list | tuple):  # An invalid batch must fail before training.
        for batch in validation:
            convert_to_task(batch)
    return validation


def infer_input_config(method: Method, batch: Task, sampler: Sampler | None) -> InputForm:
    """Return the preprocessing config that `method` has after training on batches like `batch`."""
    declared = get_declared_config(getattr(method, "backbone", None))
    support = batch.support_x.flatten(0, 1)
    inferred = InputForm.from_batch(support)
    if isinstance(sampler, PoolSampler):
        # If the backbone resizes its input, the pool's image size applies, not that of the views.
        size = sampler.pool.form.size if declared.largest else inferred.size
        values = UNIT_RANGE if _has_pixel_scale(batch, sampler) else inferred.values
        inferred = replace(sampler.pool.form, channels=inferred.channels, size=size, values=values)
    if inferred.values != UNIT_RANGE and declared.values == UNIT_RANGE:
        declared.check_values(support)
    trained_range = method.form and method.form.values
    if trained_range and inferred.values and (trained_range == UNIT_RANGE) != (inferred.values == UNIT_RANGE):
        raise ValueError(
            f"This method was trained on values in {trained_range}, but tasks has values in {inferred.values}. Use "
            "the same preprocessing, or set method.form = None to replace it."
        )
    return declared.fill_missing_fields(inferred) if inferred.size else inferred


def preprocess_batch(batch: Task, config: InputForm) -> Task:
    support, queries = (
        config.convert_batch(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (batch.support_x, batch.query_x)
    )
    return batch._replace(support_x=support, query_x=queries)


def convert_channels(batch: Task, config: InputForm) -> Task:
    """Return `batch` with `config.channels` channels, at its own image size."""
    if batch.support_x.shape[2] == config.channels:
        return batch
    return preprocess_batch(batch, replace(config, size=tuple(batch.support_x.shape[3:])))


def _iterate_from_start(source: Iterable[Task]) -> Generator[Task]:
    """Yield one pass over `source`. Its sampler, if any, starts at position 0, and is restored afterwards."""
    sampler = get_sampler(source)
    if sampler is None:
        yield from map(convert_to_task, source)
        return
    if isinstance(source, DataLoader):
        # Persistent workers would keep prefetching, and so advance the sampler after it is restored.
        source = copy.copy(source)
        vars(source)["persistent_workers"] = False
    state = sampler.state_dict()
    sampler.load_state_dict(state | {"position": 0})
    try:
        yield from map(convert_to_task, source)
    finally:
        sampler.load_state_dict(state)


def _slice_batches(batches: Iterable[Task], offset: int, indices: range) -> Iterator[Task]:
    """Yield the tasks at `indices`, where the first task of `batches` has index `offset`."""
    for batch in batches:
        selection = slice(max(0, indices.start - offset), indices.stop - offset)
        offset += len(batch.query_y)
        if offset > indices.start:
            yield Task(*(tensor[selection] for tensor in batch))
        if offset >= indices.stop:
            return


def _has_pixel_scale(batch: Task, sampler: PoolSampler) -> bool:
    """Return whether the views keep the [0, 1] scale. Additive noise keeps it, and normalization does not."""
    if sampler.pool.form.values != UNIT_RANGE:
        return False
    if InputForm.from_batch(batch.query_x.flatten(0, 1)).values == UNIT_RANGE or not sampler.has_rescaling():
        return True
    if not sampler.augment_support:
        raise ValueError(
            "The augmentation rescales the queries, as Normalize does, while the support stays in [0, 1]. Normalize in "
            "the backbone instead, so that inference does it too."
        )
    return False
