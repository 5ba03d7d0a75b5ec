"""What all plots share: figures, grids of images, and captions."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fewshot_unsup._utils.pixels import check_image_shape, convert_to_float
from fewshot_unsup._utils.validation import import_extra
from fewshot_unsup.images import Label
from fewshot_unsup.images.labels.values import REJECTION_LABEL

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Characters in a line of a file name, and in a whole file or class name.
_CAPTION_WIDTH = 21
_MAX_NAME_LENGTH = 3 * _CAPTION_WIDTH


def create_figure(rows: int, columns: int, inches: tuple[float, float]) -> tuple["Figure", list[Any]]:
    pyplot = import_extra("matplotlib.pyplot", "plots")
    figure, axes = pyplot.subplots(rows, columns, figsize=inches, squeeze=False, layout="constrained")
    pyplot.close(figure)  # Otherwise a notebook would show it twice, and a loop would leak figures.
    return figure, list(axes.flat)


def plot_grid(
    images: Tensor | Sequence[Tensor | None], columns: int, titles: Sequence[str], row_names: list[str]
) -> "Figure":
    """Plot `images` in row-major order. None leaves a cell empty."""
    rows = math.ceil(len(images) / columns)
    title_height = 0.16 * max((title.count("\n") + 1 for title in titles), default=0)
    cell_inches = 1.5 if any(len(title) > 12 for title in titles) else 1
    width = columns * cell_inches + (1.2 if row_names else 0.3)
    height = rows * cell_inches + math.ceil(len(titles) / columns) * title_height + 0.3
    figure, axes = create_figure(rows, columns, (width, height))
    for axis in axes:
        axis.set(xticks=[], yticks=[], frame_on=False)
    for axis, image in zip(axes, images, strict=False):
        if image is None:
            continue
        check_image_shape((len(images), *image.shape), "A plot")
        pixels = convert_to_float(torch.as_tensor(image).detach().cpu()).clamp(0, 1)
        axis.imshow(pixels.permute(1, 2, 0).numpy(), cmap="gray", vmin=0, vmax=1)
    for axis, title in zip(axes, titles, strict=False):
        axis.set_title(title, fontsize=8, parse_math=False)
    for axis, name in zip(axes[::columns], row_names, strict=False):
        axis.set_ylabel(name, fontsize=8, rotation=0, ha="right", va="center", parse_math=False)
    return figure


def format_label(label: Label | None) -> str:
    return wrap_name(REJECTION_LABEL if label is None else str(label))


def format_captions(paths: Sequence[Path] | None, indices: Sequence[int]) -> list[str]:
    """Return the file name of each image at `indices`, with enough parent directories to make it unique."""
    if not paths:
        return [f"image {index}" for index in indices]
    file_names = {paths[index].name for index in indices}
    same_name_paths = {path for path in paths if path.name in file_names}
    for depth in range(1, max(len(paths[index].parts) for index in indices) + 1):
        names = ["/".join(paths[index].parts[-depth:]) for index in indices]
        name_counts = Counter("/".join(path.parts[-depth:]) for path in same_name_paths)
        if all(name_counts[name] == 1 for name in names):
            break
    return [wrap_name(name) for name in names]


def shorten_name(name: str) -> str:
    half = (_MAX_NAME_LENGTH - 1) // 2
    return name if len(name) <= _MAX_NAME_LENGTH else name[:half] + "\N{HORIZONTAL ELLIPSIS}" + name[-half:]


def wrap_name(name: str) -> str:
    return textwrap.fill(shorten_name(name), _CAPTION_WIDTH, break_on_hyphens=False)
