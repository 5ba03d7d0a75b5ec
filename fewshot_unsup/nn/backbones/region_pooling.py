"""Multi-scale spatial pooling of a Conv4's feature maps, for photographs."""

from typing import final

import torch
from torch import Tensor

from fewshot_unsup._utils.device import promote_to_float32, set_autocast
from fewshot_unsup.nn.backbones.conv4 import Conv4
from fewshot_unsup.nn.backbones.wrappers import TestTimeExtractor
from fewshot_unsup.nn.features import to_channels_last
from fewshot_unsup.nn.layers.resize import Resize
from fewshot_unsup.nn.layers.whitening import Whitening

# Gaussian windows along each axis, in fractions of the side. They favor the center, where the subject usually is.
_WINDOW_COUNT = 3
_WINDOW_SPACING = 0.28
_WINDOW_STD = 0.13


@final
class Regions(TestTimeExtractor):
    """Pools the last three feature maps of a `Conv4` over a 3x3 grid, to whitened features (n, 27 * width).

    Training on augmented views makes the last block invariant to color and texture, which often identify real classes.
    The earlier blocks retain them.

    Args:
        network: The `Conv4`, which is trained in place.
        mirror: Add the features of the horizontal flip, which reduces variance but discards left-right orientation.
        least: The minimum size. Images smaller than this along both axes are upsampled to it.
    """

    replayable = True

    network: Conv4

    def __init__(self, network: Conv4, mirror: bool = False, least: int = 16) -> None:
        super().__init__(network)
        self.mirror = mirror
        self.least = least
        self.enlarge = Resize(least)
        self.whitening = Whitening(3 * network.width)

    def forward(self, images: Tensor) -> Tensor:
        if max(images.shape[2:]) < self.least:
            images = self.enlarge(images)
        features = self._compute_region_features(images)
        if self.mirror:
            features = features + self._compute_region_features(images.flip(3))
        return self.whitening(features).flatten(1)

    def _compute_region_features(self, images: Tensor) -> Tensor:
        """Return features (n, 9, 3 * width)."""
        _, *maps = self.network.maps(to_channels_last(images))
        return torch.cat([_pool_regions(promote_to_float32(feature_map)) for feature_map in maps], dim=2)


def _pool_regions(maps: Tensor) -> Tensor:
    """Map (n, C, H, W) to (n, 9, C)."""
    with set_autocast(maps.device, None):
        row_windows = _make_windows(maps.shape[2], maps)
        column_windows = _make_windows(maps.shape[3], maps)
        windows = torch.einsum("ih,jw->ijhw", row_windows, column_windows)
        return windows.flatten(0, 1).flatten(1) @ maps.flatten(2).mT


def _make_windows(length: int, like: Tensor) -> Tensor:
    """Return Gaussian weights (3, length), each row summing to 1."""
    coordinates = (torch.arange(length).to(like) + 0.5) / length - 0.5
    centers = _WINDOW_SPACING * (torch.arange(_WINDOW_COUNT).to(like) - (_WINDOW_COUNT - 1) / 2)
    return (-((coordinates - centers.unsqueeze(1)) / _WINDOW_STD).square() / 2).softmax(1)
