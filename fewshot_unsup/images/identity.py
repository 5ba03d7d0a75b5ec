"""Content hashes, which identify an image independently of its path and index."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
import xxhash
from PIL import Image
from torch import Tensor

from fewshot_unsup.images.arrays import ArrayImages
from fewshot_unsup.images.containers import Images
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.items import ItemImages, get_item_image
from fewshot_unsup.images.preprocessing import InputForm

_CHUNK_BYTES = 2**18


def hash_file(path: PathLike) -> str:
    """Return the content hash of a file: the XXH3-128 digest of its bytes, as 32 hexadecimal digits.

    Raises:
        OSError: If the file cannot be read.

    Example:
        >>> len(fu.images.hash_file("a.jpg"))
        32
    """
    digest = xxhash.xxh3_128()
    with open(os.path.expanduser(path), "rb", buffering=0) as stream:  # noqa: PTH111, PTH123 (pathlib doubles the time)
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def hash_files(paths: Iterable[PathLike]) -> tuple[str, ...]:
    """Return the content hash of each file, or "" (unknown) for a file that cannot be read."""
    hashes = []
    for path in paths:
        try:
            hashes.append(hash_file(path))
        except OSError:
            hashes.append("")
    return tuple(hashes)


def hash_images(images: Images) -> tuple[str, ...]:
    """Return the content hash of each image: of its file if it has one, else of its values before preprocessing."""
    if images.paths is not None:
        return hash_files(images.paths)
    if isinstance(images, ArrayImages):
        return tuple(map(_hash_array, images.array))
    if isinstance(images, ItemImages):
        return tuple(_hash_item(images.items[index], images.form) for index in range(len(images)))
    return tuple(_hash_array(image) for batch in images.iter_batches({}) for image in batch)


def _hash_item(item: object, config: InputForm) -> str:
    image = get_item_image(item, config)
    if isinstance(image, Path):
        return hash_files([image])[0]
    if isinstance(image, Image.Image) and image.palette:
        image = image.convert("RGBA")
    return _hash_array(image if isinstance(image, Tensor) else np.asarray(image))


def _hash_array(array: Tensor | np.ndarray) -> str:
    """Hash one image or feature vector. The container type, the strides and the channel axis do not matter."""
    if isinstance(array, Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    array = array.squeeze()
    if array.ndim == 3 and array.shape[0] < array.shape[2] and array.shape[0] <= 4:
        array = array.transpose(1, 2, 0)
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    digest = xxhash.xxh3_128(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.data)
    return digest.hexdigest()
