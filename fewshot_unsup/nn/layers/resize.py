"""Resizes images to a backbone's input size."""

from typing import final

import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.pixels import check_image_shape
from fewshot_unsup._utils.validation import check_counts


@final
class Resize(nn.Module):
    """Resizes whole images to `size` x `size`.

    Args:
        size: The output side length.
        enlarge: If False, images that fit in that size are unchanged.
        cubic: Interpolate pixels in [0, 1] bicubically, rather than bilinearly.
    """

    replayable = True

    def __init__(self, size: int, *, enlarge: bool = True, cubic: bool = False) -> None:
        super().__init__()
        check_counts(size=size)
        self.size = size
        self.enlarge = enlarge
        self.cubic = cubic

    def forward(self, images: Tensor) -> Tensor:
        check_image_shape(images.shape, "Resize")
        is_downsampling = max(images.shape[2:]) > self.size
        if images.shape[2:] == (self.size, self.size) or not (is_downsampling or self.enlarge):
            return images
        if not self.cubic:
            return F.interpolate(images, self.size, mode="bilinear", antialias=is_downsampling)
        # With `antialias` the kernel is Pillow's, which pretrained models were trained with.
        return F.interpolate(images, self.size, mode="bicubic", antialias=True).clamp(0, 1)
