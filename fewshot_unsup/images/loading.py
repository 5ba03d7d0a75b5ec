"""Decodes any image source into an `ImageSet`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fewshot_unsup._utils.validation import check_choice, check_counts, check_range
from fewshot_unsup.images.containers import Images, ImageSet
from fewshot_unsup.images.io.decoding import read_shape
from fewshot_unsup.images.io.errors import report_decode_errors
from fewshot_unsup.images.io.listing import PathLike, list_images
from fewshot_unsup.images.items import ItemImages
from fewshot_unsup.images.labels.sequences import resolve_label_sequence
from fewshot_unsup.images.pixel_buffers import decode_into_memory, decode_with_cache
from fewshot_unsup.images.preprocessing import DEFAULT_STRETCH, UNIT_RANGE, InputForm
from fewshot_unsup.images.sources import ImageSource, wrap_source


def read_images(
    source: ImageSource,
    size: int | Sequence[int] = 64,
    *,
    channels: int | None = None,
    stretch: float = DEFAULT_STRETCH,
    skip_unreadable: bool = False,
    cache: PathLike | None = None,
    progress: bool = True,
) -> ImageSet:
    """Decode images in parallel, apply their EXIF orientation, and resize them without cropping.

    Args:
        source: Any image source. In a directory, `class/image` and `group/class/image` layouts give labels and
            groups, and hidden files and files that are not images are ignored. An `ImageSet` or a dataset keeps its
            labels.
        size: The side length, or (height, width), of the result.
        channels: 1 or 3. By default 1 if every image is grayscale, else 3, or the bands of a multispectral TIFF.
        stretch: The maximum factor by which the aspect ratio changes to fit `size`. The remainder is padded.
        skip_unreadable: Omit unreadable files with a warning, and list them in `skipped`.
        cache: A directory for the memory-mapped pixels, which then need not fit in memory. An entry is reused,
            without decoding, for files with the same contents.
        progress: Show a progress bar if reading takes more than a second.

    Returns:
        The pixels and paths, with classes and groups if the source has them.

    Raises:
        UnreadableImagesError: If files cannot be decoded. The message lists all of them.
        MemoryError: If the pixels exceed the available memory and `cache` is None.

    Example:
        >>> fu.read_images("labelled/", size=32)
        ImageSet(6 images of 1x32x32, 2 classes)
    """
    height, width = size if isinstance(size, Sequence) else (size, size)
    check_counts(height=height, width=width)
    check_choice("channels", channels, (None, 1, 3))
    check_range("(1, stretch)", (1, stretch))
    listing = list_images(source) if isinstance(source, str | os.PathLike) else None
    config = InputForm(channels, (height, width), UNIT_RANGE, stretch=stretch)
    images = ItemImages(listing.paths) if listing else _wrap_images(source, config)
    config = replace(config, channels=channels or _count_bands(images, config))

    result = None if cache is None else decode_with_cache(images, config, channels is None, progress, Path(cache))
    pixels, errors, intensity_range = result or decode_into_memory(images, config, channels is None, progress)
    paths = images.paths
    report_decode_errors(paths or (), errors, skip_unreadable)
    if isinstance(source, ImageSet):
        return replace(source, images=pixels, stretch=source.stretch or stretch)

    readable_indices = [index for index in range(len(images)) if index not in errors]
    classes, groups, ambiguity = listing[1:] if listing else (_read_source_labels(source, images), None, None)
    return ImageSet(
        pixels,
        *_encode_labels(classes, readable_indices),
        *_encode_labels(groups, readable_indices),
        paths=paths and tuple(paths[index] for index in readable_indices),
        skipped=tuple(paths[index] for index in sorted(errors)) if paths else (),
        levels=intensity_range,
        stretch=stretch,
        doubt=ambiguity or _describe_unreadable_classes(classes, readable_indices),
    )


def _wrap_images(source: ImageSource, config: InputForm) -> Images:
    # With no model to say otherwise, a 3D array that ends with 3 or 4 channels is one image.
    if isinstance(source, np.ndarray | torch.Tensor) and source.ndim == 3 and source.shape[2] in (3, 4):
        source = source[None]
    return wrap_source(source, config)


def _count_bands(images: Images, config: InputForm) -> int:
    """Return the band count of multispectral images, and 3 for any others."""
    band_count = 3
    if isinstance(images, ItemImages) and images.paths:  # One header is much cheaper than `infer_config`.
        with suppress(Exception):  # Decoding reports the error.
            band_count = read_shape(images.paths[0])[0]
    else:
        band_count = images.infer_config(config).shape[0]
    return 3 if band_count == 1 else band_count


def _read_source_labels(source: ImageSource, images: Images) -> list | None:
    """Return a dataset's labels, or None if it has no valid ones. A call that needs them reports why."""
    with suppress(ValueError):
        return None if images.paths else resolve_label_sequence(None, source, len(images)).tolist()
    return None


def _describe_unreadable_classes(names: list[str] | None, readable_indices: list[int]) -> str | None:
    empty = sorted(set(names) - {names[index] for index in readable_indices}) if names else []
    return f"No image of {', '.join(empty)} is readable. Repair them, or remove those directories." if empty else None


def _encode_labels(names: list | None, indices: list[int]) -> tuple[torch.Tensor | None, tuple[str, ...]]:
    if names is None:
        return None, ()
    if not isinstance(names[0], str):  # A dataset's class indices, without names.
        return torch.tensor(names)[indices], ()
    unique_names, labels = np.unique([names[index] for index in indices], return_inverse=True)
    return torch.from_numpy(labels), tuple(unique_names.tolist())
