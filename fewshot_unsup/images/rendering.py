"""Renders one image of any source for display."""

import colorsys
import os
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from fewshot_unsup._utils.pixels import is_in_unit_range
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.images.arrays import convert_to_tensor, infer_layout, move_channels_first
from fewshot_unsup.images.io.bit_depth import convert_to_uint8, infer_intensity_range, mask_fill_values, merge_bands
from fewshot_unsup.images.io.decoding import decode_layers
from fewshot_unsup.images.io.errors import UnreadableImagesError, describe_error
from fewshot_unsup.images.preprocessing import UNIT_RANGE, InputForm
from fewshot_unsup.images.sources import SingleImage


def render_image(source: SingleImage, max_side: int | None = None) -> Image.Image:
    """Convert one image to 8-bit RGB for display, with its EXIF orientation and color profile applied.

    A high-bit-depth image is scaled to its own intensity range. Channels other than grayscale or RGB are composited
    with one hue each: green and magenta for two channels.

    Args:
        source: A path, a PIL image, or an array or tensor of shape (H, W), (C, H, W) or (H, W, C).
        max_side: Downscale so that neither side exceeds this. JPEG files are then decoded at reduced size, which is
            several times faster. By default the image keeps its full resolution.

    Returns:
        A new PIL image in mode RGB, with the source's aspect ratio and no metadata.

    Raises:
        UnreadableImagesError: If the file cannot be decoded.
        ValueError: If an array is not one image.

    Example:
        >>> fu.images.render_image("a.jpg", max_side=16).mode
        'RGB'
    """
    if max_side is not None:
        check_counts(max_side=max_side)
    if isinstance(source, str | os.PathLike):
        layers = _decode_file(Path(source).expanduser(), max_side)
    else:
        layers = decode_layers(source if isinstance(source, Image.Image) else _convert_array(source))
    if max_side is not None:
        layers = [_downscale_image(layer, max_side) for layer in layers]
    image = layers[0].convert("RGB") if len(layers) == 1 else _composite_bands(layers)
    image.info = {}  # Otherwise saving it could embed the profile or the orientation again.
    return image


def _decode_file(path: Path, max_side: int | None) -> list[Image.Image]:
    try:
        return decode_layers(path, max_side)
    except Exception as error:  # Decoders raise many exception types.
        raise UnreadableImagesError(f"{path} cannot be read: {describe_error(error)}") from error


def _convert_array(array: Tensor | np.ndarray) -> Image.Image | np.ndarray:
    """Return a PIL image for channels-last RGBA, and otherwise uint8 values (H, W, C)."""
    if array.ndim not in (2, 3):
        raise ValueError(f"Expected one image of shape (H, W), (C, H, W) or (H, W, C), got {tuple(array.shape)}.")
    batch = convert_to_tensor(array[None]).cpu()
    layout = infer_layout(batch.shape, InputForm())
    image = move_channels_first(batch.double() if batch.is_floating_point() else batch, layout)[0]
    values = image.permute(1, 2, 0).numpy()
    if image.is_floating_point() and is_in_unit_range(image):
        values = (255 * values.clip(*UNIT_RANGE)).round().astype(np.uint8)
    elif values.dtype != np.uint8:
        values = mask_fill_values(values)
        return convert_to_uint8(values, infer_intensity_range([merge_bands(values) if len(image) == 3 else values]))
    return Image.fromarray(values) if layout == "nhwc" and len(image) == 4 else values


def _downscale_image(image: Image.Image, max_side: int) -> Image.Image:
    scale = min(1, max_side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def _composite_bands(bands: list[Image.Image]) -> Image.Image:
    """Add the bands with evenly spaced hues, starting at green."""
    colors = np.array([colorsys.hsv_to_rgb((1 / 3 + index / len(bands)) % 1, 1, 1) for index in range(len(bands))])
    values = np.dstack([np.asarray(band) for band in bands])
    rgb = values @ colors.astype(np.float32)
    return Image.fromarray((rgb * (values.max() / max(rgb.max(), 1))).round().astype(np.uint8))
