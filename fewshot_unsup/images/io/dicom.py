"""Decodes single-frame DICOM files with pydicom, as a viewer displays them."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_unsup._utils.validation import import_extra
from fewshot_unsup.images.io.raster import Raster, check_dimensions


def open_dicom(path: Path) -> Raster:
    """Read the header of a DICOM file. Raise ValueError unless it holds exactly one image."""
    header = import_extra("pydicom", "dicom").dcmread(path, stop_before_pixels=True, force=True)
    if not header.get("Rows"):
        raise ValueError("The DICOM file is corrupt, or holds no image.")
    is_rgb = not header.PhotometricInterpretation.startswith("MONOCHROME")
    shape = (header.Rows, header.Columns, 3 if is_rgb else 1)
    check_dimensions(int(header.get("NumberOfFrames") or 1), *shape)
    return Raster(shape, partial(_read_values, path), is_rgb=is_rgb, icc_profile=header.get("ICCProfile"))


def _read_values(path: Path) -> np.ndarray:
    import pydicom

    dataset = pydicom.dcmread(path, force=True)
    stored = dataset.pixel_array  # pydicom converts YBR to RGB.
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        rgb = pydicom.pixels.apply_color_lut(stored, dataset)[..., :3]
        return (rgb >> (8 * rgb.itemsize - 8)).astype(np.uint8)
    if stored.ndim == 3:
        return stored
    if dataset.BitsAllocated == 1:
        stored = stored * np.uint8(255)
        dataset.BitsStored = 8
    return _apply_grayscale_transforms(stored, dataset)[..., None]


def _apply_grayscale_transforms(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Return uint8 if the file has a VOI transform, and otherwise modality values, such as Hounsfield units."""
    from pydicom.pixels import apply_modality_lut

    values = apply_modality_lut(stored, dataset)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    is_padding = stored == dataset.get("PixelPaddingValue")
    if dataset.get("VOILUTSequence") or (dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None):
        brightness = _apply_voi(values, dataset)
        return (255 * (1 - brightness if is_inverted else brightness) * ~is_padding).round().astype(np.uint8)
    if is_inverted:
        extremes = apply_modality_lut(_get_stored_range(dataset), dataset)
        values = (extremes.sum() - values).astype(values.dtype)
    return np.where(is_padding, np.nan, values) if is_padding.any() else values


def _apply_voi(values: np.ndarray, dataset: Any) -> np.ndarray:
    """Apply the first VOI LUT or window, and scale its output range to [0, 1]."""
    from pydicom.pixels import apply_voi_lut

    domain = np.array([-1e30, 1e30])
    if dataset.get("VOILUTSequence"):
        lut = dataset.VOILUTSequence[0]
        entry_count, first_value, _ = lut.LUTDescriptor
        lut.LUTDescriptor = [entry_count, first_value, 16]  # pydicom's index array overflows for 8-bit entries.
        domain = first_value + np.arange(entry_count or 2**16)
        values = values.round().astype(np.int64)
    with np.errstate(over="ignore"):  # In a sigmoid window.
        outputs = apply_voi_lut(domain, dataset).astype(np.float64)
        # A window's output range is reversed if RescaleSlope is negative.
        black, white = (outputs.min(), outputs.max()) if dataset.get("VOILUTSequence") else outputs
        return (apply_voi_lut(values, dataset) - black) / (white - black)


def _get_stored_range(dataset: Any) -> np.ndarray:
    bit_count = dataset.get("BitsStored", 1)  # Float pixel data has none.
    minimum = -(2 ** (bit_count - 1)) if dataset.get("PixelRepresentation") else 0
    return np.array([minimum, minimum + 2**bit_count - 1])
