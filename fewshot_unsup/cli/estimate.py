"""`fewshot-unsup estimate`."""

from pathlib import Path
from typing import Annotated

import typer

from fewshot_unsup.cli import options

_AUDIT_SIZE = 100


def estimate_proportions(
    directory: options.DirectoryArgument,
    labels: options.LabelsOption = options.DEFAULT_LABELS,
    audit: Annotated[
        Path, typer.Option(help="Labels of a random sample, from the page's Measure view. Created blank if missing.")
    ] = Path("audit.csv"),
    by_directory: Annotated[bool, typer.Option("--by-directory", help="Also estimate each subdirectory.")] = False,
    encoder: options.EncoderOption = None,
    size: options.SizeOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Estimate each class's proportion, precision and recall, with 95% intervals."""
    pool = options.learn_labeled_pool(directory, labels, encoder, size, cache)
    predictions = pool.adapt(labels).predict(pool).apply_labels(labels)
    if not audit.exists():
        predictions.audit(_AUDIT_SIZE).to_csv(audit)
        raise ValueError(
            f"{audit} did not exist. It now lists a random sample: fill in its labels, and run this again."
        )
    root = directory.absolute()
    groups = [path.parent.relative_to(root).as_posix() for path in pool.paths or ()] if by_directory else None
    estimate = predictions.estimate_proportions(audit, groups)
    typer.echo(f"{estimate}\n\n{predictions.compute_metrics(audit)}")
