"""Plots of tasks, augmentations and training."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.transforms import Transform, make_per_image_transform
from fewshot_unsup.images import ImageSource, as_images
from fewshot_unsup.learning import History
from fewshot_unsup.plots.figures import create_figure, plot_grid
from fewshot_unsup.task import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_COLUMNS = 12


def task(batch: Task, index: int = 0) -> "Figure":
    """Plot one task of a batch: a column for each of its first classes, with the support above the queries.

    Example:
        >>> fu.plots.task(tasks.draw(0)).savefig("task.png")
    """
    support_x, support_y, query_x, query_y = (part[index] for part in batch)
    classes = support_y.unique()[:_MAX_COLUMNS]
    rows = []
    names = []
    for name, x, y in [("support", support_x, support_y), ("query", query_x, query_y)]:
        members = [x[y == label] for label in classes]
        for row in range(min(5, *map(len, members))):
            rows.append(torch.stack([images[row] for images in members]))
            names.append(name)
    return plot_grid(torch.cat(rows), len(classes), [f"class {label}" for label in classes.tolist()], names)


def views(augmentation: Transform, images: ImageSource, count: int = 8) -> "Figure":
    """Plot the first few images, each with `count` of its views below it.

    Example:
        >>> figure = fu.plots.views(fu.Augmentation.handwriting(), train.images[:4], count=2)
    """
    images = as_images(images)
    originals = images.take(np.arange(min(_MAX_COLUMNS, len(images))), torch.device("cpu"))
    augmented = make_per_image_transform(augmentation)(originals.repeat(count, 1, 1, 1))
    return plot_grid([*originals, *augmented], len(originals), [], ["original"] + ["view"] * count)


def history(record: History) -> "Figure":
    """Plot the training loss and, if there was any, the validation accuracy with its interval.

    Example:
        >>> figure = fu.plots.history(learner.history)
    """
    panel_count = 2 if record.validation else 1
    figure, axes = create_figure(1, panel_count, (4.5 * panel_count, 3))
    axes[0].plot(range(1, record.steps + 1), record.training_loss, linewidth=0.7)
    axes[0].set(xlabel="step", ylabel="loss on training tasks")
    if record.validation:
        accuracy, ci95 = zip(*((100 * r.accuracy, 100 * r.ci95) for r in record.validation.values()), strict=True)
        axes[1].errorbar(list(record.validation), accuracy, ci95, marker="o", capsize=2)
        axes[1].set(xlabel="step", ylabel="validation accuracy (%)")
    return figure


def weights(values: Tensor, names: Sequence[str] | None = None) -> "Figure":
    """Plot a selector's weights (d,) for one task.

    Raises:
        ValueError: If they have a task axis.

    Example:
        >>> figure = fu.plots.weights(torch.tensor([1.0, 0.1]), names=["length", "weekday"])
    """
    if values.ndim != 1:
        raise ValueError(f"This plots the weights (d,) of one task, but got {tuple(values.shape)}. Pass weights[0].")
    figure, [axis] = create_figure(1, 1, (6, 2.5))
    axis.bar(range(len(values)), values.tolist())
    axis.set(xlabel="feature", ylabel="weight")
    if names is not None:
        axis.set_xticks(range(len(values)), names, rotation=45, ha="right", parse_math=False)
    return figure
