"""Self-supervised pretraining on unlabeled images."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import torch
from torch import nn

from fewshot_unsup._utils.device import Precision
from fewshot_unsup._utils.pixels import check_image_shape
from fewshot_unsup._utils.validation import check_choice, check_counts
from fewshot_unsup.images import Images, ImageSource, InputForm, as_images
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.preprocessing import UNIT_RANGE
from fewshot_unsup.images.sources import load_into_memory
from fewshot_unsup.learning import MetaLearner
from fewshot_unsup.learning.trainer import LogCallback
from fewshot_unsup.nn.backbones.input_config import get_declared_config
from fewshot_unsup.recipes.presets import handwriting, photo
from fewshot_unsup.sampling import NeighbourTaskSampler
from fewshot_unsup.task import Task

_RECIPES = {"handwriting": handwriting, "photo": photo}


def pretrain(
    images: ImageSource,
    kind: Literal["handwriting", "photo"],
    *,
    backbone: nn.Module | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    validation: Iterable[Task] | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    log: LogCallback | None = None,
    device: torch.device | str | None = None,
    precision: Precision = "auto",
) -> MetaLearner:
    """Train a `ContrastiveProtoNet` with no labels, for `minutes` or for `steps`.

    Args:
        images: Any source of images, of any size, as uint8 or as floats in [0, 1].
        kind: "handwriting" for characters and sketches, in light or dark ink, or "photo".
        backbone: Any module that maps images to features, instead of Conv4. It is trained in place. If it is
            frozen, a linear layer after it is trained.
        minutes: The budget in wall-clock time.
        steps: The budget in steps.
        seed: Fixes the initial weights and the tasks.
        validation: As for `MetaLearner.fit`, like the three below.
        checkpoint: A file to save to and resume from.
        progress: Show a progress bar.
        log: Receives each step's metrics.
        device: By default a GPU if there is one.
        precision: The backbone's compute precision, as for `MetaLearner`.

    Returns:
        The trained learner.

    Raises:
        ValueError: Unless exactly one budget is given, and there are at least two images.
        UnreadableImagesError: If a file cannot be decoded.

    Example:
        >>> classifier = fu.recipes.pretrain("unlabelled/", "handwriting", minutes=10).adapt("labelled/")
    """
    check_choice("kind", kind, _RECIPES)
    check_counts(0, seed=seed)
    pool = load_training_images(images, backbone, progress)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        default_learner, tasks = _RECIPES[kind](pool, backbone, seed=seed)
        learner = MetaLearner(
            default_learner.method,
            lr=default_learner.lr,
            weight_decay=default_learner.weight_decay,
            optimizer=default_learner.optimizer_name,
            device=device,
            precision=precision,
        )
        learner.fit(
            tasks,
            steps=steps,
            minutes=minutes,
            validation=validation,
            checkpoint=checkpoint,
            progress=progress,
            log=log,
        )
    return learner


def load_training_images(images: ImageSource, backbone: nn.Module | None = None, progress: bool = False) -> Images:
    """Return the images, no larger than the training size, and decoded once if they fit in memory."""
    declared = get_declared_config(backbone)
    max_size = declared.largest or (84 if backbone is None else 224)
    config = images.form if isinstance(images, Images) else InputForm()
    channels = declared.channels or config.channels
    pool = as_images(images, replace(config, channels=channels, size=None, values=UNIT_RANGE, largest=max_size))
    check_image_shape(pool.shape, "pretrain")
    check_counts(2, **{"The number of images": len(pool)})
    pool.check_sample()
    return load_into_memory(pool, progress)


def refreshing(tasks: NeighbourTaskSampler, learner: MetaLearner, log: LogCallback | None = None) -> LogCallback:
    """Create a `log` callback that refreshes the neighbors of a sampler that a generator hides from `fit`.

    Returns:
        A function to pass as `log=`. It forwards the metrics to `log`.

    Example:
        >>> neighbours = fu.NeighbourTaskSampler(train.images, fu.Augmentation.handwriting(), ways=16)
        >>> batches = (batch.to("cpu") for batch in neighbours)
        >>> history = learner.fit(batches, steps=1000, log=fu.recipes.refreshing(neighbours, learner))
    """

    def refresh_neighbors(metrics: dict[str, float]) -> None:
        if "progress" in metrics:
            tasks.follow(learner.embed, int(metrics["step"]), metrics["progress"])
        if log:
            log(metrics)

    return refresh_neighbors
