"""`predict`'s preprocessing of a uint8 image as tensor operations, so that an exported graph can contain it.

It follows `images.io.decoding`, which uses Pillow, to within one or two intensity levels. Image sizes are tensors
here, and no shape but the input's depends on them, so one traced graph serves every size.
"""

import torch
from torch import Tensor, nn

from fewshot_unsup.images import InputForm
from fewshot_unsup.images.preprocessing import DEFAULT_STRETCH

# As in `images.io.decoding`.
_MIN_CONTRAST = 64
_REDUCING_GAP = 3
# The input channels that hold red, green, blue and alpha, for L, LA, RGB and RGBA. Channel 0 is a constant 255.
_RGBA_CHANNELS = ((1, 1, 1, 0), (1, 1, 1, 2), (1, 2, 3, 0), (1, 2, 3, 4))


class ImagePreprocessor(nn.Module):
    """Maps one uint8 image (height, width, channels) of any size to a batch (1, *config.shape) in [0, 1]."""

    rgba_channels: Tensor
    stretch: Tensor

    def __init__(self, config: InputForm) -> None:
        super().__init__()
        self.channels, self.height, self.width = config.shape
        self.is_multiband = self.channels not in (1, 3)
        self.register_buffer("rgba_channels", torch.tensor(_RGBA_CHANNELS))
        self.register_buffer("stretch", torch.tensor(config.stretch or DEFAULT_STRETCH, dtype=torch.float64))

    def forward(self, pixels: Tensor) -> Tensor:
        image = pixels.permute(2, 0, 1)
        if not self.is_multiband:
            image = _remove_transparency(self._convert_to_rgba(image))
        image = self._resize_and_pad(image.float())
        if self.channels == 1:
            image = ((299 * image[:1] + 587 * image[1:2] + 114 * image[2:] + 500) / 1000).floor()
        return image[None] / 255

    def _convert_to_rgba(self, image: Tensor) -> Tensor:
        row = torch.full((1,), image.shape[0] - 1)
        channels = self.rgba_channels.index_select(0, row)[0]
        return torch.cat([torch.full_like(image[:1], 255), image]).index_select(0, channels)

    def _resize_and_pad(self, image: Tensor) -> Tensor:
        # In float64, so that sizes round as Python's do.
        height, width = (torch.full((1,), size).double() for size in image.shape[1:])
        aspect_ratio = (width / height) / (torch.full_like(width, self.width) / self.height)
        inner_height = (self.height * (self.stretch / aspect_ratio).clamp(max=1)).round().clamp(min=1)
        inner_width = (self.width * (self.stretch * aspect_ratio).clamp(max=1)).round().clamp(min=1)
        row_weights, is_inner_row = _compute_resampling_weights(image.shape[1], inner_height, self.height)
        column_weights, is_inner_column = _compute_resampling_weights(image.shape[2], inner_width, self.width)
        image = _round_half_up(image @ column_weights.mT)
        image = _round_half_up(row_weights @ image)
        is_inner = is_inner_row[:, None] & is_inner_column
        return torch.where(is_inner, image, _compute_border_median(image, is_inner_row, is_inner_column))


def _remove_transparency(rgba: Tensor) -> Tensor:
    """Composite (4, H, W) onto white, or onto black if too little contrast would remain."""
    alpha = rgba[3:].float()
    on_black = (rgba[:3].float() * (alpha / 255)).round()
    white_background = 255 - alpha
    min_on_white = (on_black.amin(0) + white_background).min()
    is_faint = (min_on_white > 255 - _MIN_CONTRAST) & (alpha.max() - alpha.min() >= _MIN_CONTRAST)
    return on_black + white_background * (~is_faint).float()


def _compute_resampling_weights(input_size: int, inner_size: Tensor, output_size: int) -> tuple[Tensor, Tensor]:
    """Return weights (output_size, input_size) that resample one axis to a centered `inner_size`, and its mask.

    Like Pillow, they average blocks of `factor` pixels first, and then apply a triangle filter to the blocks.
    """
    length = torch.full((1,), input_size).double()
    factor = (length / inner_size / _REDUCING_GAP).floor().clamp(min=1)
    block_indices = (torch.arange(input_size).double() / factor).floor()
    block_sizes = torch.minimum(factor, length - block_indices * factor)
    scale = length / factor / inner_size
    inner_indices = torch.arange(output_size).double() - ((output_size - inner_size) / 2).floor()
    distances = (block_indices + 0.5 - (inner_indices[:, None] + 0.5) * scale).abs() / scale.clamp(min=1)
    weights = ((1 - distances).clamp(min=0) / block_sizes).float()
    is_inner = (inner_indices >= 0) & (inner_indices < inner_size)
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-12), is_inner


def _compute_border_median(image: Tensor, is_inner_row: Tensor, is_inner_column: Tensor) -> Tensor:
    """Return (C, 1, 1) medians of the first and last inner rows and columns of `image`."""
    rows = image.index_select(1, _find_first_and_last(is_inner_row)).masked_fill(~is_inner_column, torch.inf)
    columns = image.mT.index_select(1, _find_first_and_last(is_inner_column)).masked_fill(~is_inner_row, torch.inf)
    border = torch.cat([rows, columns], dim=2).flatten(1).sort(1).values
    half_count = is_inner_row.long().sum() + is_inner_column.long().sum()
    middle = border.index_select(1, torch.stack([half_count - 1, half_count]))
    return middle.mean(1).floor()[:, None, None]


def _find_first_and_last(mask: Tensor) -> Tensor:
    first = mask.float().argmax(0)
    return torch.stack([first, first + mask.long().sum() - 1])


def _round_half_up(x: Tensor) -> Tensor:
    return (x + 0.5).floor()
