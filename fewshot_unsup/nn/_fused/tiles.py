"""Linear maps between packed feature maps and their transformed tiles, as sparse matrix products.

One product pads, extracts the tiles, transforms them and changes the layout, in a single pass over memory.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fewshot_unsup.nn._fused.piecewise import apply_linear

Matrix = tuple[tuple[float, ...], ...]


class AxisTransform(NamedTuple):
    """Multiplies `matrix` by `tile_count` windows of an axis, which start at `-padding` and are `stride` apart."""

    matrix: Matrix
    length: int
    tile_count: int
    stride: int
    padding: int

    def to_sparse(self) -> sparse.csr_array:
        """Return the (tile_count * len(matrix), length) matrix. Values outside the axis are zero."""
        starts = self.stride * np.arange(self.tile_count) - self.padding
        blocks = [np.array(self.matrix) @ np.eye(len(self.matrix[0]), self.length, start) for start in starts]
        return sparse.csr_array(np.concatenate(blocks))


@dataclass(frozen=True)
class TileTransform:
    """A separable linear map from packed maps (n, B * C, H, W) to tiles (B * points, n * tiles per image, C)."""

    vertical: AxisTransform
    horizontal: AxisTransform
    task_count: int

    @property
    def tile_count(self) -> int:
        return self.vertical.tile_count * self.horizontal.tile_count

    def apply(self, maps: Tensor) -> Tensor:
        return apply_linear(self._to_tiles, self._to_maps, maps)

    def apply_transpose(self, tiles: Tensor) -> Tensor:
        return apply_linear(self._to_maps, self._to_tiles, tiles)

    def _to_tiles(self, maps: Tensor) -> Tensor:
        rows = maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1] // self.task_count)
        tiles = _multiply(_get_batch_matrix(self, len(maps), False, rows.dtype), rows)
        # Written tile by tile, which keeps the input in cache. `bmm` takes the strided view without a copy.
        return tiles.view(len(maps) * self.tile_count, -1, rows.shape[1]).transpose(0, 1)

    def _to_maps(self, tiles: Tensor) -> Tensor:
        image_count = tiles.shape[1] // self.tile_count
        rows = _multiply(_get_batch_matrix(self, image_count, True, tiles.dtype), tiles.flatten(0, 1))
        return rows.view(image_count, self.vertical.length, self.horizontal.length, -1).permute(0, 3, 1, 2)


class _CsrMatrix(NamedTuple):
    columns: Tensor
    row_starts: Tensor
    values: Tensor


def _multiply(matrix: _CsrMatrix, dense: Tensor) -> Tensor:
    # Three times as fast as the product of `torch.sparse`.
    dense = dense.detach().contiguous()
    return torch.embedding_bag(dense, matrix.columns, matrix.row_starts, False, 0, False, matrix.values, True)[0]


@lru_cache(128)
def _get_batch_matrix(
    transform: TileTransform, image_count: int, is_transposed: bool, dtype: torch.dtype
) -> _CsrMatrix:
    """Return the matrix of `_get_image_matrix`, repeated for `image_count` images."""
    matrix = _get_image_matrix(transform, is_transposed)
    images = np.arange(image_count, dtype=np.int32)[:, None]
    # The input has this many consecutive rows from each image.
    run_length = transform.tile_count if is_transposed else matrix.shape[1]
    runs, offsets = np.divmod(matrix.indices, run_length)
    columns = runs * run_length * image_count + offsets + run_length * images
    row_starts = np.append(matrix.indptr[:-1] + matrix.nnz * images, [columns.size])
    values = torch.from_numpy(matrix.data).to(dtype).repeat(image_count)
    return _CsrMatrix(torch.from_numpy(columns.ravel()).int(), torch.from_numpy(row_starts).int(), values)


@lru_cache(128)
def _get_image_matrix(transform: TileTransform, is_transposed: bool) -> sparse.csr_array:
    """Return the matrix from (H, W, B) to (tiles, B, points), or if `is_transposed`, from (B, points, tiles) back."""
    vertical, horizontal = transform.vertical, transform.horizontal
    spatial = sparse.kron(vertical.to_sparse(), horizontal.to_sparse(), "coo")
    matrix = sparse.kron(spatial, sparse.eye_array(transform.task_count), "coo").tocsr()
    shape = (vertical.tile_count, len(vertical.matrix), horizontal.tile_count, len(horizontal.matrix), -1)
    rows = np.arange(matrix.shape[0]).reshape(shape)
    if is_transposed:
        return matrix[rows.transpose(4, 1, 3, 0, 2).ravel()].T.tocsr()
    return matrix[rows.transpose(0, 2, 4, 1, 3).ravel()]
