"""Backbones that wrap other backbones."""

from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup.nn.features import flatten_features


@final
class Joined(nn.Module):
    """Concatenates the features of two backbones for the same images."""

    replayable = True

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, images: Tensor) -> Tensor:
        first = flatten_features(self.first(images), images.shape[0])
        second = flatten_features(self.second(images), images.shape[0])
        return torch.cat([first, second], dim=1)


class TestTimeExtractor(nn.Module):
    """A test-time feature extractor: `ContrastiveProtoNet` classifies with it, but trains the inner `network`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network


@final
class QuarterTurns(TestTimeExtractor):
    """Concatenates the features of square images at all four 90-degree rotations.

    A network trained on rotated images makes different errors at each rotation, so this acts as an ensemble.
    """

    replayable = True

    def forward(self, images: Tensor) -> Tensor:
        features = []
        for _ in range(4):
            features.append(self.network(images).flatten(1))
            images = images.mT.flip(2)
        return torch.cat(features, dim=1)


def remove_test_time_extractors(backbone: nn.Module) -> nn.Module:
    """Return `backbone` with each `TestTimeExtractor`, itself or a `Sequential`'s child, replaced by its network."""
    if isinstance(backbone, TestTimeExtractor):
        return backbone.network
    if type(backbone) is nn.Sequential and any(isinstance(layer, TestTimeExtractor) for layer in backbone):
        return nn.Sequential(*map(remove_test_time_extractors, backbone))
    return backbone
