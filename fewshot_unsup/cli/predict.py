"""`fewshot-unsup predict`."""

from pathlib import Path
from typing import Annotated

import typer

import fewshot_unsup as fu
from fewshot_unsup.cli import options


def predict_labels(
    directory: options.DirectoryArgument,
    labels: options.LabelsOption = options.DEFAULT_LABELS,
    images: Annotated[Path | None, typer.Option(help="Classify these images instead of the directory's own.")] = None,
    output: Annotated[Path, typer.Option(help="The CSV to write.")] = Path("predictions.csv"),
    sort_into: Annotated[Path | None, typer.Option(help="Also copy the images here, a subdirectory per class.")] = None,
    reject: Annotated[
        float,
        typer.Option(min=0, max=0.5, help="Leave outliers unlabelled, losing about this fraction of valid images."),
    ] = 0,
    distill: Annotated[
        bool, typer.Option("--distill", help="Classify --images with a student: several times faster, less accurate.")
    ] = False,
    encoder: options.EncoderOption = None,
    size: options.SizeOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Classify every image, from the labels so far. With --images, run it again to resume after an interruption."""
    from fewshot_unsup._utils.distributed import get_rank  # These import torch, which --help does not need.
    from fewshot_unsup.cli.student_cache import load_or_distill_classifier

    if images and not images.exists():
        raise FileNotFoundError(f"--images {images} does not exist.")
    if distill and not images:
        raise ValueError("--distill is for --images. The directory's own images are embedded already.")
    pool = options.learn_labeled_pool(directory, labels, encoder, size, cache)
    if distill:
        classifier = load_or_distill_classifier(pool, labels, options.get_learn_options(None, None, cache)["cache"])
        if get_rank() == 0:
            typer.echo(f"{classifier}\n")
    else:
        classifier = pool.adapt(labels)
    if images and not sort_into:
        summary = classifier.predict_to_csv(images, output, reject=reject, skip_unreadable=True)
        if get_rank() == 0:
            typer.echo(f"{summary}\n\nWrote {output}\n{summary.drift or ''}".rstrip())
    elif get_rank() == 0 and images:
        predictions = classifier.predict(images, reject=reject, skip_unreadable=True)
        _write_predictions(predictions, output, sort_into)
        _print_drift_report(predictions)
    elif get_rank() == 0:
        _write_predictions(classifier.predict(pool, reject=reject).apply_labels(labels), output, sort_into)
        typer.echo(pool.assess_labels(labels))


def _write_predictions(predictions: "fu.classify.Predictions", output: Path, sort_into: Path | None) -> None:
    predictions.to_csv(output)
    typer.echo(f"{predictions}\n\nWrote {output}")
    if sort_into:
        predictions.to_folders(sort_into)
        typer.echo(f"Copied the images into {sort_into}")


def _print_drift_report(predictions: "fu.classify.Predictions") -> None:
    from fewshot_unsup.classify.drift import MIN_DRIFT_BATCH_SIZE

    if predictions.drift_detector and len(predictions) >= MIN_DRIFT_BATCH_SIZE:
        typer.echo(predictions.detect_drift())
