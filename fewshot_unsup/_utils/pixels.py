"""The image convention: channels first, and uint8 values stand for floats in [0, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor


def convert_to_float(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Convert `x` to `dtype`. Only uint8 is scaled, to [0, 1]."""
    return x.to(dtype).div_(255) if x.dtype == torch.uint8 else x.to(dtype)


def check_image_shape(shape: Sequence[int], caller: str) -> None:
    """Raise `ValueError`, naming the `caller`, unless `shape` is (n, C, H, W)."""
    shape = tuple(shape)
    message = f"{caller} needs images of shape (n, channels, height, width), but got {shape}."
    if len(shape) != 4:
        raise ValueError(f"{message} Use images[None] for a single image, or images[:, None] to add a channel axis.")
    if shape[3] in (1, 3, 4) and shape[1] > 4 and shape[2] > 4:
        raise ValueError(f"{message} The channels seem to come last: use torch.as_tensor(images).permute(0, 3, 1, 2).")


def is_in_unit_range(images: Tensor) -> bool:
    """Return whether floats are in [0, 1], with a tolerance for added noise and for resampling overshoot."""
    low, high = torch.stack(images.aminmax()).tolist()
    if low > -0.25 and high < 1.25:
        return True
    is_outlier = (images - 0.5).abs() > 0.75
    return low > -0.6 and high < 1.6 and float(is_outlier.float().mean()) < 0.01


def check_unit_range(images: Tensor, caller: str) -> None:
    """Raise `ValueError`, naming the `caller`, unless `is_in_unit_range(images)`."""
    if not is_in_unit_range(images):
        raise ValueError(
            f"{caller} needs uint8 images or floats in [0, 1], but got values from {images.min():.3g} to "
            f"{images.max():.3g}. Divide 0-255 floats by 255, and normalize inside the backbone."
        )
