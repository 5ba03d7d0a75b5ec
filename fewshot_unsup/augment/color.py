"""Ops that change colors."""

import math
from dataclasses import dataclass
from typing import final

import torch
from kornia.color import rgb_to_grayscale
from torch import Tensor

from fewshot_unsup._utils.pixels import check_unit_range
from fewshot_unsup._utils.validation import check_fractions
from fewshot_unsup.augment.base import Op, sample_bernoulli, sample_uniform


@final
@dataclass(frozen=True)
class Grayscale(Op):
    """Replaces an image's three channels by their luminance, with probability `p`. Grayscale input is unchanged."""

    replayable = True

    p: float = 0.5

    def __post_init__(self) -> None:
        check_fractions(p=self.p)

    def transform(self, images: Tensor) -> Tensor:
        return torch.where(sample_bernoulli(images, self.p, 1, 1, 1), _compute_luminance(images), images)


@final
@dataclass(frozen=True)
class ColourJitter(Op):
    """Changes the brightness, contrast, saturation and hue of images in [0, 1], with probability `p`.

    Args:
        brightness: The maximum relative change in either direction. Likewise `contrast` and `saturation`.
        hue: The maximum hue rotation in either direction, as a fraction of 360 degrees.
    """

    brightness: float = 0.4
    contrast: float = 0.4
    saturation: float = 0.4
    hue: float = 0.1
    p: float = 0.8

    def __post_init__(self) -> None:
        check_fractions(**vars(self))

    def transform(self, images: Tensor) -> Tensor:
        check_unit_range(images, "ColourJitter")
        is_applied = sample_bernoulli(images, self.p, 1, 1)
        brightness, contrast, saturation, hue = (
            is_applied * sample_uniform(images, (-limit, limit), 1, 1)
            for limit in (self.brightness, self.contrast, self.saturation, self.hue)
        )
        # All four are linear in the colors, so they become one small matrix and one pass over the pixels.
        identity = torch.eye(images.shape[1], device=images.device, dtype=images.dtype)
        gray_weights = _compute_luminance(identity[..., None, None]).view(1, -1)
        hue_rotation = _make_hue_rotation(identity, 2 * math.pi * hue)
        matrix = gray_weights + (1 + saturation) * hue_rotation @ (identity - gray_weights)
        pixels = images.flatten(2)
        offset = -contrast * (1 + brightness) * (gray_weights @ pixels.mean(2, keepdim=True))
        matrix = (1 + brightness) * (1 + contrast) * matrix
        return torch.baddbmm(offset, matrix, pixels).clamp_(0, 1).view(images.shape)


def _make_hue_rotation(identity: Tensor, angle: Tensor) -> Tensor:
    """Return (n, C, C) rotation matrices about the gray axis, by Rodrigues' formula."""
    gray_projection = 1 / len(identity)
    cross_product = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
    return gray_projection + angle.cos() * (identity - gray_projection) + angle.sin() * cross_product


def _compute_luminance(images: Tensor) -> Tensor:
    if images.shape[1] not in (1, 3):
        raise ValueError(f"Color ops need 1 or 3 channels, but got {images.shape[1]}. Remove those ops.")
    return images if images.shape[1] == 1 else rgb_to_grayscale(images)
