"""Converts high-bit-depth images to uint8, with one intensity range for a whole dataset."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

IntensityRange = tuple[float, float] | tuple[tuple[float, ...], tuple[float, ...]]
"""The values that map to black and white: one pair for all bands, or a pair of tuples with one value per band."""

NATIVE_RANGE = (0.0, math.inf)
"""Sentinel for a model with no intensity range: each image must be unambiguously 8-bit or 16-bit."""

# A band that would get fewer of the 256 output levels than this has its own range.
_MIN_BAND_LEVEL_COUNT = 36
# Conventional nodata values, which files often do not declare. So is any magnitude above `_MAX_MAGNITUDE`.
_FILL_VALUES = (-9999, -32767, -32768, -99999, -(2**31))
_MAX_MAGNITUDE = np.float64(1e30)

_Quantiles = tuple[float, float, float]


def infer_intensity_range(images: Iterable[np.ndarray]) -> IntensityRange | None:
    """Return one range for `images`, each (H, W, bands), or None if they have no finite value.

    The bands have a common range, except for those that would be almost constant in it.
    """
    image_quantiles = []
    band_quantiles: dict[int, list[_Quantiles]] = defaultdict(list)
    band_counts = set()
    is_integer = True
    for values in images:
        band_counts.add(values.shape[2])
        is_integer &= values.dtype.kind != "f"
        image_quantiles += _compute_quantiles(values)
        if values.shape[2] > 1:
            for band in range(values.shape[2]):
                band_quantiles[band] += _compute_quantiles(values[..., band])
    if not image_quantiles:
        return None

    black, white = common_range = _round_range(*_combine_quantiles(image_quantiles))
    is_lossless = is_integer and white - black <= 255
    if is_lossless or len(band_counts) > 1:
        return common_range
    band_ranges = [_choose_band_range(quantiles, common_range) for quantiles in band_quantiles.values()]
    if set(band_ranges) <= {common_range}:
        return common_range
    blacks, whites = zip(*band_ranges, strict=True)
    return blacks, whites


def merge_bands(values: np.ndarray) -> np.ndarray:
    """Reshape (H, W, bands) to one band, so that `infer_intensity_range` keeps the color balance of an RGB image."""
    return values.reshape(len(values), -1, 1)


def mask_fill_values(values: np.ndarray) -> np.ndarray:
    """Replace conventional nodata values with NaN."""
    if values.dtype.kind not in "if":
        return values
    is_fill = np.abs(values) > _MAX_MAGNITUDE
    minimum = float(np.fmin.reduce(values, axis=None))
    if minimum in _FILL_VALUES:  # The minimum would be black anyway, so nothing is lost if it is real data.
        is_fill |= values == minimum
    return np.where(is_fill, np.nan, values) if is_fill.any() else values


def convert_to_uint8(values: np.ndarray, intensity_range: IntensityRange | None) -> np.ndarray:
    """Map `intensity_range` to [0, 255] and NaN to 0, for `values` (H, W, bands).

    Raises:
        ValueError: If the result would be blank or heavily clipped.
    """
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if intensity_range == NATIVE_RANGE:
        intensity_range = _infer_native_range(low, high)
    black, white = np.array(intensity_range or (0, 1), np.float64)
    if black.ndim and values.shape[2] not in (1, len(black)):
        raise ValueError(f"Expected {len(black)} bands, got {values.shape[2]}. Save only the bands to use.")
    if values.dtype.kind == "f" and white.max() >= 255 and 0 <= low <= high <= 1:  # Already scaled to [0, 1].
        black, white = np.array([0.0, 1.0])
    scaled = (values.astype(np.float64) - black) * (255 / (white - black))
    if high > low and _is_blank_or_clipped(scaled):
        raise ValueError(
            f"Values in [{low:.6g}, {high:.6g}] would be blank or clipped in the other images' intensity range "
            f"[{black.min():.6g}, {white.max():.6g}]. Rescale or remove this image, or label images with its range."
        )
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def _is_blank_or_clipped(scaled: np.ndarray) -> bool:
    finite = scaled[np.isfinite(scaled)]
    low, high = finite.min(), finite.max()
    is_blank = min(high, 255) - max(low, 0) < 1.5
    exceeds_range = high > 255 + 8 or low < -8
    return bool(is_blank or (exceeds_range and np.mean((finite > 255.001) | (finite < 0)) > 0.25))


def _choose_band_range(quantiles: list[_Quantiles], common_range: tuple[float, float]) -> tuple[float, float]:
    low, high = _combine_quantiles(quantiles) if quantiles else common_range
    level_count = 255 * (high - low) / (common_range[1] - common_range[0])
    return _round_range(low, high) if 0 < level_count < _MIN_BAND_LEVEL_COUNT else common_range


def _combine_quantiles(quantiles: list[_Quantiles]) -> tuple[float, float]:
    """Return the (low, high) of a dataset, ignoring a small region far brighter than the maximum of most images."""
    minima, upper_quantiles, maxima = np.array(quantiles).T
    low = float(minima.min())
    has_outliers = maxima - low > 4 * (np.median(maxima) - low)
    return low, float(np.max(np.where(has_outliers, upper_quantiles, maxima)))


def _round_range(low: float, high: float) -> tuple[float, float]:
    """Return [0, 2**bits - 1] if [low, high] fills a quarter of it, and otherwise [low, high] with a margin."""
    for white in (1, 255, 2 ** math.ceil(math.log2(max(high, 1) + 1)) - 1):
        is_contained = -white / 50 <= low and high <= white
        if is_contained and (high - low >= white / 4 or high == low):
            return 0.0, float(white)
    margin = (high - low) / 16 or 1.0
    return low - margin, high + margin


def _infer_native_range(low: float, high: float) -> IntensityRange:
    if low >= 0 and high <= 255:
        return 0, 255
    if low >= 0 and 4095 < high <= 65535:
        return 0, 65535
    raise ValueError(
        f"Got values in [{low:.6g}, {high:.6g}], but the model was built from 8-bit images and has no intensity range. "
        "Read the whole dataset with read_images, which infers one."
    )


def _compute_quantiles(values: np.ndarray) -> list[_Quantiles]:
    """Return [(minimum, 98th percentile, maximum)] without a few dead, hot or saturated pixels, or [] for all NaN."""
    finite = valid = values[np.isfinite(values)]
    if not finite.size:
        return []
    if values.dtype.kind in "iu":
        unsaturated = finite[finite < np.iinfo(values.dtype).max]
        valid = unsaturated if len(unsaturated) > 0.98 * len(finite) else finite
    outlier_count = min(3 + valid.size // 100_000, valid.size // 100)
    indices = [outlier_count, -1 - valid.size // 50, -1 - outlier_count]
    low, upper_quantile, high = map(float, np.partition(valid, indices)[indices])
    return [(low, upper_quantile, high) if high > low else (float(finite.min()), upper_quantile, float(finite.max()))]
