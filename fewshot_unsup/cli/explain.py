"""`fewshot-unsup explain`."""

from pathlib import Path
from typing import Annotated

import typer

import fewshot_unsup as fu
from fewshot_unsup.cli import options


def explain_predictions(
    directory: options.DirectoryArgument,
    images: Annotated[list[Path], typer.Argument(help="The image files to explain.")],
    labels: options.LabelsOption = options.DEFAULT_LABELS,
    plot: Annotated[
        Path | None, typer.Option(help="Also write their heat maps to this picture, such as why.png.")
    ] = None,
    encoder: options.EncoderOption = None,
    size: options.SizeOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Show each image's prediction, and the labelled images that are nearest to it."""
    if plot and plot.exists():
        raise FileExistsError(f"--plot {plot} exists already. Pass a new name.")
    pool = options.learn_labeled_pool(directory, labels, encoder, size, cache)
    explanations = pool.adapt(labels).explain_predictions(images)
    for explanation in explanations:
        typer.echo(f"{explanation.path}: {explanation.label} ({explanation.probability:.0%})")
        for example in explanation.neighbors:
            typer.echo(f"  near {example.name} ({example.label})")
    if plot:
        fu.plots.explanations(explanations).savefig(plot)
