"""Geometric ops."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import ClassVar, final

import torch
import torch.nn.functional as F
from kornia.filters import gaussian
from kornia.geometry import angle_to_rotation_matrix, create_meshgrid, hflip, vflip
from torch import Tensor

from fewshot_unsup._utils.transforms import Transform
from fewshot_unsup._utils.validation import check_counts, check_fractions, check_range
from fewshot_unsup.augment.base import sample_bernoulli, sample_uniform
from fewshot_unsup.augment.resampling import GeometricOp, Motion, convert_to_pixels


@final
@dataclass(frozen=True)
class Crop(GeometricOp):
    """Pads by `padding` pixels on each side, then crops back to size at a random whole-pixel offset."""

    replayable = True

    padding: int

    def __post_init__(self) -> None:
        check_counts(0, padding=self.padding)

    def draw(self, images: Tensor) -> Motion:
        return Motion(shift=images.new_empty(len(images), 2, 1).random_(-self.padding, self.padding + 1))


@dataclass(frozen=True)
class _Flip(GeometricOp):
    flip: ClassVar[Transform]
    p: float = 0.5

    def __post_init__(self) -> None:
        check_fractions(p=self.p)

    def draw(self, images: Tensor) -> Motion:
        identity, reflection = _get_flip_matrices(type(self).flip, images.device, images.dtype)
        return Motion(torch.where(sample_bernoulli(images, self.p, 1, 1), reflection, identity))


@final
class HorizontalFlip(_Flip):
    """Swaps left and right, with probability `p`."""

    replayable = True
    flip = hflip


@final
class VerticalFlip(_Flip):
    """Swaps top and bottom, with probability `p`."""

    replayable = True
    flip = vflip


@final
@dataclass(frozen=True)
class Rotate(GeometricOp):
    """Rotates counterclockwise about the center, by an angle drawn from the range `degrees`."""

    replayable = True

    degrees: tuple[float, float]

    def __post_init__(self) -> None:
        check_range("degrees", self.degrees)

    def draw(self, images: Tensor) -> Motion:
        inverse_angles = sample_uniform(images, (-self.degrees[1], -self.degrees[0]))  # A `Motion` is an inverse warp.
        return Motion(angle_to_rotation_matrix(inverse_angles))


@final
@dataclass(frozen=True)
class Warp(GeometricOp):
    """Elastic distortion by a smooth random displacement field.

    Args:
        size: The range of the field's length scale, in pixels. It is drawn for each image and axis.
        strength: The standard deviation of the displacement along each axis, in pixels.
    """

    replayable = True

    size: tuple[float, float]
    strength: float

    def __post_init__(self) -> None:
        check_range("size", self.size, lowest=1)
        check_range("(0, strength)", (0, self.strength))

    def draw(self, images: Tensor) -> Motion:
        row_weights = self._sample_knot_weights(images, images.shape[2])
        column_weights = self._sample_knot_weights(images, images.shape[3])
        knots = images.new_empty(len(images), 2, row_weights.shape[2], column_weights.shape[2]).normal_()
        field = row_weights.unsqueeze(1) @ (knots * self.strength) @ column_weights.mT.unsqueeze(1)
        return Motion(shift=field.flatten(2))

    def _sample_knot_weights(self, images: Tensor, length: int) -> Tensor:
        """Return (n, length, knots) weights of the knots for each pixel on one axis. Knots are `size` / 2 apart."""
        knot_count = int(2 * length / self.size[0]) + 3
        steps_per_knot = math.ceil(8 * self.size[1])  # At least 16 table entries per pixel.
        steps_per_pixel = 2 * steps_per_knot / sample_uniform(images, self.size, 1)
        offsets = sample_uniform(images, (0, steps_per_knot), 1)
        indices = torch.addcmul(offsets, steps_per_pixel, torch.arange(length, device=images.device))
        table = _get_knot_weight_table(knot_count, steps_per_knot, images.device, images.dtype)
        return F.embedding(indices.long(), table)


@final
@dataclass(frozen=True)
class Affine(GeometricOp):
    """A random affine transform. Each parameter is drawn uniformly between minus and plus its limit.

    Args:
        degrees: Rotation.
        scale: The logarithm of the scale factor, drawn for each axis: 0.2 is about 20%.
        shear: Horizontal displacement per pixel of height.
        shift: Translation, as a fraction of the image's side length.
    """

    replayable = True

    degrees: float = 0
    scale: float = 0
    shear: float = 0
    shift: float = 0

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            check_range(f"(0, {name})", (0, limit))

    def draw(self, images: Tensor) -> Motion:
        matrix = sample_uniform(images, (-self.scale, self.scale), 2).exp().diag_embed()
        matrix[:, 0, 1] = sample_uniform(images, (-self.shear, self.shear))
        rotation = angle_to_rotation_matrix(sample_uniform(images, (-self.degrees, self.degrees)))
        shift = sample_uniform(images, (-self.shift, self.shift), 2, 1)
        return Motion(rotation @ matrix, convert_to_pixels(shift, images))


@final
@dataclass(frozen=True)
class ResizedCrop(GeometricOp):
    """Resizes a random crop to the size of the image.

    Args:
        area: The range of the crop's area, as a fraction of the image's.
        aspect: The maximum factor by which its aspect ratio differs from the image's, at least 1.
    """

    replayable = True

    area: tuple[float, float] = (0.25, 1.0)
    aspect: float = 4 / 3

    def __post_init__(self) -> None:
        check_range("area", self.area, lowest=1e-6)
        check_fractions(area=self.area[1])
        check_range("(1, aspect)", (1, self.aspect))

    def draw(self, images: Tensor) -> Motion:
        stretch = (sample_uniform(images, (-0.5, 0.5), 1) * math.log(self.aspect)).exp()
        square_side = sample_uniform(images, self.area, 1).sqrt()
        sides = (square_side * torch.cat([stretch, 1 / stretch], dim=1)).clamp_max(1)
        center = sample_uniform(images, (-0.5, 0.5), 2) * (1 - sides)
        return Motion(sides.diag_embed(), convert_to_pixels(center.unsqueeze(2), images))


@lru_cache(maxsize=16)
def _get_knot_weight_table(knot_count: int, steps_per_knot: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return (knot_count * steps_per_knot, knot_count) Gaussian weights. Unit norm gives every pixel equal variance."""
    positions = torch.arange(knot_count * steps_per_knot, device=device, dtype=dtype).unsqueeze(1) / steps_per_knot
    odd_window = knot_count // 2 * 2 + 1  # Kornia shifts an even window by half a step.
    weights = gaussian(odd_window, torch.full_like(positions, 0.5), mean=positions)[:, :knot_count]
    return F.normalize(weights.clamp_min(1e-9))  # The tails would be denormal numbers, which are slow.


@cache
def _get_flip_matrices(flip: Transform, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the identity and the matrix of `flip`, derived from the corner that it maps to (1, 1)."""
    corners = create_meshgrid(2, 2, device=device, dtype=dtype).permute(0, 3, 1, 2)
    return corners[0, :, 1, 1].diag(), flip(corners)[0, :, 1, 1].diag()
