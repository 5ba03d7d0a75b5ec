"""Decodes `Images` into one contiguous uint8 buffer, in memory or in the disk cache."""

import hashlib
import math
import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import psutil
import torch

from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup.images.containers import Images
from fewshot_unsup.images.identity import hash_images
from fewshot_unsup.images.io.bit_depth import IntensityRange
from fewshot_unsup.images.io.cache import finish_entry, hash_file_stats, open_entry
from fewshot_unsup.images.io.errors import DecodeErrors
from fewshot_unsup.images.items import ItemImages
from fewshot_unsup.images.preprocessing import InputForm, convert_lists_to_tuples, is_grayscale, quantize_pixels

DecodeResult = tuple[torch.Tensor, DecodeErrors, IntensityRange | None]

# Increment this whenever a file would decode to different pixels, so that older cache entries are not used.
_DECODER_VERSION = 2


def decode_into_memory(images: Images, config: InputForm, detect_grayscale: bool, progress: bool) -> DecodeResult:
    """Decode the readable images. With `detect_grayscale`, the result has one channel if all are grayscale."""
    buffers: list[mmap.mmap] = []

    def allocate_buffer(shape: tuple[int, ...]) -> Any:
        byte_count, available = math.prod(shape), psutil.virtual_memory().available
        if byte_count > available:
            raise MemoryError(
                f"{shape[0]:,} images of {shape[2]}x{shape[3]} need {byte_count / 1e9:.1f} GB of memory, but "
                f"{available / 1e9:.1f} GB is available. Lower size=, or pass cache='some/directory' to use the disk."
            )
        buffers[:] = [mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)]
        return buffers[0]

    images = images.apply_config(config, drop_color=True)
    shape, errors = _decode_into_stream(images, detect_grayscale, progress, allocate_buffer)
    pixels = np.frombuffer(buffers[0], np.uint8, math.prod(shape)).reshape(shape)
    return torch.from_numpy(pixels), errors, images.form.levels


def decode_with_cache(
    images: Images, config: InputForm, detect_grayscale: bool, progress: bool, cache_directory: Path
) -> DecodeResult | None:
    """Like `decode_into_memory`, but memory-mapped from an entry. Return None if the entry cannot be written."""
    file_stats = hash_file_stats(images.paths or ())
    key = f"{_DECODER_VERSION} {config.shape} {config.stretch} {detect_grayscale} {_hash_contents(images, config)}"
    entry = cache_directory.expanduser() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.pixels"
    if result := _read_entry(entry, images, config):
        return result
    with suppress(OSError):
        with write_atomically(entry) as temporary_path, temporary_path.open("wb") as file:

            def rewind_file(shape: tuple[int, ...]) -> BinaryIO:
                file.seek(0)
                return file

            converted = images.apply_config(config, drop_color=True)
            shape, errors = _decode_into_stream(converted, detect_grayscale, progress, rewind_file)
            if hash_file_stats(images.paths or ()) != file_stats:
                raise OSError("A file changed after it was hashed, so the pixels may not match the key.")
            finish_entry(file, {"shape": shape, "unreadable": sorted(errors), "levels": converted.form.levels})
        return _read_entry(entry, images, config)
    return None


def _hash_contents(images: Images, config: InputForm) -> str:
    """Hash the bytes of files. Other sources are hashed after preprocessing, which their bytes do not determine."""
    if isinstance(images, ItemImages) and images.paths:
        return hashlib.sha256(",".join(hash_images(images)).encode()).hexdigest()
    images = images.apply_config(config, drop_color=True)
    digest = hashlib.sha256(repr(images.form.levels).encode())
    for batch in images.iter_batches({}):
        digest.update(quantize_pixels(batch).cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _read_entry(entry: Path, images: Images, config: InputForm) -> DecodeResult | None:
    stored = open_entry(entry)
    if stored is None:
        return None
    pixels, metadata = stored
    intensity_range = convert_lists_to_tuples(metadata["levels"])
    # Retry the unreadable files, since a plugin or a permission may have changed.
    errors: DecodeErrors = {}
    if metadata["unreadable"]:
        images = images.apply_config(replace(config, levels=intensity_range), drop_color=True)
        if list(images.iter_batches(errors, np.array(metadata["unreadable"]))):
            return None
    return pixels, errors, intensity_range


def _decode_into_stream(
    images: Images, detect_grayscale: bool, progress: bool, open_output: Callable[[tuple[int, ...]], BinaryIO]
) -> tuple[tuple[int, ...], DecodeErrors]:
    """Write the readable images to `open_output(max_shape)`, and return the shape that was written."""
    image_count, band_count, *size = images.shape
    errors: DecodeErrors = {}
    batches = (quantize_pixels(batch).cpu() for batch in images.iter_batches(errors, progress=progress))
    first_batch = list(islice(batches, 1))
    starts_grayscale = detect_grayscale and band_count == 3 and all(map(is_grayscale, first_batch))
    channel_count = 1 if starts_grayscale else band_count
    output = open_output((image_count, channel_count, *size))
    for batch in chain(first_batch, batches):
        if starts_grayscale and not is_grayscale(batch):  # Restart in color.
            return _decode_into_stream(images, False, progress, open_output)
        output.write(batch[:, :channel_count].contiguous().numpy().data)
    return (image_count - len(errors), channel_count, *size), errors
