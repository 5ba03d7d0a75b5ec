"""A model's preprocessing config, and the conversions that it specifies."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fewshot_unsup._utils.pixels import check_unit_range, convert_to_float, is_in_unit_range
from fewshot_unsup.images.io.bit_depth import IntensityRange
from fewshot_unsup.images.io.decoding import convert_pil_to_tensor, flatten_alpha, resize_and_pad

UNIT_RANGE = (0.0, 1.0)
DEFAULT_STRETCH = 1.5
# Lossy compression leaves the channels of a grayscale image up to this far apart.
_GRAYSCALE_TOLERANCE = 16 / 255
# The accepted magnitude of float inputs, relative to the training data.
_MIN_SCALE_RATIO, _MAX_SCALE_RATIO = 1 / 50, 10


@dataclass(frozen=True)
class InputForm:
    """A model's preprocessing config. A field is None if it is unknown or unconstrained.

    Attributes:
        channels: The channel count of an image, or the length of a feature vector.
        size: (height, width), or () for feature vectors.
        values: (minimum, maximum). (0, 1) means unnormalized pixels, the only range that files and uint8 convert to.
        largest: The side length to which the model downscales larger images.
        stretch: The maximum factor by which the aspect ratio changes to fit `size` (default 1.5). The rest is padded.
        levels: The intensity range (black, white) of images of more than 8 bits. If the bands have different
            ranges, each of the two is a tuple with one value per band.
        columns: The feature names, if the training data was a DataFrame. Later DataFrames are matched by name.
    """

    channels: int | None = None
    size: tuple[int, ...] | None = None
    values: tuple[float, float] | None = None
    largest: int | None = None
    stretch: float | None = None
    levels: IntensityRange | None = None
    columns: tuple[str, ...] | None = None

    @staticmethod
    def from_batch(batch: Tensor) -> "InputForm":
        """Infer the config of a batch (n, C, H, W) or (n, d)."""
        config = InputForm(batch.shape[1], tuple(batch.shape[2:]))
        if batch.ndim != 4:
            return config
        if not batch.is_floating_point() or is_in_unit_range(batch):
            return replace(config, values=UNIT_RANGE)
        return replace(config, values=(float(batch.min()), float(batch.max())))

    @property
    def shape(self) -> tuple[int, ...]:
        """(channels, height, width), or (features,)."""
        assert self.channels is not None and self.size is not None
        return self.channels, *self.size

    def fill_missing_fields(self, inferred: "InputForm") -> "InputForm":
        """Return this config with its None fields taken from `inferred`."""
        inferred = replace(inferred, stretch=inferred.stretch or DEFAULT_STRETCH)
        if self.largest and inferred.size and max(inferred.size) > self.largest:
            inferred = replace(inferred, size=(self.largest, self.largest))
        return replace(inferred, **{name: value for name, value in vars(self).items() if value is not None})

    def convert_batch(self, batch: Tensor, drop_color: bool = False) -> Tensor:
        """Convert a batch (n, C, H, W) or (n, d) to `shape`. Color becomes grayscale only with `drop_color`."""
        if batch.shape[1:] == self.shape:
            return batch
        is_gray_or_rgb = batch.shape[1] in (1, 3, 4) and self.channels in (1, 3)
        if batch.ndim != 4 or not self.size or not (is_gray_or_rgb or batch.shape[1] == self.channels):
            raise ValueError(
                f"Inputs of shape {tuple(batch.shape[1:])} cannot be converted to the model's shape {self.shape}. "
                "An image must be grayscale or RGB, or have the model's channel count."
            )
        if batch.shape[2:] != self.size or (is_gray_or_rgb and batch.shape[1] == 4):
            batch = self._resize_batch(batch, is_gray_or_rgb)
        if batch.shape[1] > self.shape[0]:
            return _convert_to_grayscale(batch, drop_color)
        return batch.expand(-1, *self.shape)

    def check_values(self, batch: Tensor) -> None:
        """Raise ValueError if `batch` is not finite, or its range does not match `values`."""
        if batch.is_floating_point() and not batch.isfinite().all():
            raise ValueError("The inputs contain NaN or infinity. Remove or replace those values.")
        if self.values == UNIT_RANGE and batch.is_floating_point():
            check_unit_range(batch, "This model")
        elif self.values is not None and self.values != UNIT_RANGE:
            _check_scale(batch, *self.values)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the config. The keys are part of the file format."""
        return {
            "channels": self.channels,
            "size": self.size,
            "values": self.values,
            "largest": self.largest,
            "stretch": self.stretch,
            "levels": self.levels,
            "columns": self.columns,
        }

    @staticmethod
    def from_dict(serialized: dict[str, Any]) -> "InputForm":
        """Invert `to_dict`, after a round trip through JSON. Format 1 files omit the fields that are None."""
        keys = ("channels", "size", "values", "largest", "stretch", "levels", "columns")
        return InputForm(*(convert_lists_to_tuples(serialized.get(key)) for key in keys))

    def _resize_batch(self, batch: Tensor, is_gray_or_rgb: bool) -> Tensor:
        """Resize with Pillow, so that an array gives the same pixels as its file."""

        def resize_image(image: Image.Image) -> Tensor:
            return convert_pil_to_tensor(resize_and_pad(image, self.shape[1:], self.stretch or DEFAULT_STRETCH))

        if is_gray_or_rgb and self.values == UNIT_RANGE:
            pixels = quantize_pixels(batch).permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
            resized = torch.stack([resize_image(flatten_alpha(Image.fromarray(image))) for image in pixels])
        else:
            planes = convert_to_float(batch).detach().flatten(0, 1).cpu().numpy()
            resized = torch.cat([resize_image(Image.fromarray(plane)) for plane in planes])
            resized = resized.unflatten(0, batch.shape[:2])
        return resized.to(batch.device)


def convert_lists_to_tuples(value: Any) -> Any:
    """Restore the nested tuples that JSON stores as lists."""
    return tuple(map(convert_lists_to_tuples, value)) if isinstance(value, list) else value


def quantize_pixels(batch: Tensor) -> Tensor:
    """Return floats in [0, 1] as uint8, and uint8 unchanged."""
    return batch if batch.dtype == torch.uint8 else convert_to_float(batch).detach().clamp(0, 1).mul(255).round().byte()


def is_grayscale(batch: Tensor, tolerance: float = 0.0) -> bool:
    """Return whether the channels of (n, C, H, W) differ by at most `tolerance`."""
    return batch.shape[1] == 1 or bool(convert_to_float(batch.amax(1) - batch.amin(1)).max() <= tolerance)


def _check_scale(batch: Tensor, expected_min: float, expected_max: float) -> None:
    low, high = map(float, convert_to_float(batch).aminmax())
    is_unnormalized = low >= 0 and low + 0.5 < high <= 1 and (expected_min < 0 or expected_max > 4)
    ratio = max(-low, high) / max(-expected_min, expected_max)
    if is_unnormalized or ratio > _MAX_SCALE_RATIO or 0 < ratio < _MIN_SCALE_RATIO or not batch.is_floating_point():
        raise ValueError(
            f"This model learned from values in [{expected_min:.3g}, {expected_max:.3g}], which are not plain pixels "
            f"in [0, 1], but got values in [{low:.3g}, {high:.3g}]. Normalize the inputs as in training. To accept "
            "files and uint8, a model must normalize inside its backbone, not in the data or the augmentation."
        )


def _convert_to_grayscale(batch: Tensor, drop_color: bool) -> Tensor:
    if not drop_color and not is_grayscale(batch, _GRAYSCALE_TOLERANCE):
        raise ValueError(
            "The model has channels=1, but the images have colour, which would be lost. If colour does not separate "
            "the classes, use read_images(..., channels=1). Otherwise train with channels=3."
        )
    if batch.is_floating_point():
        red, green, blue = batch.split(1, dim=1)
        return 0.299 * red + 0.587 * green + 0.114 * blue
    red, green, blue = batch.int().split(1, dim=1)
    return ((299 * red + 587 * green + 114 * blue + 500) // 1000).byte()
