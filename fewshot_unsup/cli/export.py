"""`fewshot-unsup export`."""

from pathlib import Path
from typing import Annotated

import typer

from fewshot_unsup.cli import options


def export_classifier(
    directory: options.DirectoryArgument,
    output: Annotated[Path, typer.Option(help="The file to write: .onnx, .pt2, or .fsu for Classifier.load.")],
    labels: options.LabelsOption = options.DEFAULT_LABELS,
    encoder: options.EncoderOption = None,
    size: options.SizeOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Write a model that classifies new images, from the labels so far."""
    if output.suffix not in (".onnx", ".pt2", ".fsu"):
        raise ValueError(f"--output must end in .onnx, .pt2 or .fsu, but got {output}.")
    classifier = options.learn_labeled_pool(directory, labels, encoder, size, cache).adapt(labels)
    if output.suffix == ".fsu":
        classifier.save(output)
    else:
        classifier.export(output)
    typer.echo(f"Wrote {output}, with the classes {', '.join(map(str, classifier.classes))}")
