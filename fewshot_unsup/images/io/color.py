"""Converts images from their embedded ICC profile to sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


def convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    """Convert an L, RGB or CMYK image to sRGB. L stays L. An invalid or mismatched profile is ignored."""
    transform = icc_profile and _build_transform(icc_profile, image.mode)
    if not transform:
        return image
    converted = transform.apply(image)
    return converted.convert("L") if image.mode == "L" else converted


@lru_cache(maxsize=16)
def _build_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if the profile is unusable for `mode`, or is equivalent to sRGB."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    # Most tagged photographs are sRGB, and skipping the transform keeps them fast and exact.
    color_grid = Image.fromarray((51 * np.indices((6, 6, 6))).reshape(3, 1, -1).T.astype(np.uint8)).convert(mode)
    difference = np.asarray(transform.apply(color_grid), int) - np.asarray(color_grid.convert("RGB"))
    return transform if np.abs(difference).max() > 2 else None
