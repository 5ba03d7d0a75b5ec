"""Decodes one image in any format to oriented, opaque, resized uint8 pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewshot_unsup.images.io.bit_depth import IntensityRange, convert_to_uint8, infer_intensity_range, merge_bands
from fewshot_unsup.images.io.color import convert_to_srgb
from fewshot_unsup.images.io.formats import Decodable, open_image, read_orientation
from fewshot_unsup.images.io.raster import Raster

_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_GRAYSCALE_MODES = ("1", "L", "LA")
# Transparent images are composited on white, unless that leaves less contrast than this.
_MIN_CONTRAST = 64


def decode_image(
    source: Decodable, size: Sequence[int], stretch: float, intensity_range: IntensityRange | None
) -> Tensor:
    """Return uint8 pixels (C, *size). `InputForm` describes the arguments."""
    # Reduced decoding at twice the target size stays close to a full decode.
    layers = decode_layers(source, 2 * max(size), intensity_range)
    tensors = [convert_pil_to_tensor(resize_and_pad(layer, size, stretch)) for layer in layers]
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)  # The copy costs a fifth of a small file's decoding.


def decode_layers(
    source: Decodable, min_side: int | None = None, intensity_range: IntensityRange | None = None
) -> list[Image.Image]:
    """Return one oriented, opaque L or sRGB image, or one L image per band of a multi-channel image.

    A JPEG file is decoded at 1/2, 1/4 or 1/8 scale if both sides stay at least `min_side`. The default
    `intensity_range` is the image's own.
    """
    with open_image(source) as image:
        if isinstance(image, Raster):
            return [_apply_orientation(layer, image.orientation) for layer in _split_layers(image, intensity_range)]
        if min_side and isinstance(source, Path):
            image.draft(None, (min_side, min_side))
        image.load()
        opaque = _convert_colors(image, image.info.get("icc_profile"))
        if getattr(image, "is_animated", False) and np.ptp(np.asarray(opaque), axis=(0, 1)).max() == 0:
            raise ValueError("The animation's first frame is blank. Save the frame to use as its own file.")
        return [_apply_orientation(opaque, read_orientation(image))]


def read_shape(source: Decodable) -> tuple[int, int, int]:
    """Return (channels, height, width) after EXIF orientation, from the header alone."""
    with open_image(source, header_only=True) as image:
        if isinstance(image, Raster):
            height, width, band_count = image.shape
            channels = band_count - image.has_alpha
            orientation = image.orientation
        else:
            width, height = image.size
            channels = 1 if image.mode in _GRAYSCALE_MODES else 3
            orientation = read_orientation(image)
    return (channels, width, height) if orientation in (5, 6, 7, 8) else (channels, height, width)


def read_high_bit_depth_values(source: Decodable) -> np.ndarray | None:
    """Return the input of `infer_intensity_range`, or None for an image of 8 bits or fewer."""
    with open_image(source, header_only=True) as image:
        if not isinstance(image, Raster):
            return None
        bands, _ = image.read_bands()
        if bands.dtype == np.uint8:
            return None
        return merge_bands(bands) if image.is_rgb else bands


def flatten_alpha(image: Image.Image) -> Image.Image:
    """Convert an 8-bit image to mode L or RGB, compositing on white, or on black if the foreground is white."""
    mode = "L" if image.mode in _GRAYSCALE_MODES else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer).convert(mode)
    alpha = np.asarray(layer.getchannel("A"))
    if np.asarray(on_white).min() > 255 - _MIN_CONTRAST and np.ptp(alpha) >= _MIN_CONTRAST:
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), layer).convert(mode)
    return on_white


def resize_and_pad(image: Image.Image, size: Sequence[int], stretch: float) -> Image.Image:
    """Resize to `size` (height, width), changing the aspect ratio by at most `stretch`. Pad with the border median."""
    height, width = size
    relative_aspect = (image.width / image.height) / (width / height)
    inner_height = max(1, round(height * min(1, stretch / relative_aspect)))
    inner_width = max(1, round(width * min(1, stretch * relative_aspect)))
    inner = image.resize((inner_width, inner_height), Image.Resampling.BILINEAR, reducing_gap=3)
    if inner.size == (width, height):
        return inner
    pixels = np.asarray(inner)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    padded = Image.fromarray(np.full((height, width, *pixels.shape[2:]), np.median(border, axis=0), pixels.dtype))
    padded.paste(inner, ((width - inner_width) // 2, (height - inner_height) // 2))
    return padded


def convert_pil_to_tensor(image: Image.Image) -> Tensor:
    """Return the pixels as (C, H, W)."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _split_layers(raster: Raster, intensity_range: IntensityRange | None) -> list[Image.Image]:
    bands, alpha = raster.read_bands()
    if bands.dtype != np.uint8:
        intensity_range = intensity_range or infer_intensity_range([merge_bands(bands) if raster.is_rgb else bands])
        bands = convert_to_uint8(bands, intensity_range)
    if bands.shape[2] not in (1, 3):
        return [Image.fromarray(band) for band in np.moveaxis(bands, 2, 0)]
    pixels = bands if alpha is None else np.dstack([bands, alpha])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return [_convert_colors(image, raster.icc_profile)]


def _convert_colors(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    if image.mode == "CMYK":  # Its profile needs the original inks.
        return flatten_alpha(convert_to_srgb(image, icc_profile))
    return convert_to_srgb(flatten_alpha(image), icc_profile)


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_EXIF_TRANSPOSES[orientation]) if orientation in _EXIF_TRANSPOSES else image
