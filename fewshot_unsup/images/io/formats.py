"""Opens an image with Pillow, or with another decoder if Pillow would reject it or lose bit depth or bands."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from fewshot_unsup._utils.validation import import_extra
from fewshot_unsup.images.io.dicom import open_dicom
from fewshot_unsup.images.io.file_types import CAMERA_RAW_SUFFIXES, HEADER_LENGTH, detect_format
from fewshot_unsup.images.io.png import open_png
from fewshot_unsup.images.io.raster import Raster
from fewshot_unsup.images.io.tiff import open_tiff

Decodable = Path | Image.Image | np.ndarray
"""An array is (height, width, bands)."""


@contextmanager
def open_image(source: Decodable, header_only: bool = False) -> Iterator[Image.Image | Raster]:
    """Open `source`. With `header_only`, a Pillow image must not be loaded."""
    if isinstance(source, np.ndarray):
        yield Raster(source.shape, lambda: source)
    elif isinstance(source, Image.Image):
        yield _wrap_high_bit_depth(source)
    else:
        # Given a path, Pillow maps an uncompressed TIFF with the wrong row length if it is tagged as rotated.
        with source.open("rb") as file:
            yield _open_file(source, file, header_only)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied to a Pillow image."""
    if image.format != "TIFF":  # Pillow applies a TIFF's orientation itself.
        with suppress(Exception):  # Malformed EXIF data is common, and does not affect the pixels.
            # PngImageFile.getexif would decode the image.
            return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def _open_file(path: Path, file: BinaryIO, header_only: bool) -> Image.Image | Raster:
    if path.suffix.lower() in CAMERA_RAW_SUFFIXES:  # Most are TIFF containers, with a preview as the first image.
        raise ValueError("Camera raw files are not supported. Export the image as TIFF or JPEG.")
    header = file.read(HEADER_LENGTH)
    match detect_format(path.name, header):
        case "DICOM":
            return open_dicom(path)
        case "TIFF" if raster := open_tiff(path):
            return raster
        case "JXL":
            return _open_jpeg_xl(path)
        case "PNG":
            return _open_png(path, file, header, header_only)
        case "HEIF":
            import_extra("pillow_heif", "heic").register_heif_opener()
    image = Image.open(file)
    if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA") and _read_jpeg_2000_bit_depth(file) > 8:
        return _replace_decoder(image, len(image.mode), lambda: _decode_with_imagecodecs(path, "jpeg2k"))
    if image.format == "PPM" and image.mode == "RGB" and _get_ppm_maximum(image) > 255:
        return _replace_decoder(image, 3, lambda: _decode_16_bit_ppm(path, image))
    return _wrap_high_bit_depth(image)


def _wrap_high_bit_depth(image: Image.Image) -> Image.Image | Raster:
    if not image.mode.startswith(("I", "F")):
        return image

    def read_values() -> np.ndarray:
        values = np.asarray(image)[..., None]
        white_is_zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        return ~values if white_is_zero and values.dtype.kind == "u" else values

    return _replace_decoder(image, 1, read_values)


def _replace_decoder(image: Image.Image, band_count: int, read_values: Callable[[], np.ndarray]) -> Raster:
    """Return a raster with the metadata of `image` and the pixels of `read_values`."""
    return Raster(
        (image.height, image.width, band_count),
        lambda: read_values()[..., :band_count],
        has_alpha=band_count in (2, 4),
        is_rgb=band_count >= 3,
        orientation=read_orientation(image),
        icc_profile=image.info.get("icc_profile"),
    )


def _open_png(path: Path, file: BinaryIO, header: bytes, header_only: bool) -> Image.Image | Raster:
    # Pillow truncates 16-bit RGB, LA and RGBA to 8 bits. The keys are IHDR's bit depth and color type.
    band_count = {b"\x10\x02": 3, b"\x10\x04": 2, b"\x10\x06": 4}.get(header[24:26])
    if band_count is None:
        return _wrap_high_bit_depth(open_png(file, header_only))
    image = open_png(file, header_only=True)
    return _replace_decoder(image, band_count, lambda: _decode_with_imagecodecs(path, "png"))


def _open_jpeg_xl(path: Path) -> Raster:
    values = np.atleast_3d(_decode_with_imagecodecs(path, "jpegxl"))
    frame = values[0] if values.ndim == 4 else values
    return Raster(frame.shape, lambda: frame, has_alpha=frame.shape[2] in (2, 4), is_rgb=frame.shape[2] in (3, 4))


def _decode_with_imagecodecs(path: Path, codec: str) -> np.ndarray:
    import imagecodecs

    return getattr(imagecodecs, f"{codec}_decode")(path.read_bytes())


def _read_jpeg_2000_bit_depth(file: BinaryIO) -> int:
    """Return the first component's bit depth, from the SIZ segment that starts the codestream."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return (data[data.find(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1


def _get_ppm_maximum(image: Any) -> int:
    arguments = image.tile[0].args
    return arguments[1] if isinstance(arguments, tuple) else 255


def _decode_16_bit_ppm(path: Path, image: Any) -> np.ndarray:
    data = path.read_bytes()[image.tile[0].offset :]
    is_ascii = image.tile[0].codec_name == "ppm_plain"
    values = np.array(data.split()) if is_ascii else np.frombuffer(data, ">u2", 3 * image.height * image.width)
    return values.astype(np.uint16).reshape(image.height, image.width, 3)
