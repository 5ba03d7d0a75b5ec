"""Foreground extraction for handwriting.

The functions here take images (H, W, n, C): with the batch last, operations along either image axis vectorize.
"""

from itertools import accumulate
from typing import Literal, final

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.pixels import check_image_shape
from fewshot_unsup._utils.validation import check_choice

_MIN_CONTRAST = 0.06  # On a noiseless background, the minimum contrast that is scaled to 1.
_BACKGROUND_THRESHOLD = 0.25  # Pixels below this fraction of the stroke contrast are background.
_MIN_BOLD_EDGE_FRACTION = 0.2  # A glyph is bold if its thick parts have this fraction of its edge energy.


@final
class Ink(nn.Module):
    """Maps images of writing, (n, C, H, W) in [0, 1], to 1 on the strokes and 0 on the background, in every channel.

    The result is nearly invariant to the strokes' polarity, color, contrast and thickness, and to shadows and noise.

    Args:
        paper: The background estimate. "local" estimates it around each stroke. "median" returns each pixel's absolute
            difference from the image's median, as models in format 1 files expect.
    """

    replayable = True

    def __init__(self, paper: Literal["local", "median"] = "local") -> None:
        super().__init__()
        check_choice("paper", paper, ("local", "median"))
        self.paper = paper

    def forward(self, images: Tensor) -> Tensor:
        check_image_shape(images.shape, "Ink")
        if self.paper == "median":
            background = _compute_median(images[:, :, ::2, ::2].flatten(2), dim=2)
            return (images - background[:, :, None, None]).abs()
        contrast = _subtract_background(images.permute(2, 3, 0, 1).contiguous())
        foreground = _normalize_contrast(contrast)
        return foreground.permute(2, 0, 1).unsqueeze(1).expand_as(images).contiguous()


def _subtract_background(images: Tensor) -> Tensor:
    """Return each pixel's contrast (H, W, n) with its local background, corrected for illumination."""
    # A stroke is an intensity valley in the image, or in its negative if the foreground is bright.
    filled, filled_negative = _fill_valleys(torch.stack([images, -images], dim=2)).unbind(2)
    is_dark = _is_foreground_dark(images, filled, filled_negative)
    images = images * torch.where(is_dark, 1, -1)

    # A broad valley is either a bold stroke or a shadow, and only the stroke has sharp edges.
    closed = _apply_closing(images)
    fully_filled = torch.maximum(torch.where(is_dark, filled, filled_negative), closed)
    broad_edges = _compute_gradients(fully_filled - closed).square().sum((0, 2))
    all_edges = _compute_gradients(fully_filled - images).square().sum((0, 2))
    is_bold = broad_edges > _MIN_BOLD_EDGE_FRACTION * all_edges
    background = torch.where(is_bold.unsqueeze(1), fully_filled, closed)

    # A dark stroke's contrast is proportional to the illumination. A negated image is below 0, so its gain is 1.
    illumination = fully_filled.clamp_min(0.05)
    gain = (illumination.amax((0, 1)) / illumination).clamp_max(4)
    return ((background - images) * gain).amax(3)


def _is_foreground_dark(images: Tensor, filled: Tensor, filled_negative: Tensor) -> Tensor:
    """Return the polarity (n, C), given the images and their negatives with the valleys filled."""
    # Filling at the correct polarity removes the glyph, and at the other leaves its outline, however bold it is.
    gradients = _compute_gradients(images)
    filled_gradients = _compute_gradients(filled + filled_negative)
    outline_score = -(filled_gradients * gradients).sum(0) / (gradients.square().sum(0) + 1e-9)
    # Thin strokes skew the curvatures. A large skew overrides the outline score, which a spotlight can invert.
    cubes = _compute_curvatures(images).pow(3)
    skew = cubes.sum(0) / (cubes.abs().sum(0) + 1e-9)
    return outline_score + 5 * skew * skew.abs() >= 0


def _normalize_contrast(contrast: Tensor) -> Tensor:
    """Remove background noise from `contrast` (H, W, n), and scale it so that a typical stroke is 1."""
    border = torch.cat([contrast[0], contrast[-1], contrast[:, 0], contrast[:, -1]])
    noise = _compute_median((border[1:] - border[:-1]).abs(), dim=0)
    signal = (contrast - (_compute_median(border, dim=0) + 2 * noise)).relu()
    # A mean weighted towards high contrast is more robust than the maximum.
    weights = signal.square()
    stroke_contrast = (weights * signal).sum((0, 1)) / (weights.sum((0, 1)) + 1e-3)
    # Contrast near the noise level is attenuated, so that a blank image stays blank.
    min_contrast = _MIN_CONTRAST + 6 * noise
    gain = stroke_contrast / torch.maximum(stroke_contrast, min_contrast).square()
    return ((signal * gain - _BACKGROUND_THRESHOLD) / (1 - _BACKGROUND_THRESHOLD)).clamp(0, 1)


def _fill_valleys(images: Tensor) -> Tensor:
    """Raise pixels that have brighter pixels on both sides, in their row or column. Ramps and steps are unchanged."""
    return torch.maximum(_fill_along_axis(images, 0), _fill_along_axis(images, 1))


def _fill_along_axis(images: Tensor, dim: int) -> Tensor:
    bidirectional = torch.stack([images, images.flip(dim)], dim=2)
    # This is `cummax`, which ONNX lacks.
    running_maxima = list(accumulate(bidirectional.unbind(dim), torch.maximum))
    forward, backward = torch.stack(running_maxima, dim).unbind(2)
    return torch.minimum(forward, backward.flip(dim))


def _apply_closing(images: Tensor) -> Tensor:
    """Apply a morphological closing, with a square kernel that is wider than a stroke and may cross the border."""
    kernel_size = max(3, 7 * max(images.shape[:2]) // 32)
    padded = F.pad(images, [0] * 4 + [kernel_size - 1] * 4, value=-torch.inf)
    dilated = padded.unfold(0, kernel_size, 1).amax(4).unfold(1, kernel_size, 1).amax(4)
    return dilated.unfold(0, kernel_size, 1).amin(4).unfold(1, kernel_size, 1).amin(4)


def _compute_gradients(images: Tensor) -> Tensor:
    """Return vertical and horizontal first differences (pixels, n, C)."""
    vertical = images[1:] - images[:-1]
    horizontal = images[:, 1:] - images[:, :-1]
    return torch.cat([vertical.flatten(0, 1), horizontal.flatten(0, 1)])


def _compute_curvatures(images: Tensor) -> Tensor:
    """Return vertical and horizontal second differences (pixels, n, C): positive in a dark line, 0 on a ramp."""
    vertical = (images[4:] + images[:-4]).sub(images[2:-2], alpha=2)
    horizontal = (images[:, 4:] + images[:, :-4]).sub(images[:, 2:-2], alpha=2)
    return torch.cat([vertical.flatten(0, 1), horizontal.flatten(0, 1)])


def _compute_median(values: Tensor, dim: int) -> Tensor:
    """Compute `torch.median`, which ONNX lacks."""
    lower_half = values.topk((values.shape[dim] + 1) // 2, dim, largest=False, sorted=False).values
    return lower_half.amax(dim)
