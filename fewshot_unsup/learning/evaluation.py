"""Measures a method's accuracy on many tasks."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np
import scipy
import torch
from torch import Tensor

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.overrides import is_overridden
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.classify.transduction import detect_transduction
from fewshot_unsup.images import InputForm
from fewshot_unsup.learning.data import (
    CachedTasks,
    draw_batches,
    get_indexable_sampler,
    get_sampler,
    preprocess_batch,
    read_batches,
)
from fewshot_unsup.methods import Method, MetricMethod
from fewshot_unsup.methods.base import check_labels
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.sampling import PoolSampler
from fewshot_unsup.task import Task

# Larger forward passes are no faster.
_MAX_TASKS_PER_PASS = 32
# The number of feature values that are compared in one pass.
_MAX_FEATURE_VALUES = 2**19


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Accuracy over many tasks, as fractions.

    Attributes:
        per_task: (tasks,) the fraction of each task's queries that were classified correctly.
        transductive: Whether one query can change another's prediction. It is tested on the first task.
        made_up: Whether the tasks were self-supervised. The accuracy then does not apply to real classes.
        omitted_class_count: The number of classes that the sampler omitted because they had too few examples.
        per_seed: The accuracy of each training seed, if `compare` averaged `per_task` over several.
    """

    per_task: Tensor
    transductive: bool = False
    made_up: bool = False
    omitted_class_count: int = 0
    per_seed: tuple[float, ...] = ()

    @property
    def accuracy(self) -> float:
        """The mean over tasks."""
        return float(self.per_task.mean())

    @property
    def ci95(self) -> float:
        """The half-width of the mean's 95% confidence interval, over tasks from these classes and over `per_seed`."""
        return compute_ci95([self.per_task], [self.per_seed])

    def __repr__(self) -> str:
        details = [f"{len(self.per_task):,} {'self-supervised ' if self.made_up else ''}tasks"]
        details.append("transductive" if self.transductive else "inductive")
        if self.omitted_class_count:
            details.append(format_omitted_classes(self.omitted_class_count))
        return f"{100 * self.accuracy:.2f}% ± {100 * self.ci95:.2f} ({', '.join(details)})"


def format_omitted_classes(class_count: int) -> str:
    return f"{class_count:,} undersized {'class' if class_count == 1 else 'classes'} omitted"


def compute_ci95(task_samples: Sequence[Tensor], seed_samples: Sequence[Sequence[float]]) -> float:
    """Return the half-width of the 95% confidence interval of a mean accuracy, or of a difference between two.

    Each independent source of variance has a half-width, and they add in quadrature.

    Args:
        task_samples: For each domain, the value (tasks,) on each task. The domains have equal weight in the mean.
        seed_samples: For each model in the estimate, the accuracy of each seed. Seeds are few, so they use Student's t.
    """
    half_widths = []
    for values in task_samples:
        standard_error = float(values.std()) / math.sqrt(len(values)) if len(values) > 1 else math.inf
        half_widths.append(1.96 * standard_error / len(task_samples))
    for accuracies in seed_samples:
        if len(accuracies) > 1:
            quantile = scipy.stats.t.ppf(0.975, len(accuracies) - 1)
            half_widths.append(quantile * statistics.stdev(accuracies) / math.sqrt(len(accuracies)))
    return math.hypot(*half_widths)


def evaluate_method(method: Method, runner: InferenceRunner, source: Iterable[Task], tasks: int) -> Evaluation:
    """Score the first `tasks` tasks of `source`. A sampler is read from its start, and keeps its position."""
    check_counts(tasks=tasks)
    sampler = source.sampler if isinstance(source, CachedTasks) else get_sampler(source)
    # Each rank takes a contiguous shard, so that concatenating their scores keeps the order.
    shard_size = math.ceil(tasks / distributed.get_world_size())
    start = shard_size * distributed.get_rank()
    accuracies, transductive = _score_shard(method, runner, source, range(start, min(start + shard_size, tasks)))
    per_task = torch.tensor(list(chain.from_iterable(distributed.gather_objects(accuracies))), dtype=torch.float64)
    if len(per_task) == 0:
        raise ValueError("There are no tasks to evaluate. Pass a sampler or a list, not an exhausted iterator.")
    transductive = any(distributed.gather_objects(transductive))
    if sampler is None:
        return Evaluation(per_task, transductive)
    return Evaluation(per_task, transductive, sampler.made_up, len(sampler.omitted_classes))


def _score_shard(
    method: Method, runner: InferenceRunner, source: Iterable[Task], shard: range
) -> tuple[list[float], bool]:
    """Return the accuracy on each task of `shard`, and whether the method is transductive."""
    pool_sampler = _get_unaugmented_sampler(source)
    if pool_sampler:
        source = pool_sampler = pool_sampler.apply_config(method.input_form())
    with closing(read_batches(source, shard, runner.device)) as raw_batches:
        batches = _shuffle_queries((_preprocess_for_method(method, batch) for batch in raw_batches), shard.start)
        first_batch = next(batches, None)
        if first_batch is None:
            return [], method.transductive
        transductive = method.transductive or _is_transductive(method, runner, first_batch)
        can_cache_features = not (transductive or is_overridden(method, MetricMethod, "forward", "prepare", "solve"))
        if pool_sampler and isinstance(method, MetricMethod) and can_cache_features:
            scores = _score_cached_features(method, runner, pool_sampler, shard)
        else:
            scores = _score_batches(method, runner, chain([first_batch], batches))
        # A list of floats, since keeping a small tensor for each batch would fragment the heap.
        return list(chain.from_iterable(score.tolist() for score in scores)), transductive


def _get_unaugmented_sampler(source: Iterable[Task]) -> PoolSampler | None:
    """Return the sampler of `source` if its tasks hold exactly the pool's examples at `sampler.sources`."""
    sampler = get_indexable_sampler(source)
    if not isinstance(sampler, PoolSampler) or is_overridden(sampler, PoolSampler, "draw", "make", "sources"):
        return None
    return sampler if sampler.augmentation is None else None


def _shuffle_queries(batches: Iterable[Task], seed: int) -> Iterator[Task]:
    """Permute each task's queries, which are usually sorted by class, so that their order does not leak the labels."""
    rng = np.random.default_rng(seed)
    for support_x, support_y, query_x, query_y in batches:
        if query_y.shape != query_x.shape[:2]:
            raise ValueError(f"Each query needs one label, {tuple(query_x.shape[:2])}, but got {tuple(query_y.shape)}.")
        order = torch.from_numpy(rng.random(query_y.shape).argsort(1)).to(query_y.device)
        task_indices = torch.arange(len(order), device=order.device)[:, None]
        yield Task(support_x, support_y, query_x[task_indices, order], query_y[task_indices, order])


def _preprocess_for_method(method: Method, batch: Task) -> Task:
    support = batch.support_x.flatten(0, 1)
    config = method.input_form().fill_missing_fields(InputForm.from_batch(support))
    config.check_values(support)
    return preprocess_batch(batch, config)


def _is_transductive(method: Method, runner: InferenceRunner, batch: Task) -> bool:
    support_x, support_y, query_x = method.prepare(batch.support_x[:1], batch.support_y[:1], batch.query_x[:1])
    with runner.use_eval_mode():
        return detect_transduction(method, method.adapt(support_x, support_y), query_x[0])


def _score_batches(method: Method, runner: InferenceRunner, batches: Iterable[Task]) -> Iterator[Tensor]:
    for _, group in groupby(batches, _get_layout):
        for task in _rebatch_tasks(method, group):
            with runner.use_eval_mode():
                logits = method(task.support_x, task.support_y, task.query_x)
            yield _compute_accuracy(logits, task.query_y)


def _get_layout(batch: Task) -> object:
    """Return what batches must have in common to be concatenated."""
    return [(tensor.shape[1:], tensor.dtype) for tensor in batch], int(batch.support_y.max())


def _rebatch_tasks(method: Method, batches: Iterable[Task]) -> Iterator[Task]:
    """Split large batches and concatenate small ones, whose forward passes are mostly Python overhead."""
    pending: list[Task] = []
    for batch in batches:
        with torch.no_grad():
            tasks_per_pass = method.tasks_per_pass(batch)
        has_capacity = (len(pending) + 2) * len(batch.query_y) <= min(tasks_per_pass, _MAX_TASKS_PER_PASS)
        if has_capacity:
            pending.append(Task.join([batch]))  # A copy, since a loader may reuse its buffer.
            continue
        joined = Task.join([*pending, batch]) if pending else batch
        yield from joined.split(tasks_per_pass)
        pending = []
    if pending:
        yield Task.join(pending)


def _score_cached_features(
    method: MetricMethod, runner: InferenceRunner, sampler: PoolSampler, indices: range
) -> Iterator[Tensor]:
    """Embed each example once. The tasks here hold indices: first into the pool, then into `features`."""
    batches = draw_batches(sampler.sources, sampler.batch_size, indices)
    groups = [Task.join(list(group)) for _, group in groupby(batches, _get_layout)]
    is_used = torch.zeros(len(sampler.pool), dtype=torch.bool)
    for group in groups:
        is_used[group.support_x] = is_used[group.query_x] = True
    features = runner.map_images(method.features, sampler.pool, np.flatnonzero(is_used.numpy()))
    feature_rows = is_used.cumsum(0) - 1
    for group in _shuffle_queries(groups, indices.start):
        support_rows, query_rows = feature_rows[group.support_x], feature_rows[group.query_x]
        ways = int(group.support_y.max()) + 1
        support_count = support_rows.shape[1]
        values_per_task = (support_count + query_rows.shape[1]) * max(features.shape[1], support_count)
        tasks = Task(support_rows, group.support_y, query_rows, group.query_y).to(runner.device)
        for task in tasks.split(max(1, _MAX_FEATURE_VALUES // values_per_task)):
            with runner.use_eval_mode():
                logits = method.classify(features[task.support_x], task.support_y, features[task.query_x], ways)
            yield _compute_accuracy(logits, task.query_y)


def _compute_accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    check_labels(logits, labels.cpu())
    if logits.isnan().any():
        raise FloatingPointError("The method returned NaN logits. Check the inputs for NaN, or lower inner_lr.")
    return (logits.argmax(-1) == labels).sum(1).cpu().double() / labels.shape[1]
