"""Plots that summarize a whole pool or audit."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from fewshot_unsup._utils.validation import import_extra
from fewshot_unsup.classify import HeldOut, Predictions
from fewshot_unsup.images import Label, LabelTable
from fewshot_unsup.images.labels.tables import read_table
from fewshot_unsup.plots.figures import create_figure, shorten_name
from fewshot_unsup.pool.pool import Pool
from fewshot_unsup.statistics import Metrics, ProportionEstimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TSNE_POINTS = 2000
# A confusion matrix has cells of 0.4 inches up to this width, and then shrinks them.
_MAX_MATRIX_INCHES = 12
_MAX_CLASSES_WITH_COUNTS = 40
_MAX_CLASSES_WITH_NAMES = 160


def pool(images: Pool, labels: LabelTable | None = None, answers: Predictions | None = None) -> "Figure":
    """Plot a t-SNE of up to 2,000 of a pool's images, colored by the `answers`, with stars for the `labels`.

    Raises:
        ValueError: If the predictions are for other images.

    Example:
        >>> figure = fu.plots.pool(pool, answers=predictions)
    """
    if answers is not None and len(answers) != len(images):
        raise ValueError(f"answers must be classifier.predict(pool), with {len(images)} rows, but has {len(answers)}.")
    known_labels = {} if labels is None else read_table(labels, images.paths, len(images), images.hashes).by_index
    rows = sorted({*np.random.default_rng(0).permutation(len(images))[:_MAX_TSNE_POINTS].tolist(), *known_labels})
    tsne = import_extra("sklearn.manifold", "plots").TSNE(perplexity=min(30, len(rows) / 4), random_state=0)
    coordinates = dict(zip(rows, tsne.fit_transform(images.embedded[rows].flatten(1).numpy()), strict=True))
    predicted_labels = answers.labels if answers else None
    predicted = {row: predicted_labels[row] if predicted_labels else None for row in rows}
    names = [
        name for name, _ in Counter([*predicted.values(), *known_labels.values()]).most_common() if name is not None
    ]
    palette = import_extra("matplotlib", "plots").colormaps["tab10" if len(names) <= 10 else "tab20"]
    colors: dict[Label | None, object] = {name: palette(rank % palette.N) for rank, name in enumerate(names)}
    figure, [axis] = create_figure(1, 1, (7.5, 5))

    def scatter_points(point_labels: Mapping[int, Label | None], **style: object) -> None:
        points = np.reshape([coordinates[row] for row in point_labels], (-1, 2))
        axis.scatter(
            *points.T, color=[colors.get(label, "lightgrey") for label in point_labels.values()] or None, **style
        )

    scatter_points(predicted, s=8, linewidths=0)
    scatter_points(known_labels, s=90, marker="*", edgecolors="black")
    handles = {str(name): axis.scatter([], [], color=colors[name]) for name in sorted(names[:20], key=str)}
    if handles:
        legend = figure.legend(
            list(handles.values()), list(handles), loc="outside right center", frameon=False, fontsize=8
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    axis.set(xticks=[], yticks=[], frame_on=False)
    return figure


def confusion(results: HeldOut | Metrics) -> "Figure":
    """Plot the confusion matrix of an audit's `Metrics`, or of `Classifier.held_out` (cross-validation).

    Examples chosen by active learning are not a random sample, so their diagonal is no estimate of accuracy. If
    `results.picked`, the plot shows only which classes were confused.

    Example:
        >>> figure = fu.plots.confusion(learner.adapt("labelled/").held_out)
    """
    class_count = len(results.classes)
    is_chosen = isinstance(results, HeldOut) and results.picked
    counts = np.ma.masked_array(np.asarray(results.confusion), np.eye(class_count, dtype=bool) & is_chosen)
    max_count = max(1, counts.filled(0).max())
    inches = min(0.4 * class_count, _MAX_MATRIX_INCHES)
    figure, [axis] = create_figure(1, 1, (3.5 + inches, 3 + inches))
    colormap = import_extra("matplotlib", "plots").colormaps["Blues"].with_extremes(bad="lightgrey")
    image = axis.imshow(counts, cmap=colormap, vmin=0, vmax=max_count)
    if class_count <= _MAX_CLASSES_WITH_COUNTS:
        for row, column in np.argwhere(counts.filled(0)):
            color = "white" if counts[row, column] > max_count / 2 else "black"
            axis.text(column, row, counts[row, column], ha="center", va="center", color=color)
    else:
        figure.colorbar(image, label="examples", shrink=0.5)
    if class_count <= _MAX_CLASSES_WITH_NAMES:  # Otherwise the ticks are indices into `results.classes`.
        names = [shorten_name(str(name)) for name in results.classes]
        style = {"fontsize": min(10, 65 * inches / class_count), "parse_math": False}
        axis.set_xticks(range(class_count), names, rotation=90, **style)
        axis.set_yticks(range(class_count), names, **style)
    if is_chosen:
        figure.suptitle("Disagreements among chosen labels\nTo estimate accuracy, label predictions.audit()", size=10)
        axis.set(xlabel="predicted from the other labels", ylabel="label")
    else:
        source = "Cross-validation on" if isinstance(results, HeldOut) else "An audit of"
        figure.suptitle(f"{source} {counts.sum():,} examples", size=10)
        axis.set(xlabel="predicted", ylabel="true")
    return figure


def proportions(estimate: ProportionEstimate) -> "Figure":
    """Plot each class's proportion with its 95% interval, for each group if there are groups.

    Example:
        >>> predictions.audit(10).to_csv("audit.csv")  # Fill it in.
        >>> figure = fu.plots.proportions(predictions.estimate_proportions("audit.csv"))
    """
    groups = estimate.groups or {None: estimate}
    class_count = len(estimate.estimates)
    height = min(1.2 + class_count * (0.15 + 0.12 * len(groups)), 3 * _MAX_MATRIX_INCHES)
    figure, [axis] = create_figure(1, 1, (7, height))
    handles = []
    for position, group in enumerate(groups.values()):
        values, lows, highs = 100 * np.array(list(group.estimates.values())).T
        offset = 0.7 * ((position + 0.5) / len(groups) - 0.5)
        errors = [values - lows, highs - values]
        handles.append(axis.errorbar(values, np.arange(class_count) + offset, xerr=errors, fmt="o", markersize=4))
    axis.set_yticks(range(class_count), [shorten_name(str(name)) for name in estimate.estimates], parse_math=False)
    axis.set(xlabel="% of images, with 95% interval", xlim=(0, None), ylim=(class_count - 0.5, -0.5))
    axis.grid(axis="x", alpha=0.3)
    if estimate.groups:
        legend = figure.legend(handles, list(map(str, groups)), loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
