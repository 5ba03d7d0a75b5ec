"""Decodes TIFF files with tifffile: high bit depths, multispectral bands, and codecs that Pillow lacks."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_unsup.images.io.raster import Raster, check_dimensions

_ORIENTATION_TAG, _NODATA_TAG = 274, 42113
# None, CCITT (three kinds), LZW, old and new JPEG, Deflate (two codes) and PackBits.
_PILLOW_COMPRESSIONS = {1, 2, 3, 4, 5, 6, 7, 8, 32946, 32773}
_SAMPLE_COUNTS = {"MINISBLACK": 1, "MINISWHITE": 1, "PALETTE": 1, "SEPARATED": 4}


def open_tiff(path: Path) -> Raster | None:
    """Return the full-resolution image, or None for a baseline 8-bit file, which Pillow decodes."""
    with _open_tiff_file(path) as tiff:
        series, *other_series = _list_image_series(tiff)
        page = series.keyframe
        lengths = dict(zip(series.axes, series.shape, strict=True))
        height, width = lengths.pop("Y", 1), lengths.pop("X", 1)
        band_count = lengths.pop("S", 1) * lengths.pop("C", 1)
        # Much smaller images are thumbnails or pyramid levels, even if they are not flagged as such.
        extra_plane_count = sum(_count_pixels(other) > height * width / 3 for other in other_series)
        check_dimensions(math.prod(lengths.values()) + extra_plane_count, height, width, band_count)

        photometric = page.photometric.name
        has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] > 0
        is_standard_layout = band_count - has_alpha == _SAMPLE_COUNTS.get(photometric, 3)
        is_8_bit = page.bitspersample in (1, 2, 4, 8) and series.dtype.kind in "ub"
        is_baseline = page.index == 0 and page.compression in _PILLOW_COMPRESSIONS and not tiff.is_bigtiff
        if is_standard_layout and is_8_bit and is_baseline and _NODATA_TAG not in page.tags:
            return None

        # The colormap of a high-bit-depth image is only a display setting.
        needs_rgb = is_standard_layout and (photometric == "SEPARATED" or (photometric == "PALETTE" and is_8_bit))
        return Raster(
            (height, width, 3 + has_alpha if needs_rgb else band_count),
            partial(_read_values, path, needs_rgb),
            has_alpha,
            is_rgb=needs_rgb or (is_standard_layout and photometric in ("RGB", "YCBCR")),
            orientation=page.tags.valueof(_ORIENTATION_TAG, 1),
            icc_profile=page.iccprofile,
        )


@contextmanager
def _open_tiff_file(path: Path) -> Iterator[Any]:
    """Open a TiffFile without tifffile's warning, once per file, about nodata tags that `_find_nodata` parses."""
    import tifffile

    def is_relevant(record: logging.LogRecord) -> bool:
        return "GDAL_NODATA" not in record.getMessage()

    tifffile.logger().addFilter(is_relevant)
    try:
        with tifffile.TiffFile(path) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(is_relevant)


def _list_image_series(tiff: Any) -> list[Any]:
    """Return the series that are not flagged as masks or thumbnails, largest first."""
    images = [series for series in tiff.series if not series.keyframe.is_mask and not series.keyframe.is_reduced]
    return sorted(images or tiff.series, key=_count_pixels, reverse=True)


def _count_pixels(series: Any) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _read_values(path: Path, needs_rgb: bool) -> np.ndarray:
    with _open_tiff_file(path) as tiff:
        series = _list_image_series(tiff)[0]
        page = series.keyframe
        values = np.moveaxis(series.asarray(), [series.axes.index("Y"), series.axes.index("X")], [0, 1])
        values = values.reshape(*values.shape[:2], -1)
        is_nodata = _find_nodata(tiff, page, values)
        values = _convert_photometric(values, page, needs_rgb)
    if not is_nodata.any():
        return values
    if values.dtype == np.uint8:  # One band of a valid 8-bit pixel often equals the nodata value.
        return values * ~is_nodata.all(2, keepdims=True)
    return np.where(is_nodata, np.nan, values)


def _find_nodata(tiff: Any, page: Any, values: np.ndarray) -> np.ndarray:
    """Return a mask, broadcastable to `values`, of the GDAL nodata value and of any mask IFD."""
    is_nodata = np.zeros((1, 1, 1), bool)
    # tifffile's `page.nodata` is 0 for text that it rejects, such as "65535.0".
    if text := page.tags.valueof(_NODATA_TAG, "").strip():
        nodata = np.float64(text.replace(",", "."))
        # The text may be a rounded decimal of a float32.
        is_nodata = np.isclose(values, nodata, rtol=1e-7, atol=0) if values.dtype.kind == "f" else values == nodata
    for series in tiff.series:
        if series.keyframe.is_mask and series.shape == values.shape[:2]:
            is_nodata = is_nodata | (series.asarray() == 0)[..., None]
    return is_nodata


def _convert_photometric(values: np.ndarray, page: Any, needs_rgb: bool) -> np.ndarray:
    """Convert palette indices and CMYK to RGB, inverted grayscale to normal, and fewer than 8 bits to 8."""
    photometric = page.photometric.name
    if needs_rgb and photometric == "PALETTE":
        colormap = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return np.dstack([colormap[values[..., 0].astype(np.intp)], values[..., 1:]]).astype(np.uint8)
    if page.bitspersample < 8:
        values = (values * (255 / (2**page.bitspersample - 1))).round().astype(np.uint8)
    white = 2 ** max(8, page.bitspersample) - 1 if values.dtype.kind == "u" else 1
    if needs_rgb:
        rgb = (white - values[..., :3]) * (1 - values[..., 3:4] / white)
        return np.dstack([rgb, values[..., 4:]]).astype(values.dtype)
    return white - values if photometric == "MINISWHITE" else values
