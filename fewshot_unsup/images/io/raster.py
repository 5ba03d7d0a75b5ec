"""The common representation of images that Pillow cannot hold or decode."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from fewshot_unsup.images.io.bit_depth import mask_fill_values


class Raster(NamedTuple):
    """A lazily decoded image of any dtype and band count.

    Attributes:
        shape: (height, width, bands), before orientation.
        read_values: Decodes the image to `shape`. NaN marks nodata.
        has_alpha: Whether the last band is alpha.
        is_rgb: Whether the file declares its bands as RGB, rather than as independent channels.
        orientation: The EXIF orientation.
        icc_profile: The embedded color profile.
    """

    shape: tuple[int, ...]
    read_values: Callable[[], np.ndarray]
    has_alpha: bool = False
    is_rgb: bool = False
    orientation: int = 1
    icc_profile: bytes | None = None

    def read_bands(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the bands (height, width, bands) without alpha, and the uint8 alpha (height, width) if any."""
        values = self.read_values()
        if not self.has_alpha:
            return mask_fill_values(values), None
        alpha = np.nan_to_num(values[..., -1])
        if alpha.dtype != np.uint8:
            alpha = (alpha * (255 / max(float(alpha.max()), 1e-9))).round().astype(np.uint8)
        return mask_fill_values(values[..., :-1]), alpha


def check_dimensions(plane_count: int, height: int, width: int, band_count: int) -> None:
    """Raise if a file's header declares a stack of images, or more pixels than Pillow's limit."""
    if plane_count > 1:
        raise ValueError(f"The file is a stack of {plane_count} images. Save them separately, or pass an array.")
    if Image.MAX_IMAGE_PIXELS and height * width * max(1, band_count // 3) > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(f"{height}x{width} pixels in {band_count} bands exceed the limit.")
