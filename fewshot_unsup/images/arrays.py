"""Images backed by one tensor, array or memory map."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup.images.containers import Images, get_spaced_indices
from fewshot_unsup.images.io.bit_depth import NATIVE_RANGE, IntensityRange, convert_to_uint8
from fewshot_unsup.images.io.cache import MappedView
from fewshot_unsup.images.io.errors import DecodeErrors
from fewshot_unsup.images.preprocessing import InputForm

Array = Tensor | np.ndarray

_MAX_FREE_GPU_MEMORY_FRACTION = 0.25
_CONFIG_SAMPLE_SIZE = 64


class ArrayImages(Images):
    """A batch in any layout of `infer_layout`. `source_config` holds the data's `levels`, `stretch` and `columns`."""

    def __init__(
        self,
        array: Array,
        config: InputForm,
        source_config: InputForm | None = None,
        paths: tuple[Path, ...] | None = None,
    ) -> None:
        self.array = array
        self.source_config = source_config or InputForm()
        self.paths = paths
        self.layout = infer_layout(array.shape, config)
        if len(array) == 0:
            raise ValueError("Expected at least one image, got no images.")

    def __len__(self) -> int:
        return len(self.array)

    def infer_config(self, requested: InputForm | None) -> InputForm:
        sample = self._gather_rows(get_spaced_indices(len(self), _CONFIG_SAMPLE_SIZE))
        if sample.is_floating_point() and not isinstance(self.array, np.memmap):
            InputForm().check_values(torch.tensor([self.array.min().item(), self.array.max().item()]))
        stored = self.source_config
        return replace(
            InputForm.from_batch(sample), levels=stored.levels, stretch=stored.stretch, columns=stored.columns
        )

    def read_batch(self, indices: np.ndarray, errors: DecodeErrors, validate: bool) -> Tensor:
        batch = self._gather_rows(indices)
        source, target = self.source_config, self.form
        if source.levels and target.levels and target.levels not in (source.levels, NATIVE_RANGE):
            batch = _rescale_intensities(batch, source.levels, target.levels)
        if source.columns and target.columns and source.columns != target.columns:
            batch = batch[:, _match_columns(target.columns, source.columns)]
        return self._preprocess_batch(batch, validate)

    def to(self, device: torch.device) -> Self:
        if device.type != "cuda" or isinstance(self.array, np.memmap):
            return self
        if self.array.nbytes > _MAX_FREE_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]:
            return self
        moved = copy.copy(self)
        moved.array = convert_to_tensor(self.array).to(device)
        return moved

    def __copy__(self) -> Self:
        """Bypass `__getstate__`, which would reopen a memory map."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"array": MappedView.from_array(self.array) or self.array}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["array"], MappedView):
            self.array = state["array"].open_array()

    def _gather_rows(self, indices: np.ndarray) -> Tensor:
        if isinstance(self.array, Tensor):
            rows = self.array.index_select(0, torch.from_numpy(indices).to(self.array.device, non_blocking=True))
        else:
            rows = convert_to_tensor(self.array[indices])
        return move_channels_first(rows, self.layout)


def convert_to_tensor(array: Array) -> Tensor:
    """Return a tensor that shares memory with `array`, unless it is read-only, non-contiguous or byte-swapped."""
    if isinstance(array, Tensor):
        return array.detach()
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W", "E"]))


def is_wide_integer(array: Array) -> bool:
    """Return whether the dtype is an integer other than uint8, so that the intensity range must be inferred."""
    dtype = convert_to_tensor(array[:0]).dtype
    return not dtype.is_floating_point and dtype not in (torch.uint8, torch.bool)


def is_single_input(shape: Sequence[int], config: InputForm) -> bool:
    """Return whether `shape` is one input rather than a batch. `config` resolves ambiguous shapes."""
    if len(shape) < 3:
        return len(shape) == 1 or bool(config.size)
    if len(shape) > 3 or config.channels is None:
        return False
    return shape[0] == config.channels or shape[2] in (1, 3, 4, config.channels)


def infer_layout(shape: Sequence[int], config: InputForm) -> str:
    """Return the axis order of a batch: "nd", "nhw", "nchw" or "nhwc"."""
    if len(shape) in (2, 3):
        return "nd" if len(shape) == 2 else "nhw"
    if len(shape) != 4:
        raise ValueError(f"Expected images of shape (n, C, H, W), (n, H, W, C) or (n, H, W), got {tuple(shape)}.")
    _, first, middle, last = shape
    if config.channels in (first, last):
        return "nchw" if config.channels == first else "nhwc"
    ends_with_channels = last in (1, 3, 4) and min(first, middle) > 4
    starts_with_square = first == middle and first > max(4, last)
    return "nhwc" if ends_with_channels or starts_with_square else "nchw"


def move_channels_first(batch: Tensor, layout: str) -> Tensor:
    """Convert a batch in `layout` to (n, C, H, W) or (n, d)."""
    if layout == "nd":
        return batch
    if batch.dtype == torch.bool:
        batch = batch.float()
    if layout == "nhw":
        return batch.unsqueeze(1)
    return batch.permute(0, 3, 1, 2).contiguous() if layout == "nhwc" else batch


def _match_columns(expected: tuple[str, ...], actual: tuple[str, ...]) -> list[int]:
    """Return the index in `actual` of each `expected` column. Unnamed columns are matched by position."""
    unnamed = tuple(map(str, range(len(actual))))
    if unnamed in (expected, actual) and set(expected).isdisjoint(actual):
        return list(range(len(actual)))
    indices = {name: index for index, name in enumerate(actual)}
    if set(expected) != set(actual) or len(expected) != len(indices) or len(actual) != len(indices):
        missing = [name for name in expected if name not in indices]
        unknown = sorted(set(actual) - set(expected))
        raise ValueError(
            f"Expected each of the model's columns once, but the DataFrame lacks {missing} and adds {unknown}. Select "
            "or rename its columns, or pass an array to match by position."
        )
    return [indices[name] for name in expected]


def _rescale_intensities(batch: Tensor, source: IntensityRange, target: IntensityRange) -> Tensor:
    black, white = np.array(source)
    values = black + convert_to_float(batch).movedim(1, -1).cpu().numpy() * (white - black)
    rescaled = np.stack([convert_to_uint8(image, target) for image in values])
    return torch.from_numpy(rescaled).movedim(-1, 1).contiguous().to(batch.device)
