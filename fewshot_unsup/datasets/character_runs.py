"""The one-shot test of Lake, Salakhutdinov and Tenenbaum 2015, in which all the classes of a task share an alphabet."""

import zipfile
from pathlib import Path

import numpy as np
import torch

from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.datasets.characters import URL, decode_drawing
from fewshot_unsup.datasets.download import download_missing
from fewshot_unsup.datasets.locations import resolve_data_root
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.task import Task

CHECKSUMS = {"all_runs.zip": "e8996daecdf12afeeb4a53a179f06b19"}
RUN_COUNT = 20


def omniglot_runs(root: PathLike | None = None, size: int = 28) -> list[Task]:
    """Lake's 20 runs: 20-way 1-shot tasks with one query for each class, so 400 trials in all.

    Their characters are from the evaluation set. For a fair figure, train only on the background set, which is the
    first 964 classes of `omniglot_characters`. The arguments are as for `omniglot`.

    Returns:
        A batch of one task for each run, with a white foreground on black in [0, 1].

    Raises:
        FileNotFoundError: If `omniglot-py/all_runs.zip` is missing and cannot be downloaded.
        ValueError: If it is corrupt.

    Example:
        >>> result = learner.evaluate(fu.datasets.omniglot_runs())
    """
    check_counts(size=size)
    directory = resolve_data_root(root).resolve() / "omniglot-py"
    (source,) = download_missing(f"{URL}/one-shot-classification", directory, CHECKSUMS)
    try:
        files = source if source.is_dir() else zipfile.Path(source)
        return [_read_run(files, f"run{number:02}", size) for number in range(1, RUN_COUNT + 1)]
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{source} is corrupt ({error}). Delete it to download it again.") from error


def _read_run(files: Path | zipfile.Path, run: str, size: int) -> Task:
    # Each line has the file name of a query, then that of the support image of its class.
    names = (files / run / "class_labels.txt").read_text(encoding="utf-8-sig").split()
    queries = names[0::2]
    matches = names[1::2]
    support = sorted(matches)

    def read_drawings(names: list[str]) -> torch.Tensor:
        drawings = np.stack([decode_drawing((files / name).read_bytes(), size) for name in names])
        return convert_to_float(torch.from_numpy(drawings))[None, :, None]

    query_labels = torch.tensor([support.index(match) for match in matches])
    return Task(read_drawings(support), torch.arange(len(support))[None], read_drawings(queries), query_labels[None])
