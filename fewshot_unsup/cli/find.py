"""`fewshot-unsup find`."""

from pathlib import Path
from typing import Annotated

import typer

from fewshot_unsup.cli import options


def find_images(
    directory: options.DirectoryArgument,
    class_name: Annotated[str, typer.Argument(help="A class with at least one labelled image.")],
    labels: options.LabelsOption = options.DEFAULT_LABELS,
    count: Annotated[int, typer.Option(min=1, help="How many images to list.")] = 10,
    copy_to: Annotated[Path | None, typer.Option(help="Also copy them into this directory.")] = None,
    encoder: options.EncoderOption = None,
    size: options.SizeOption = None,
    cache: options.CacheOption = None,
) -> None:
    """List the unlabelled images that are most likely to be of one class, the likeliest first."""
    pool = options.learn_labeled_pool(directory, labels, encoder, size, cache)
    picks = pool.find_images(class_name, count, labels=labels)
    for path in picks.paths or ():
        typer.echo(path)
    if copy_to:
        picks.copy_to(copy_to)
