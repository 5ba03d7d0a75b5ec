"""The features of corrupted test images and of synthetic outliers, cached on disk."""

import io
from functools import cache

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.accuracy.pool_data import CACHE_DIRECTORY, get_encoder
from benchmarks.accuracy.pool_protocol import split_pool
from benchmarks.accuracy.pool_sets import get_class_indices, get_group_indices, list_files
from fewshot_unsup._utils.device import resolve_device
from fewshot_unsup.images import as_images
from fewshot_unsup.pool.building import create_extractor

BATCH_SIZE = 150


def blur_image(image, severity):
    return image.filter(ImageFilter.GaussianBlur(severity * max(image.size) / 60))


def shift_color(image, severity):
    gains = 1 + severity * np.array([0.2, 0, -0.2])
    return Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


def change_exposure(image, severity):
    return ImageEnhance.Brightness(image).enhance({1: 0.5, 2: 2.2}[severity])


def compress_image(image, severity):
    image.save(file := io.BytesIO(), "jpeg", quality={1: 30, 2: 8}[severity])
    return Image.open(file)


CORRUPTIONS = {"blur": blur_image, "colour": shift_color, "exposure": change_exposure, "compression": compress_image}
SEVERITIES = (1, 2)


@cache
def split_by_object(name):
    """Return a pool of 70% of a set's objects, and the images of the others to test on, both shuffled."""
    return split_pool(get_class_indices(list_files(name)), 0, get_group_indices(name))


def embed_cached(images):
    """Return the pool's features of `images`. The cache is keyed by their pixels and by the encoder."""
    method = get_encoder().method
    source = as_images(list(images), method.input_form())
    extractor = create_extractor(method, source, CACHE_DIRECTORY / "corrupted", resolve_device(None), "float32")
    extractor.embed_all(progress=False)
    return extractor.features


def embed_corrupted(name, kind, severity):
    """Return the features of the first `BATCH_SIZE` test images, after a corruption."""
    paths = list_files(name)
    rows = split_by_object(name).test[:BATCH_SIZE]
    images = (CORRUPTIONS[kind](Image.open(paths[row]).convert("RGB"), severity) for row in rows)
    return embed_cached(images)


@cache
def embed_noise_and_blanks():
    """Return the features of 24 noise images, then of 24 uniform ones. Half of each are grayscale."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 256, (side, side, channels)) for side in (28, 64, 154) * 4 for channels in (1, 3)]
    arrays += [rng.integers(0, 256, (1, 1, channels)) * np.ones((64, 64, 1)) for channels in (1, 3) * 12]
    images = (Image.fromarray(array.squeeze().astype(np.uint8)).convert("RGB") for array in arrays)
    return embed_cached(images)
