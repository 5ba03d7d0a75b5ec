"""The four-block convolutional network of the few-shot literature."""

from typing import final

from torch import Tensor, nn

from fewshot_unsup._utils.pixels import check_image_shape
from fewshot_unsup._utils.validation import check_counts


@final
class Conv4(nn.Module):
    """Four blocks of 3x3 convolution, batch norm, ReLU and 2x2 max-pool, flattened.

    Maps (n, channels, H, W) to (n, width * (H // 16) * (W // 16)): 64 features at 28x28, 1,600 at 84x84. The
    convolutions have no bias, since the norm would cancel it.

    Args:
        channels: 1 for grayscale images, 3 for RGB.
        width: Filters in each block.

    Example:
        >>> fu.Conv4(channels=3)(torch.rand(2, 3, 84, 84)).shape
        torch.Size([2, 1600])
    """

    replayable = True

    def __init__(self, channels: int = 3, width: int = 64) -> None:
        super().__init__()
        check_counts(channels=channels, width=width)
        self.channels = channels
        self.width = width
        input_channels = (channels, width, width, width)
        self.convs = nn.ModuleList(nn.Conv2d(n, width, 3, padding=1, bias=False) for n in input_channels)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in self.convs)

    def forward(self, images: Tensor) -> Tensor:
        return self.maps(images)[-1].flatten(1)

    def maps(self, images: Tensor) -> list[Tensor]:
        """Return each block's feature map, (n, width, H, W) with H and W halved each time."""
        check_input_shape("Conv4", self.channels, images.shape)
        maps = []
        for conv, norm in zip(self.convs, self.norms, strict=True):
            images = nn.functional.max_pool2d(norm(conv(images)), 2).relu()
            maps.append(images)
        return maps


def check_input_shape(name: str, channels: int, shape: tuple[int, ...]) -> None:
    """Raise if a network with `channels` input channels and four 2x2 pooling layers cannot take this batch shape."""
    check_image_shape(shape, name)
    if shape[1] != channels:
        raise ValueError(
            f"This {name} takes {channels}-channel images, but got {shape[1]}-channel ones. "
            f"Build it with {name}(channels={shape[1]})."
        )
    if min(shape[2:]) < 16:
        raise ValueError(
            f"{name} downsamples by 16, so it needs at least 16x16 pixels, but got {shape[2]}x{shape[3]}. "
            "Resize the images or use a shallower backbone."
        )
