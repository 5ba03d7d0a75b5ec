"""Moment normalization: standardizes a glyph's position and size."""

from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.pixels import check_image_shape
from fewshot_unsup._utils.validation import check_counts

# The foreground's standard deviation along each axis of the output, as a fraction of the side.
_TARGET_STD = 0.2
# Its lower bound in the input, which limits the magnification of a dot or a straight line.
_MIN_STD = 0.016


@final
class Framing(nn.Module):
    """Centers the foreground of images (n, C, H, W) and scales it to `size` x `size`, by its moments.

    The background must be 0, as after `Ink`. A glyph's aspect ratio is reduced to its square root.

    Args:
        size: The output side length.
        jitter: In training mode, the maximum random shift as a fraction of the side. The zoom varies twice as much.
    """

    replayable = True

    def __init__(self, size: int, jitter: float = 0.0) -> None:
        super().__init__()
        check_counts(size=size)
        self.size = size
        self.jitter = jitter

    def forward(self, images: Tensor) -> Tensor:
        check_image_shape(images.shape, "Framing")
        with set_autocast(images.device, None):
            row_mean, row_std = _compute_moments(images.sum((1, 3)))
            column_mean, column_std = _compute_moments(images.sum((1, 2)))
            overall_std = ((row_std.square() + column_std.square()) / 2).sqrt()
            rows = self._make_resampling_matrix(row_mean, (row_std * overall_std).sqrt(), images.shape[2])
            columns = self._make_resampling_matrix(column_mean, (column_std * overall_std).sqrt(), images.shape[3])
            return rows.unsqueeze(1) @ images @ columns.mT.unsqueeze(1)

    def _make_resampling_matrix(self, center: Tensor, std: Tensor, length: int) -> Tensor:
        """Return the interpolation weights (n, size, length) from input to output pixels along one axis."""
        span = std / _TARGET_STD
        if self.training and self.jitter:
            span = span * torch.empty_like(span).uniform_(-2 * self.jitter, 2 * self.jitter).exp()
            center = center + span * torch.empty_like(span).uniform_(-self.jitter, self.jitter)
        step = span / self.size
        coordinates = center + step * _make_centered_coordinates(self.size, span)
        distances = (coordinates.unsqueeze(2) - _make_centered_coordinates(length, span)).abs()
        # Linear interpolation. The kernel widens when downsampling, so that thin strokes do not alias.
        radius = step.clamp_min(1).unsqueeze(2)
        return (1 - distances / radius).relu() / radius


def _compute_moments(profile: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation, each (n, 1) in pixels, of a projection `profile` (n, length)."""
    coordinates = _make_centered_coordinates(profile.shape[1], profile)
    profile = profile + 1e-6  # A blank image becomes a uniform distribution.
    weights = profile / profile.sum(1, keepdim=True)
    mean = (weights * coordinates).sum(1, keepdim=True)
    variance = (weights * (coordinates - mean).square()).sum(1, keepdim=True)
    return mean, (variance + (_MIN_STD * profile.shape[1]) ** 2).sqrt()


def _make_centered_coordinates(length: int, like: Tensor) -> Tensor:
    return torch.arange(length, dtype=like.dtype, device=like.device) - (length - 1) / 2
