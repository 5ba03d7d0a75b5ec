"""Heat maps of the patches that decided a prediction, beside the nearest labeled examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from fewshot_unsup._utils.validation import import_extra
from fewshot_unsup.classify.explanations import Explanation, LabeledExample
from fewshot_unsup.images import Images, ImageSource, InputForm, as_images, hash_file
from fewshot_unsup.plots.figures import format_label, plot_grid, wrap_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROWS = 30
_THUMBNAIL_CONFIG = InputForm(largest=160)
_MAX_OPACITY = 0.85


def explanations(results: Sequence[Explanation], examples: ImageSource | None = None) -> "Figure":
    """Plot a row for each of the first 30 `results`: the image, its heat map, and its nearest labeled examples.

    Red patches are evidence for the predicted class, and blue ones against it.

    Args:
        results: From `Classifier.explain_predictions`.
        examples: The images among which the labeled ones are. It is needed if they were in memory, or if the classifier
            was loaded from a file. An example that is not found has only its title.

    Raises:
        ValueError: If `results` is empty, or is of feature vectors.

    Example:
        >>> figure = fu.plots.explanations(classifier.explain_predictions(["a.jpg", "b.png"]))
    """
    results = results[:_MAX_ROWS]
    heat_maps = [result.heat_map for result in results if result.heat_map is not None]
    if not heat_maps:
        raise ValueError("results has no heat map to plot. Pass the explanations of one or more images.")
    source = None if examples is None else as_images(examples, _THUMBNAIL_CONFIG)
    cells: list[Tensor | None] = []
    titles = []
    for index, result in enumerate(results):
        cells += [result.image, result.image.mean(0, keepdim=True)]
        titles += [
            _format_name(result.path or index),
            f"predicted\n{format_label(result.label)}\n{result.probability:.0%}",
        ]
        for example in result.neighbors:
            cells.append(_load_example(example, source))
            titles.append(f"labelled\n{format_label(example.label)}\n{_format_name(example.name)}")
    column_count = len(cells) // len(results)
    figure = plot_grid(cells, column_count, titles, [])
    for axis, heat_map in zip(figure.axes[1::column_count], heat_maps, strict=True):
        _overlay_heat_map(axis, heat_map.numpy())
    return figure


def _format_name(name: Path | int) -> str:
    return wrap_name(name.name) if isinstance(name, Path) else f"image {name}"


def _load_example(example: LabeledExample, source: Images | None) -> Tensor | None:
    """Return the pixels of `example`, from `source` or else from its own file, or None if neither has them."""
    name = example.name
    if isinstance(name, int):
        return source.read_all(np.array([name]))[0] if source is not None and name < len(source) else None
    for path in [*((source and source.paths) or ()), name]:
        if path.name == name.name and path.is_file() and example.content_hash in ("", hash_file(path)):
            return as_images([path], _THUMBNAIL_CONFIG).read_all()[0]
    return None


def _overlay_heat_map(axis: Any, heat_map: np.ndarray) -> None:
    relative = heat_map / (np.abs(heat_map).max() or 1)
    colors = import_extra("matplotlib", "plots").colormaps["bwr"]((relative > 0).astype(float))
    colors[..., 3] = _MAX_OPACITY * np.abs(relative)
    axis.imshow(colors, extent=axis.images[0].get_extent(), interpolation="nearest")
