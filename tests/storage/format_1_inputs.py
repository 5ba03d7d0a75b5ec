"""The inputs behind fixtures/*-v1.fsu, which release 0.1.0 wrote."""

import numpy as np
import torch
from PIL import Image
from torch import nn


def make_waves(*shape):
    return (127 + 120 * (torch.arange(np.prod(shape), dtype=torch.float64) ** 1.3 / 90).sin()).byte().view(shape)


EXAMPLES = make_waves(9, 1, 16, 16)
LABELS = [*"aaaaabbcc"]
QUERIES = make_waves(4, 3, 20, 48)


def make_high_bit_depth_images():
    gray = QUERIES[:, 0].numpy()
    return [Image.fromarray(x) for x in (gray[0] * np.uint16(257), gray[1] * np.uint16(64), gray[2] / np.float32(255))]


class TinyClassifier(nn.Module):
    """Structured like torchvision's. With `has_convolutional_head`, it ends in a convolution, like SqueezeNet."""

    def __init__(self, has_convolutional_head=False):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 5, stride=3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        head = [nn.Conv2d(4, 6, 1), nn.Flatten()] if has_convolutional_head else [nn.Flatten(), nn.Linear(4, 6)]
        self.classifier = nn.Sequential(nn.Dropout(), *head)

    def forward(self, x):
        return self.classifier(self.features(x))
