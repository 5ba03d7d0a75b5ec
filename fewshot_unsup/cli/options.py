"""The arguments that the commands share, and the pool that they describe."""

from pathlib import Path
from typing import Annotated, Any

import typer
from platformdirs import user_cache_path

import fewshot_unsup as fu

DEFAULT_LABELS = Path("labels.csv")

DirectoryArgument = Annotated[Path, typer.Argument(help="The directory of images, with all its subdirectories.")]
LabelsOption = Annotated[
    Path, typer.Option(help="A label CSV, another tool's export, or a directory of class directories.")
]
EncoderOption = Annotated[
    str | None, typer.Option(help="A timm model's name, or a saved MetaLearner (.fsu). By default DINOv2-small.")
]
SizeOption = Annotated[int | None, typer.Option(min=1, help="The side in pixels at which the encoder sees the images.")]
CacheOption = Annotated[Path | None, typer.Option(help="Where features are kept. By default in the user's cache.")]


def get_learn_options(encoder: str | None, size: int | None, cache: Path | None) -> dict[str, Any]:
    """Return the keyword arguments of `Pool.learn`. Unreadable files are skipped, with a warning that names them."""
    return {
        "encoder": fu.MetaLearner.load(encoder) if encoder and encoder.endswith(".fsu") else encoder,
        "size": size,
        "cache": cache or user_cache_path("fewshot_unsup") / "features",
        "skip_unreadable": True,
    }


def check_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise NotADirectoryError(f"{directory} is not a directory. Pass the directory that holds the images.")


def learn_labeled_pool(
    directory: Path, labels: Path, encoder: str | None, size: int | None, cache: Path | None
) -> "fu.Pool":
    """Return the directory's pool. A missing or malformed label file raises before any image is embedded."""
    check_directory(directory)
    if not labels.exists():
        raise FileNotFoundError(f"{labels} does not exist. Run `fewshot-unsup label` first, or pass --labels.")
    fu.read_labels(labels)
    return fu.Pool.learn(directory, **get_learn_options(encoder, size, cache))
