"""mini-ImageNet and CIFAR-FS, from copies that the user already has."""

import dataclasses
import math
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from fewshot_unsup.datasets.locations import get_decoded_directory, resolve_data_root
from fewshot_unsup.datasets.splits import Splits
from fewshot_unsup.images import ImageSet, read_images
from fewshot_unsup.images.io.listing import PathLike, list_images
from fewshot_unsup.images.labels.reader import read_labels

_SPLITS = ("train", "val", "test")
_CLASS_LIST_DIRECTORY = "splits/bertinetto"


def mini_imagenet(root: PathLike | None = None, size: int = 84) -> Splits:
    """Ravi and Larochelle's 64 / 16 / 20 classes, as 3 x size x size images. ImageNet's terms rule out a download.

    Args:
        root: The directory that holds `mini-imagenet/`, with either `{train,val,test}/class/image`, or `images/` and
            `{train,val,test}.csv` with the columns filename and label. By default as for `omniglot`.
        size: The side of the images.

    Returns:
        The three splits.

    Raises:
        FileNotFoundError: If the root has none of those layouts.
        ValueError: If a class is in two splits.

    Example:
        >>> train, validation, test = fu.datasets.mini_imagenet("data/")
    """
    return _read_splits(resolve_data_root(root) / "mini-imagenet", size)


def cifar_fs(root: PathLike | None = None, size: int = 32) -> Splits:
    """CIFAR-100 in the 64 / 16 / 20 classes of Bertinetto et al. 2019, as 3 x size x size images.

    Args:
        root: The directory that holds `cifar100/{train,val,test}/`, each with `class/image` or, to get groups,
            `superclass/class/image`. Or it holds the authors' archive: `cifar100/data/class/image` with
            `cifar100/splits/bertinetto/`. By default as for `omniglot`.
        size: The side of the images.

    Returns:
        The three splits.

    Raises:
        FileNotFoundError: If the root has none of those layouts.
        ValueError: If a class is in two splits.

    Example:
        >>> train, validation, test = fu.datasets.cifar_fs("data/")
    """
    return _read_splits(resolve_data_root(root) / "cifar100", size)


def _read_splits(directory: Path, size: int) -> Splits:
    if all((directory / split).is_dir() for split in _SPLITS):
        splits = Splits(*(_read_rgb(directory / split, size) for split in _SPLITS))
    elif all((directory / f"{split}.csv").is_file() for split in _SPLITS):
        splits = Splits(*(_read_csv_split(directory / f"{split}.csv", size) for split in _SPLITS))
    elif all((directory / _CLASS_LIST_DIRECTORY / f"{split}.txt").is_file() for split in _SPLITS):
        splits = Splits(*(_read_class_list_split(directory, split, size) for split in _SPLITS))
    else:
        raise FileNotFoundError(
            f"{directory} must hold the directories train, val and test, each with one subdirectory per class, or "
            "images/ with train.csv, val.csv and test.csv, or data/ with splits/bertinetto/. Put your copy there, or "
            "set root= or FEWSHOT_UNSUP_DATA."
        )
    names = [name for split in splits for name in split.classes]
    if any(split.labels is None for split in splits) or len(set(names)) < len(names):
        raise ValueError(
            f"Every image in {directory} must be in a class, and no class in two splits. Check the layout."
        )
    return splits


def _read_csv_split(csv_path: Path, size: int) -> ImageSet:
    table = read_labels(csv_path, image_column="filename", label_column="label")
    if None in table.labels:
        raise ValueError(
            f"Every row of {csv_path} needs a label, but {table.images[table.labels.index(None)]} has none."
        )
    paths = [csv_path.parent / "images" / name for name in table.images]
    if len(set(paths)) < len(paths):
        raise ValueError(
            f"{csv_path} lists {Counter(paths).most_common(1)[0][0].name} more than once. Remove the duplicate rows."
        )
    return _read_labeled_images(paths, list(map(str, table.labels)), size)


def _read_class_list_split(directory: Path, split: str, size: int) -> ImageSet:
    names = (directory / _CLASS_LIST_DIRECTORY / f"{split}.txt").read_text(encoding="utf-8-sig").split()
    paths = [path for name in sorted(set(names)) for path in list_images(directory / "data" / name).paths]
    return _read_labeled_images(paths, [path.parent.name for path in paths], size)


def _read_labeled_images(paths: list[Path], names: list[str], size: int) -> ImageSet:
    classes, label_ids = np.unique(names, return_inverse=True)
    labels = torch.from_numpy(label_ids)
    return dataclasses.replace(_read_rgb(paths, size), labels=labels, classes=tuple(classes.tolist()))


def _read_rgb(source: Path | list[Path], size: int) -> ImageSet:
    return read_images(source, size, channels=3, stretch=math.inf, cache=get_decoded_directory())
