"""Ops that set parts of an image to zero."""

from dataclasses import dataclass
from typing import final

import torch
from kornia.geometry import bbox_generator, bbox_to_mask
from torch import Tensor

from fewshot_unsup._utils.validation import check_counts, check_fractions, check_range
from fewshot_unsup.augment.base import Op, sample_bernoulli, sample_uniform


@final
@dataclass(frozen=True)
class PixelDropout(Op):
    """Zeroes each pixel, in all its channels, with probability `p`."""

    replayable = True

    p: float

    def __post_init__(self) -> None:
        check_fractions(p=self.p)

    def transform(self, images: Tensor) -> Tensor:
        return images * ~sample_bernoulli(images, self.p, 1, *images.shape[2:])


@final
@dataclass(frozen=True)
class Cutout(Op):
    """Zeroes `holes` squares, with sides drawn from the range `size`. A square may overhang the edge."""

    replayable = True

    holes: int
    size: tuple[int, int]

    def __post_init__(self) -> None:
        check_counts(0, holes=self.holes)
        check_range("size", self.size, lowest=0)

    def transform(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        sides = images.new_empty(len(images), self.holes).random_(self.size[0], self.size[1] + 1)
        centers = torch.stack([sample_uniform(images, (0, length), self.holes) for length in (height, width)])
        rows, columns = _make_interval_masks(centers.floor() - sides // 2, sides, max(height, width))
        hole_counts = rows[:, :, :height].mT @ columns[:, :, :width]
        return images * (hole_counts == 0).unsqueeze(1)


def _make_interval_masks(starts: Tensor, sides: Tensor, length: int) -> Tensor:
    """Return (*starts.shape, length) masks of the holes along one axis, which are far cheaper than 2D masks."""
    left = starts.flatten()
    boxes = bbox_generator(left, torch.zeros_like(left), sides.expand_as(starts).flatten(), torch.ones_like(left))
    return bbox_to_mask(boxes, size=(1, length)).view(*starts.shape, length)
