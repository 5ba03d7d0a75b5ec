"""Typical user-defined backbones. Each takes the number of channels."""

import torch.nn.functional as F
import torchvision
from torch import nn

import fewshot_unsup as fu


def make_three_block_network(channels):
    """As in most tutorials: biases, and the pool after the rectifier."""
    layers = []
    for in_channels, out_channels in [(channels, 32), (32, 64), (64, 64)]:
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    return nn.Sequential(*layers, nn.Flatten())


class SmallResidualNetwork(nn.Module):
    """A `forward` with a stride and a shortcut."""

    def __init__(self, channels):
        super().__init__()
        self.stem = nn.Conv2d(channels, 48, 3, padding=1)
        self.down = nn.Conv2d(48, 48, 3, stride=2, padding=1)
        self.first = nn.Conv2d(48, 48, 3, padding=1)
        self.second = nn.Conv2d(48, 48, 3, padding=1)
        self.norms = nn.ModuleList(nn.BatchNorm2d(48) for _ in range(4))

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.norms[0](self.stem(x))), 2)
        x = F.relu(self.norms[1](self.down(x)))
        residual = F.relu(self.norms[2](self.first(x)))
        residual = self.norms[3](self.second(residual))
        return F.relu(x + residual).mean((2, 3))


def make_resnet18(channels):
    assert channels == 3
    network = torchvision.models.resnet18()
    network.fc = nn.Identity()
    return network


NETWORKS = {
    "Conv4": fu.Conv4,
    "three blocks": make_three_block_network,
    "hand-written": SmallResidualNetwork,
    "ResNet-12": fu.ResNet12,
    "ResNet-18": make_resnet18,
}
