"""Omniglot (Lake, Salakhutdinov and Tenenbaum 2015): 1,623 handwritten characters from 50 alphabets."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from PIL import Image

from fewshot_unsup._utils.validation import check_choice, check_counts
from fewshot_unsup.datasets.character_splits import split_shuffled, split_sorted, split_vinyals
from fewshot_unsup.datasets.download import download_missing
from fewshot_unsup.datasets.locations import Arrays, load_cached_arrays, resolve_data_root
from fewshot_unsup.datasets.splits import Splits
from fewshot_unsup.images import ImageSet
from fewshot_unsup.images.io.listing import PathLike

URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
CHECKSUMS = {
    "images_background.zip": "68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation.zip": "6b91aef0f799c5bb55b94e3f2daec811",
}
CHARACTER_COUNTS = {"images_background": 964, "images_evaluation": 659}
DRAWINGS_PER_CHARACTER = 20
_SPLIT_FUNCTIONS = {"sorted": split_sorted, "shuffled": split_shuffled, "vinyals": split_vinyals}

# Excludes the metadata of archivers and file managers, such as __MACOSX/ and ._ files.
_DRAWING_PATTERN = re.compile(r"images_\w+/[^./][^/]*/character\d+/[^./][^/]*\.png")


def omniglot(
    root: PathLike | None = None, size: int = 28, *, split: Literal["sorted", "shuffled", "vinyals"] = "sorted"
) -> Splits:
    """Omniglot as 1 x size x size images with a white foreground on black. Groups are alphabets.

    Args:
        root: The directory that holds `omniglot-py/`, as for torchvision: with the two archives or their extracted
            directories. What is missing is downloaded there. By default $FEWSHOT_UNSUP_DATA, else the user's cache.
        size: The side of the images.
        split: "sorted" has 1,150 / 50 / 423 characters in the order of `omniglot_characters`, so nearly all test
            alphabets are unseen. "shuffled" has as many in the random order of the MAML++ authors' code, so test
            characters come from the training alphabets. "vinyals" has the 1,028 / 172 / 423 characters of Vinyals et
            al. 2016, and each of a character's four rotations is a class.

    Returns:
        The three splits.

    Raises:
        FileNotFoundError: If the files are missing and cannot be downloaded.
        ValueError: If one is corrupt, or `split` is unknown.

    Example:
        >>> train, validation, test = fu.datasets.omniglot()
    """
    check_choice("split", split, _SPLIT_FUNCTIONS)
    return _SPLIT_FUNCTIONS[split](omniglot_characters(root, size))


def omniglot_characters(root: PathLike | None = None, size: int = 28) -> ImageSet:
    """All 1,623 characters: the 964 of the background set, then the evaluation set, each sorted by name.

    Returns:
        One set in the format of `omniglot`, whose arguments and errors it shares.

    Example:
        >>> characters = fu.datasets.omniglot_characters()
        >>> background = characters.subset(characters.labels < 964)
    """
    check_counts(size=size)
    sources = download_missing(URL, resolve_data_root(root).resolve() / "omniglot-py", CHECKSUMS)
    source_files = [path for source in sources for path in (source, *sorted(source.glob("*/*/*")))]
    arrays = load_cached_arrays(f"omniglot-{size}", source_files, lambda: _decode_sources(sources, size))
    classes = tuple(arrays["classes"].tolist())
    alphabets = [name.split("/")[0] for name in classes]
    group_names = tuple(dict.fromkeys(alphabets))
    labels = torch.arange(len(classes)).repeat_interleave(DRAWINGS_PER_CHARACTER)
    groups = torch.tensor([group_names.index(alphabet) for alphabet in alphabets])[labels]
    return ImageSet(torch.from_numpy(arrays["images"]), labels, classes, groups, group_names)


def decode_drawing(data: bytes, size: int) -> np.ndarray:
    """Decode an Omniglot file to (size, size) uint8, with a white foreground on black."""
    # Pillow would resize a 1-bit image by nearest-neighbor interpolation.
    image = Image.open(io.BytesIO(data)).convert("L").resize((size, size), Image.Resampling.LANCZOS)
    return 255 - np.asarray(image)


def _decode_sources(sources: list[Path], size: int) -> Arrays:
    classes: list[str] = []
    images = []
    for source in sources:
        files = _read_files(source)
        counts = Counter("/".join(name.split("/")[1:3]) for name in files)
        if len(counts) != CHARACTER_COUNTS[source.stem] or set(counts.values()) != {DRAWINGS_PER_CHARACTER}:
            raise ValueError(
                f"{source} should hold {CHARACTER_COUNTS[source.stem]} characters with {DRAWINGS_PER_CHARACTER} "
                f"drawings each, but has {len(files)} drawings of {len(counts)}. Delete it to download it again."
            )
        classes += counts
        for name, data in files.items():
            try:
                images.append(decode_drawing(data, size))
            except OSError as error:
                raise ValueError(
                    f"{name} in {source} is corrupt. Delete {source.name} to download it again."
                ) from error
    return {"images": np.stack(images)[:, None], "classes": np.array(classes)}


def _read_files(source: Path) -> dict[str, bytes]:
    """Return the drawings in an archive or directory, sorted by alphabet, character and name."""

    if source.is_dir():
        names = [path.relative_to(source.parent).as_posix() for path in source.glob("*/*/*")]
        return {name: (source.parent / name).read_bytes() for name in _select_drawings(names)}
    try:
        with ZipFile(source) as archive:
            return {name: archive.read(name) for name in _select_drawings(archive.namelist())}
    except BadZipFile as error:
        raise ValueError(f"{source} is corrupt ({error}). Delete it to download it again.") from error


def _select_drawings(names: list[str]) -> list[str]:
    return sorted(filter(_DRAWING_PATTERN.fullmatch, names), key=lambda name: name.split("/"))
