"""Image containers: the lazy `Images` interface, and the in-memory `ImageSet`."""

import copy
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.console import create_image_progress_bar
from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup.images.io.bit_depth import IntensityRange
from fewshot_unsup.images.io.errors import DecodeErrors, report_decode_errors
from fewshot_unsup.images.preprocessing import InputForm

_MAX_BATCH_SIZE, _MAX_BATCH_ELEMENTS = 256, 2**24


class Images(ABC):
    """A lazy, indexable collection of images (n, C, H, W) or feature vectors (n, d). It holds no labels.

    Attributes:
        form: The preprocessing config that is applied on reading.
        paths: The file of each image, or None for in-memory images.
    """

    form: InputForm
    paths: tuple[Path, ...] | None = None
    _drop_color = True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def infer_config(self, requested: InputForm | None) -> InputForm:
        """Infer from the data the fields that `requested` leaves unset. `requested` is None if there is no model."""

    @abstractmethod
    def read_batch(self, indices: np.ndarray, errors: DecodeErrors, validate: bool) -> Tensor:
        """Return the readable images at `indices` (n,), as uint8 or floats. Add the others to `errors`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, C, H, W) or (n, d)."""
        return len(self), *self.form.shape

    @property
    def read_batch_size(self) -> int:
        """The number of images to read at a time."""
        return max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_ELEMENTS // math.prod(self.form.shape)))

    def apply_config(self, config: InputForm | None, drop_color: bool = False) -> Self:
        """Return a view that applies a model's `config` on reading. Unset fields are inferred from the data."""
        converted = copy.copy(self)
        inferred = self.infer_config(config)
        converted.form = config.fill_missing_fields(inferred) if config else inferred
        converted._drop_color = drop_color or config is None or config.channels is None
        return converted

    def take(self, indices: np.ndarray, device: torch.device) -> Tensor:
        """Return the images at `indices` on `device`, as float32 of shape (*indices.shape, C, H, W)."""
        errors: DecodeErrors = {}
        images = self.read_batch(indices.ravel(), errors, validate=False)
        report_decode_errors(self.paths or (), errors)
        return convert_to_float(images.to(device, non_blocking=device.type == "cuda")).unflatten(0, indices.shape)

    def iter_batches(
        self, errors: DecodeErrors, indices: np.ndarray | None = None, progress: bool = False
    ) -> Iterator[Tensor]:
        """Yield validated batches of the readable images at `indices` (default: all). Add the others to `errors`."""
        indices = np.arange(len(self)) if indices is None else indices
        with create_image_progress_bar(len(indices), progress) as bar:
            for batch_indices in self._split_indices(indices):
                batch = self.read_batch(batch_indices, errors, validate=True)
                if len(batch):
                    yield batch
                bar.update(len(batch_indices))

    def check_sample(self) -> None:
        """Raise ValueError if a sample of the images is outside the config's value range. `take` skips this check."""
        self.read_batch(get_spaced_indices(len(self), min(64, self.read_batch_size)), {}, validate=True)

    def read_all(self, indices: np.ndarray | None = None, progress: bool = False) -> Tensor:
        """Return the images at `indices` (default: all). Raise one error that lists every unreadable file."""
        errors: DecodeErrors = {}
        batches = list(self.iter_batches(errors, indices, progress))
        report_decode_errors(self.paths or (), errors)
        return torch.cat(unify_dtypes(batches))

    def to(self, device: torch.device) -> Self:
        """Return the same images, stored on `device` if that is faster and they fit in its memory."""
        return self

    def compute_checksum(self, max_count: int) -> str:
        """Return the CRC-32 of up to `max_count` evenly spaced images."""
        checksum = 0
        for indices in self._split_indices(get_spaced_indices(len(self), max_count)):
            checksum = zlib.crc32(self.take(indices, torch.device("cpu")).detach().numpy().tobytes(), checksum)
        return f"{checksum:08x}"

    def __repr__(self) -> str:
        return f"Images{self.shape}"

    def _split_indices(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        return (indices[start : start + self.read_batch_size] for start in range(0, len(indices), self.read_batch_size))

    def _preprocess_batch(self, batch: Tensor, validate: bool) -> Tensor:
        if validate:
            self.form.check_values(batch)
        return self.form.convert_batch(batch, self._drop_color)


def get_spaced_indices(length: int, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced indices in [0, length)."""
    return np.linspace(0, length - 1, min(length, max_count)).astype(np.int64)


def unify_dtypes(tensors: list[Tensor]) -> list[Tensor]:
    """Convert `tensors` to float32 if their dtypes differ."""
    return tensors if len({tensor.dtype for tensor in tensors}) == 1 else list(map(convert_to_float, tensors))


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """Decoded images, with their classes, groups and paths where those are known.

    Attributes:
        images: (n, C, H, W) uint8.
        labels: (n,) int64 indices into `classes`.
        classes: The class names.
        groups: (n,) int64 indices into `group_names`. A group is a set of classes, such as an alphabet.
        group_names: The group names.
        paths: The file of each image.
        skipped: The unreadable files that were omitted.
        levels: The intensity range that was mapped to [0, 255], for files of more than 8 bits.
        stretch: The `stretch` argument of `read_images`.
        doubt: Why the directory layout is ambiguous as labels, if it is. Using `labels` implicitly is then an error.

    Example:
        >>> first_five = train.subset(train.labels < 5)
        >>> first_five.images.shape
        torch.Size([100, 1, 28, 28])
    """

    images: Tensor
    labels: Tensor | None = None
    classes: tuple[str, ...] = ()
    groups: Tensor | None = None
    group_names: tuple[str, ...] = ()
    paths: tuple[Path, ...] | None = None
    skipped: tuple[Path, ...] = ()
    levels: IntensityRange | None = None
    stretch: float | None = None
    doubt: str | None = None

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, which: Tensor | slice) -> "ImageSet":
        """Return the images selected by a mask, indices or a slice. Label and group indices are unchanged."""
        labels = None if self.labels is None else self.labels[which]
        groups = None if self.groups is None else self.groups[which]
        paths = self.paths and tuple(self.paths[index] for index in torch.arange(len(self))[which].tolist())
        return replace(self, images=self.images[which], labels=labels, groups=groups, paths=paths, skipped=())

    def renumbered(self) -> "ImageSet":
        """Return the same images, with empty classes and groups dropped and the rest numbered from 0."""
        labels, classes = _renumber_labels(self.labels, self.classes)
        groups, group_names = _renumber_labels(self.groups, self.group_names)
        return replace(self, labels=labels, classes=classes, groups=groups, group_names=group_names)

    def __repr__(self) -> str:
        counts = {"classes": len(self.classes), "groups": len(self.group_names), "skipped": len(self.skipped)}
        details = "".join(f", {count} {name}" for name, count in counts.items() if count)
        return f"ImageSet({len(self)} images of {'x'.join(map(str, self.images.shape[1:]))}{details})"


def _renumber_labels(labels: Tensor | None, names: tuple[str, ...]) -> tuple[Tensor | None, tuple[str, ...]]:
    if labels is None:
        return None, ()
    present, renumbered = labels.unique(return_inverse=True)
    return renumbered, tuple(names[index] for index in present.tolist()) if names else ()
