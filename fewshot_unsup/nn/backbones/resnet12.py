"""The residual network of the few-shot literature."""

from collections.abc import Sequence
from itertools import pairwise
from typing import final

import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.nn.backbones.conv4 import check_input_shape

_NEGATIVE_SLOPE = 0.1


@final
class ResNet12(nn.Module):
    """Four residual blocks of three 3x3 convolutions, each followed by a 2x2 max-pool, then global average pooling.

    Maps (n, channels, H, W) to (n, widths[-1]) at any size from 16x16. It is the network of TADAM (Oreshkin, Rodríguez
    and Lacoste 2018) at the widths of MetaOptNet (Lee, Maji, Ravichandran and Soatto 2019), without DropBlock. An image
    costs about 35 times the arithmetic of `Conv4`, so training it needs a GPU.

    Args:
        channels: 1 for grayscale images, 3 for RGB.
        widths: Filters in each of the four blocks. TADAM's are (64, 128, 256, 512).

    Example:
        >>> method = fu.MAML(fu.ResNet12(channels=3), features=640, ways=5)
    """

    replayable = True

    def __init__(self, channels: int = 3, widths: Sequence[int] = (64, 160, 320, 640)) -> None:
        super().__init__()
        if not isinstance(widths, Sequence) or len(widths) != 4:
            raise ValueError(f"Expected widths for four blocks, such as (64, 160, 320, 640), got {widths}.")
        check_counts(channels=channels, **{f"widths[{block}]": width for block, width in enumerate(widths)})
        self.channels = channels
        self.widths = [int(width) for width in widths]
        self.blocks = nn.Sequential(*(_ResidualBlock(*pair) for pair in pairwise([channels, *self.widths])))

    def forward(self, images: Tensor) -> Tensor:
        check_input_shape("ResNet12", self.channels, images.shape)
        return self.blocks(images).mean((2, 3))


class _ResidualBlock(nn.Module):
    replayable = True

    def __init__(self, input_channels: int, width: int) -> None:
        super().__init__()
        self.first = _make_conv_norm(input_channels, width, 3)
        self.second = _make_conv_norm(width, width, 3)
        self.third = _make_conv_norm(width, width, 3)
        self.shortcut = _make_conv_norm(input_channels, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.leaky_relu(self.first(x), _NEGATIVE_SLOPE)
        hidden = F.leaky_relu(self.second(hidden), _NEGATIVE_SLOPE)
        total = self.third(hidden) + self.shortcut(x)
        # The activation is monotonic, so pooling first gives the same result on a quarter of the values.
        return F.leaky_relu(F.max_pool2d(total, 2), _NEGATIVE_SLOPE)


def _make_conv_norm(input_channels: int, width: int, kernel_size: int) -> nn.Sequential:
    conv = nn.Conv2d(input_channels, width, kernel_size, padding=kernel_size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, _NEGATIVE_SLOPE, mode="fan_out")
    return nn.Sequential(conv, nn.BatchNorm2d(width))
