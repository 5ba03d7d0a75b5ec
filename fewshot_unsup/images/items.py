"""Images that are read item by item: files, PIL images, separate arrays, or the items of a dataset."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewshot_unsup.images.arrays import Array, convert_to_tensor, infer_layout, is_wide_integer, move_channels_first
from fewshot_unsup.images.containers import Images, get_spaced_indices, unify_dtypes
from fewshot_unsup.images.io.bit_depth import IntensityRange, infer_intensity_range
from fewshot_unsup.images.io.decoding import decode_image, read_high_bit_depth_values, read_shape
from fewshot_unsup.images.io.errors import DecodeErrors, describe_error, report_decode_errors
from fewshot_unsup.images.io.formats import Decodable
from fewshot_unsup.images.preprocessing import DEFAULT_STRETCH, UNIT_RANGE, InputForm

# Sample sizes for inferring the config. A file costs only a header read, but a dataset item a full decode.
_HEADER_SAMPLE_SIZE, _DATASET_SAMPLE_SIZE, _INTENSITY_SAMPLE_SIZE = 4096, 16, 1024
# The longest side at which files are decoded if there is no model.
_DEFAULT_MAX_SIDE = 224


@runtime_checkable
class Indexable(Protocol):
    """A list, or a map-style dataset such as torchvision's."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


class ItemImages(Images):
    """Each item is an image, a path, an (image, label) pair or a dict with an "image" key."""

    def __init__(self, items: Indexable) -> None:
        if len(items) == 0:
            raise ValueError("Expected at least one image, got no images.")
        self.items = items
        if isinstance(items, Sequence) and all(isinstance(item, Path) for item in items):
            self.paths = tuple(items)

    def __len__(self) -> int:
        return len(self.items)

    def infer_config(self, requested: InputForm | None) -> InputForm:
        known = requested or InputForm()
        intensity_range = known.levels or self._infer_intensity_range(known)
        if known.channels and known.size is not None and known.values:
            return replace(known, levels=intensity_range)
        configs = self._sample_configs(known)
        ranges = [config.values for config in configs if config.values not in (None, UNIT_RANGE)]
        values = (float(np.min(ranges)), float(np.max(ranges))) if ranges else configs[0].values
        sizes = [config.shape[1:] for config in configs]
        size = sizes[0] if len(set(sizes)) == 1 else _choose_common_size(sizes, requested)
        if requested is None and self.paths and max(size) > _DEFAULT_MAX_SIDE:
            size = tuple(max(1, side * _DEFAULT_MAX_SIDE // max(size)) for side in size)
        return InputForm(max(config.shape[0] for config in configs), size, values, levels=intensity_range)

    def read_batch(self, indices: np.ndarray, errors: DecodeErrors, validate: bool) -> Tensor:
        if self.paths is None:
            # Pixels are validated before resizing clips them. Other value ranges can be judged only over a batch.
            validate_items = validate and self.form.values == UNIT_RANGE
            loaded = [self._load_item(index, validate_items) for index in indices.tolist()]
            return self._preprocess_batch(torch.stack(unify_dtypes(loaded)), validate and not validate_items)
        images = self._decode_files(self.paths, indices, errors)
        if not images:
            return torch.empty(0, *self.form.shape, dtype=torch.uint8)
        channel_count = max(map(len, images))
        return self._preprocess_batch(torch.stack([image.expand(channel_count, -1, -1) for image in images]), validate)

    def _decode_files(self, paths: Sequence[Path], indices: np.ndarray, errors: DecodeErrors) -> list[Tensor]:
        def decode_shard(shard: np.ndarray) -> list[Tensor]:
            images = []
            for index in shard.tolist():
                try:
                    images.append(self._decode_item(paths[index]))
                except Exception as error:  # Decoders raise many exception types.
                    errors[index] = describe_error(error)
            return images

        thread_count = torch.get_num_threads()
        with ThreadPoolExecutor(thread_count) as executor:
            shards = executor.map(decode_shard, np.array_split(indices, 4 * thread_count))
            return [image for shard in shards for image in shard]

    def _load_item(self, index: int, validate: bool) -> Tensor:
        item = get_item_image(self.items[index], self.form)
        image = item if isinstance(item, Tensor) else self._decode_item(item)
        return self._preprocess_batch(image[None], validate)[0]

    def _decode_item(self, source: Decodable) -> Tensor:
        config = self.form
        if not config.size:
            raise ValueError(f"Expected a feature vector of length {config.channels}, got an image.")
        image = decode_image(source, config.size, config.stretch or DEFAULT_STRETCH, config.levels)
        if len(image) != config.channels and not {len(image), config.channels} <= {1, 3}:
            raise ValueError(f"Expected {config.channels} bands, got {len(image)}. Save only the bands to use.")
        return image

    def _sample_items(self, max_count: int, config: InputForm) -> Iterator[tuple[int, Decodable | Tensor]]:
        """Yield (index, image) for up to `max_count` evenly spaced items."""
        max_count = max_count if isinstance(self.items, Sequence | Array) else _DATASET_SAMPLE_SIZE
        for index in get_spaced_indices(len(self), max_count).tolist():
            yield index, get_item_image(self.items[index], config)

    def _sample_configs(self, known: InputForm) -> list[InputForm]:
        configs = []
        errors: DecodeErrors = {}
        for index, image in self._sample_items(_HEADER_SAMPLE_SIZE, known):
            if isinstance(image, Tensor):
                configs.append(InputForm.from_batch(image[None]))
                continue
            try:
                channel_count, *size = read_shape(image)
                configs.append(InputForm(channel_count, tuple(size), UNIT_RANGE))
            except Exception as error:
                if self.paths is None:
                    raise
                errors[index] = describe_error(error)
        if not configs:
            report_decode_errors(self.paths or (), errors)
        return configs

    def _infer_intensity_range(self, known: InputForm) -> IntensityRange | None:
        def iter_high_bit_depth_values(max_count: int) -> Iterator[np.ndarray]:
            for _, image in self._sample_items(max_count, known):
                with suppress(Exception):  # Decoding reports the error.
                    values = None if isinstance(image, Tensor) else read_high_bit_depth_values(image)
                    if values is not None:
                        yield values

        if next(iter_high_bit_depth_values(_DATASET_SAMPLE_SIZE), None) is None:
            return None
        return infer_intensity_range(iter_high_bit_depth_values(_INTENSITY_SAMPLE_SIZE))


def _choose_common_size(sizes: list[tuple[int, ...]], requested: InputForm | None) -> tuple[int, ...]:
    if requested is None:
        side = int(np.median([max(size, default=0) for size in sizes]))
        return side, side
    if requested.size:
        return requested.size
    if requested.largest:
        return requested.largest, requested.largest
    raise ValueError(
        f"The images have several sizes, such as {sorted(set(sizes))[:2]}, and an unfitted learner does not know "
        "what size of image its method expects. Resize them with read_images(..., size=)."
    )


def get_item_image(item: object, config: InputForm) -> Decodable | Tensor:
    """Return an item without its label. A tensor is (C, H, W) or (d,)."""
    if isinstance(item, Mapping):
        item = next((item[key] for key in ("image", "img", "pixel_values") if key in item), item)
    elif isinstance(item, tuple | list) and item and not isinstance(item[0], Number | list):
        item = item[0]
    if isinstance(item, str | os.PathLike):
        return Path(item).expanduser()
    if isinstance(item, Image.Image):
        return item
    array = item if isinstance(item, Tensor) else np.asarray(item)
    if array.ndim == 0 or (isinstance(array, np.ndarray) and array.dtype.kind in "OU"):
        raise TypeError(
            "Expected an image, a path, an (image, label) pair or a dict with an 'image' key, got a "
            f"{type(item).__name__}."
        )
    batch = convert_to_tensor(array if array.ndim == 4 and len(array) == 1 else array[None])
    image = move_channels_first(batch, infer_layout(batch.shape, config))[0]
    return image.permute(1, 2, 0).cpu().numpy() if image.ndim == 3 and is_wide_integer(image) else image
