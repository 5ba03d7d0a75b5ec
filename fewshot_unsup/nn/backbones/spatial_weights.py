"""Pooling weights that favor the object in a feature map over its background."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# In coordinates from -1 to 1.
_CENTER_STD = 0.3
# The logit of a position whose saliency is one standard deviation above the image's mean.
_FOREGROUND_SHARPNESS = 2.0
_UNSMOOTHED_WEIGHT = 0.5
_EPSILON = 1e-6


def compute_center_weights(maps: Tensor) -> Tensor:
    """Return Gaussian weights (1, H * W) for `maps` (n, C, H, W), which sum to 1."""
    rows, columns = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
    squared_radii = rows[:, None].square() + columns.square()
    return (-squared_radii.view(1, -1) / (2 * _CENTER_STD**2)).softmax(1)


def compute_saliency(maps: Sequence[Tensor]) -> Tensor:
    """Return (n, 1, H, W) on the first map's grid: how unlike the image's border each position is, in all `maps`."""
    size = maps[0].shape[2:]
    distances = [_resize_map(_standardize_map(_compute_border_distances(part)), size) for part in maps]
    saliency = _standardize_map(torch.stack(distances).sum(0))
    # An object spans adjacent positions, whereas noise does not.
    smoothed = F.avg_pool2d(saliency, 3, stride=1, padding=1, count_include_pad=False)
    return smoothed + _UNSMOOTHED_WEIGHT * saliency


def compute_foreground_weights(saliency: Tensor, maps: Tensor) -> Tensor:
    """Return weights (n, H * W) for `maps` (n, C, H, W), which sum to 1, given `compute_saliency`'s result."""
    logits = _FOREGROUND_SHARPNESS * _standardize_map(_resize_map(saliency, maps.shape[2:]))
    return logits.flatten(1).softmax(1)


def _compute_border_distances(maps: Tensor) -> Tensor:
    height, width = maps.shape[2:]
    is_border = torch.ones(height, width, device=maps.device)
    is_border[1:-1, 1:-1] = 0
    background = (maps * is_border).sum((2, 3), keepdim=True) / is_border.sum()
    return torch.linalg.vector_norm(maps - background, dim=1, keepdim=True)


def _standardize_map(values: Tensor) -> Tensor:
    centered = values - values.mean((2, 3), keepdim=True)
    return centered * (centered.square().mean((2, 3), keepdim=True) + _EPSILON).rsqrt()


def _resize_map(values: Tensor, size: Sequence[int]) -> Tensor:
    return values if values.shape[2:] == size else F.interpolate(values, size, mode="bilinear")
