"""The images that show a batch's drift most strongly."""

from typing import TYPE_CHECKING

import numpy as np

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.classify import DriftReport
from fewshot_unsup.images import ImageSource, InputForm, as_images
from fewshot_unsup.plots.figures import format_captions, plot_grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def drift(report: DriftReport, images: ImageSource | None = None, count: int = 8) -> "Figure":
    """Plot the `count` images that show the change most, above those that show it least.

    Pass all the `images` that were predicted, unless they came from files.

    Raises:
        ValueError: If the images are needed, and are not given.

    Example:
        >>> classifier = fu.Pool.learn("unlabelled/").adapt({"0.jpg": "oak", "1.jpg": "birch"})
        >>> figure = fu.plots.drift(classifier.detect_drift("labelled/"))
    """
    check_counts(count=count)
    count = min(count, len(report.scores) // 2)
    order = report.scores.argsort(descending=True, stable=True).tolist()
    rows = order[:count] + order[-count:]
    if report.paths:
        pixels = as_images([report.paths[row] for row in rows], InputForm(largest=96)).read_all()
        captions = format_captions(report.paths, rows)
    elif images is not None:
        indices = [report.indices[row] for row in rows]
        pixels = as_images(images).read_all(np.array(indices))
        captions = format_captions(None, indices)
    else:
        raise ValueError("report did not come from files. Pass the images as well.")
    figure = plot_grid(pixels, count, captions, ["most changed", "least changed"])
    figure.suptitle(f"{'Drift' if report.is_drifted else 'No drift'} (p = {report.p_value:.2g})")
    return figure
