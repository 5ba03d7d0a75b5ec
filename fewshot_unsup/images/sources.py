"""Converts any image source to `Images`."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import psutil
from PIL import Image
from torch import Tensor

from fewshot_unsup.images.arrays import ArrayImages, is_single_input, is_wide_integer
from fewshot_unsup.images.containers import Images, ImageSet
from fewshot_unsup.images.io.listing import PathLike, is_image_name, list_images
from fewshot_unsup.images.items import Indexable, ItemImages
from fewshot_unsup.images.preprocessing import InputForm

SingleImage = PathLike | Image.Image | Tensor | np.ndarray
ImageSource = SingleImage | ImageSet | Images | Iterable[SingleImage] | Indexable
"""A directory, paths, an `ImageSet`, PIL images, an array, tensor or memory map, a map-style dataset or a DataFrame."""

_STREAM_CHUNK_SIZE = 128


def as_images(source: ImageSource, form: InputForm | None = None, drop_colour: bool = False) -> Images:
    """Wrap any source as lazy, indexable images. Labels are never read.

    Args:
        source: Arrays are channels-first, channels-last or grayscale with no channel axis. A matrix or numeric
            DataFrame holds feature vectors. Any other DataFrame needs exactly one column of image paths.
        form: The preprocessing config to apply on reading. By default it is inferred from the data.
        drop_colour: Convert color images for a grayscale `form`, which is otherwise an error.

    Returns:
        The images. Files are decoded only when they are indexed.

    Raises:
        TypeError: If the type of `source` is not supported.
    """
    if isinstance(source, Images) and form is None:
        return source
    return wrap_source(source, form or InputForm()).apply_config(form, drop_colour)


def load_into_memory(images: Images, progress: bool = False) -> Images:
    """Decode and preprocess `images` once, unless that saves no work or needs over 1/8 of the available memory."""
    if isinstance(images, ArrayImages) and images.array.shape == images.shape:
        return images
    if math.prod(images.shape) > psutil.virtual_memory().available / 8:
        return images
    pixels = images.read_all(progress=progress)
    return ArrayImages(pixels, images.form, images.form, images.paths).apply_config(images.form)


def iter_source_chunks(source: ImageSource) -> Iterator[ImageSource]:
    """Yield `source` whole, or in chunks if it is an iterator of decoded images, which may not fit in memory."""
    if not isinstance(source, Iterator):
        yield source
        return
    chunk = list(islice(source, _STREAM_CHUNK_SIZE))
    if chunk and isinstance(chunk[0], str | os.PathLike):
        chunk += source
    yield chunk
    while chunk := list(islice(source, _STREAM_CHUNK_SIZE)):
        yield chunk


def wrap_source(source: object, config: InputForm) -> Images:
    """Wrap `source` without inferring its config. `config` only resolves ambiguous array shapes."""
    if isinstance(source, Images):
        return source
    if isinstance(source, ImageSet):
        source_config = InputForm(levels=source.levels, stretch=source.stretch)
        return ArrayImages(source.images, InputForm(source.images.shape[1]), source_config, source.paths)
    if isinstance(source, str | os.PathLike):
        return ItemImages(list_images(source).paths)
    if isinstance(source, Image.Image):
        return ItemImages([source])
    if hasattr(source, "to_numpy") and hasattr(source, "shape"):
        names = getattr(source, "columns" if len(source.shape) == 2 else "index", ())  # A Series is one row.
        source = _extract_paths_or_features(source.to_numpy())
        if source.ndim <= 2 and source.dtype.kind not in "OU":
            columns = tuple(map(str, names)) or None
            return ArrayImages(np.atleast_2d(source), InputForm(), InputForm(columns=columns))
    if isinstance(source, np.ndarray) and source.dtype.kind in "OU":
        source = list(source)
    if isinstance(source, Tensor | np.ndarray):
        batch = source[None] if is_single_input(source.shape, config) else source
        return ItemImages(batch) if batch.ndim > 2 and is_wide_integer(batch) else ArrayImages(batch, config)
    if isinstance(source, Indexable) and not isinstance(source, list | tuple | dict):
        return ItemImages(source)
    if not isinstance(source, Iterable):
        raise TypeError(
            f"Expected paths, a directory, PIL images, arrays, tensors or a dataset, got a {type(source).__name__}."
        )
    items = list(source)
    are_paths = items and all(isinstance(item, str | os.PathLike) for item in items)
    return ItemImages(list_images(items).paths if are_paths else items)


def _extract_paths_or_features(cells: np.ndarray) -> np.ndarray:
    """Return a DataFrame's column of image paths if it has one, and otherwise its cells as numbers."""
    if cells.ndim == 1 or cells.dtype.kind not in "OU":
        return cells
    path_columns = [column for column in cells.T if all(is_image_name(str(cell)) for cell in column)]
    if len(path_columns) == 1:
        return path_columns[0]
    try:
        return cells.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "Expected a DataFrame with only numbers or with one column of image paths, got non-numeric cells and "
            f"{len(path_columns)} path columns. Select the columns to use."
        ) from error
