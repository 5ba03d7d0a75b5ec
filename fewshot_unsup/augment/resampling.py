"""Inverse warp transforms, which let consecutive geometric ops share one resampling."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import torch
import torch.nn.functional as F
from kornia.geometry import create_meshgrid, remap
from torch import Tensor

from fewshot_unsup.augment.base import Op

Padding = Literal["zeros", "border", "reflection"]

# Grid points per chunk on a CPU, so that their coordinates stay in the cache.
_CHUNK_POINTS = 2**18


@dataclass(frozen=True)
class Motion:
    """An inverse warp: output point p samples the input at `matrix @ p + shift`, in (x, y) pixels from the center.

    Attributes:
        matrix: (n, 2, 2), or None for the identity.
        shift: (n, 2, 1) for the whole image, (n, 2, H * W) for each pixel, or None.
    """

    matrix: Tensor | None = None
    shift: Tensor | None = None

    def __post_init__(self) -> None:
        for name, tensor in vars(self).items():
            if tensor is not None and (tensor.ndim != 3 or tensor.shape[1] != 2):
                raise ValueError(
                    f"A Motion needs matrix (n, 2, 2) and shift (n, 2, 1), but its {name} is {tensor.shape}."
                )


class GeometricOp(Op):
    """An op that draws a `Motion` for each image."""

    @abstractmethod
    def draw(self, images: Tensor) -> Motion: ...

    def transform(self, images: Tensor) -> Tensor:
        return resample_images(images, [self.draw(images)], "zeros")


def resample_images(images: Tensor, transforms: Sequence[Motion], padding: Padding, size: int | None = None) -> Tensor:
    """Apply all `transforms` in order, and resize to `size`, with one bilinear interpolation."""
    count, _, height, width = images.shape
    shape = (height, width) if size is None else (size, size)
    points, normalization = _get_sampling_grid(height, width, shape, images.device, images.dtype)
    # `matrix` always maps to `remap`'s normalized coordinates, so the grid needs no separate normalization pass.
    matrix = normalization.expand(count, 2, 2)
    shift = images.new_zeros(count, 2, 1)
    fields = []
    for transform in transforms:
        if transform.shift is not None and transform.shift.shape[2] == 1:
            shift.baddbmm_(matrix, transform.shift)
        elif transform.shift is not None:
            field = transform.shift
            if size is not None:
                field = F.interpolate(field.unflatten(2, (height, width)), shape, mode="bilinear", align_corners=True)
            fields.append((matrix, field.flatten(2)))
        if transform.matrix is not None:
            matrix = matrix.bmm(transform.matrix)
    affine = torch.cat([matrix, shift], dim=2)

    def resample_chunk(chunk: slice) -> Tensor:
        source = affine[chunk] @ points
        for to_source, field in fields:
            source.baddbmm_(to_source[chunk], field[chunk])
        x, y = source.unflatten(2, shape).unbind(1)
        return remap(images[chunk], x, y, padding_mode=padding, align_corners=True, normalized_coordinates=True)

    chunk_size = max(2, _CHUNK_POINTS // points.shape[1])
    if count <= chunk_size or not images.is_cpu:
        return resample_chunk(slice(None))
    result = images.new_empty(*images.shape[:2], *shape)
    for start in range(0, count, chunk_size):
        result[start : start + chunk_size] = resample_chunk(slice(start, start + chunk_size))
    return result


def convert_to_pixels(fractions: Tensor, images: Tensor) -> Tensor:
    """Convert (n, 2, 1) fractions of the width and height to distances in pixels."""
    return torch.stack([fractions[:, 0] * (images.shape[3] - 1), fractions[:, 1] * (images.shape[2] - 1)], dim=1)


@lru_cache(maxsize=16)
def _get_sampling_grid(
    height: int, width: int, shape: tuple[int, int], device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return the (3, H * W) homogeneous output grid in input pixels, and the matrix from pixels to [-1, 1]."""
    half_size = torch.tensor([width - 1, height - 1], dtype=dtype).clamp_min(1) / 2
    points = create_meshgrid(*shape, dtype=dtype).reshape(-1, 2) * half_size
    homogeneous = F.pad(points.T, (0, 0, 0, 1), value=1).contiguous()
    return homogeneous.to(device), half_size.reciprocal().diag().to(device)
