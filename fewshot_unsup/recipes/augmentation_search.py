"""Selects an augmentation for a set of images by successive halving."""

import math
from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import NamedTuple

import torch

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.transforms import Transform
from fewshot_unsup._utils.validation import check_positive
from fewshot_unsup.images import ImageSource, as_images
from fewshot_unsup.images.sources import load_into_memory
from fewshot_unsup.learning import Evaluation, MetaLearner
from fewshot_unsup.learning.data import prepare_validation_tasks
from fewshot_unsup.methods import ProtoNet
from fewshot_unsup.nn import Conv4
from fewshot_unsup.sampling import TaskSampler
from fewshot_unsup.task import Task

_VALIDATION_TASK_COUNT = 500


class Ranked(NamedTuple):
    """A candidate, with its validation result after the last round that it took part in."""

    name: str
    result: Evaluation
    rounds: int


def rank_augmentations(
    images: ImageSource,
    candidates: Mapping[str, Transform],
    validation: Iterable[Task],
    *,
    minutes: float,
    seed: int = 0,
) -> list[Ranked]:
    """Rank augmentations by validation accuracy after short self-supervised runs from the same initial weights.

    This is successive halving: each round divides its time among the remaining candidates, then drops the worse half.

    Args:
        images: Any source of unlabeled images.
        candidates: Two or more augmentations, by name.
        validation: Labeled tasks, such as a `LabeledTaskSampler` over a few examples.
        minutes: The budget for the whole search.
        seed: Fixes the initial weights and the tasks.

    Returns:
        Each candidate's name and validation result, best first.

    Raises:
        ValueError: With fewer than two candidates, or self-supervised validation tasks.

    Example:
        >>> candidates = {"ours": fu.Augmentation.handwriting(), "crops": fu.augment.Crop(4)}
        >>> real_tasks = fu.LabeledTaskSampler(validation)
        >>> best, *_ = fu.recipes.rank_augmentations(train.images, candidates, real_tasks, minutes=2)
    """
    check_positive(minutes=minutes)
    if not isinstance(candidates, Mapping) or len(candidates) < 2:
        raise ValueError("candidates must be a dict of two or more augmentations by name.")
    pool = load_into_memory(as_images(images))
    image_count, channels = pool.shape[:2]
    validation = prepare_validation_tasks(validation, _VALIDATION_TASK_COUNT)
    deadline = perf_counter() + 60 * minutes
    runs = {}
    for name, augmentation in candidates.items():
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seed))
            learner = MetaLearner(ProtoNet(Conv4(channels), "cosine"), lr=6e-3)
        tasks = TaskSampler(
            pool, augmentation, ways=min(64, image_count), augment_support=True, batch_size=1, seed=seed
        )
        runs[name] = learner, tasks

    round_count = math.ceil(math.log2(len(runs)))
    remaining = list(runs)
    ranking: list[Ranked] = []
    for round_index in range(round_count):
        remaining_seconds = distributed.gather_objects(deadline - perf_counter())[0]
        seconds = remaining_seconds / (round_count - round_index) / len(remaining)
        results = []
        for name in remaining:
            learner, tasks = runs[name]
            learner.fit(tasks, minutes=max(seconds, 1e-3) / 60, progress=False)
            results.append(Ranked(name, learner.evaluate(validation, _VALIDATION_TASK_COUNT), round_index + 1))
        results.sort(key=lambda entry: -entry.result.accuracy)
        keep_count = math.ceil(len(results) / 2) if round_index + 1 < round_count else 0
        remaining = [entry.name for entry in results[:keep_count]]
        ranking = results[keep_count:] + ranking
    return ranking
