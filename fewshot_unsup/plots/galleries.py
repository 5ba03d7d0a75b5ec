"""Grids of predicted or selected images."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup.classify import Predictions
from fewshot_unsup.images import ImageSource, InputForm, Picks, as_images
from fewshot_unsup.plots.figures import format_captions, format_label, plot_grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CLASS_ROWS = 30


def predictions(answers: Predictions, images: ImageSource | None = None, count: int = 24) -> "Figure":
    """Plot the first `count` images with their labels and file names. Pass the `images` unless they came from files.

    Raises:
        ValueError: If the images are needed, and are not given.

    Example:
        >>> figure = fu.plots.predictions(predictions, count=8)
    """
    indices = list(range(min(count, len(answers))))
    pixels, captions = _load_predicted_images(answers, images, indices)
    entries = zip(answers.labels, answers.confidence.tolist(), captions, strict=False)
    titles = [f"{format_label(label)}\n{confidence:.0%}\n{caption}" for label, confidence, caption in entries]
    return plot_grid(pixels, min(8, len(titles)), titles, [])


def classes(answers: Predictions, images: ImageSource | None = None, count: int = 8) -> "Figure":
    """Plot `count` random images of each of the 30 most predicted classes. Pass the `images` unless they were files.

    Raises:
        ValueError: If the images are needed, and are not given.

    Example:
        >>> figure = fu.plots.classes(predictions)
    """
    labels = answers.labels
    members = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(answers)).tolist():
        members[labels[index]].append(index)
    rows = sorted(members.items(), key=lambda row: -len(row[1]))[:_MAX_CLASS_ROWS]
    shown_indices = [index for _, indices in rows for index in indices[:count]]
    loaded = zip(*_load_predicted_images(answers, images, shown_indices), strict=True)
    cells = [next(loaded) if column < len(indices) else (None, "") for _, indices in rows for column in range(count)]
    pixels, titles = zip(*cells, strict=True)
    return plot_grid(pixels, count, titles, [f"{format_label(label)}\n{len(indices):,}" for label, indices in rows])


def picks(chosen: Picks) -> "Figure":
    """Plot the selected samples with their file names, numbered in the order in which `to_csv` adds the rows.

    Raises:
        ValueError: If the images are not available.

    Example:
        >>> figure = fu.plots.picks(pool.choose(4))
    """
    if chosen.paths:
        images = as_images(chosen.paths, InputForm(largest=128)).read_all()
    elif chosen.images:
        images = chosen.images.read_all(np.array(chosen.indices))
    else:
        raise ValueError("chosen has neither paths nor images. Use chosen.indices to look up the images.")
    captions = format_captions(chosen.all_paths, chosen.indices)
    titles = [f"{number}\n{caption}" for number, caption in enumerate(captions, 1)]
    return plot_grid(images, min(8, len(titles)), titles, [])


def _load_predicted_images(
    answers: Predictions, images: ImageSource | None, indices: list[int]
) -> tuple[Tensor, list[str]]:
    """Return the pixels and captions of the images at `indices` of the predictions."""
    # Skipped files have no prediction, so the indices would not match `images`.
    if answers.paths and (images is None or answers.skipped):
        pixels = as_images([answers.paths[index] for index in indices], InputForm(largest=96)).read_all()
        return pixels, format_captions(answers.paths, indices)
    if images is None:
        raise ValueError("These predictions did not come from files. Pass the images as well.")
    images = as_images(images)
    if max(indices) >= len(images):
        raise ValueError(f"There are {len(answers)} predictions but {len(images)} images. Pass all the images.")
    return images.take(np.array(indices), torch.device("cpu")), format_captions(answers.paths or images.paths, indices)
