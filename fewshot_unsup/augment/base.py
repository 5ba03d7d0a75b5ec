"""The base class of the built-in ops, and per-image random parameters."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from fewshot_unsup._utils.pickling import register_cloudpickle_reducer
from fewshot_unsup._utils.pixels import check_image_shape, convert_to_float


class Op(ABC):
    """A random transform of a batch (n, C, H, W), drawn per image from torch's generator on the batch's device."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register_cloudpickle_reducer(cls)

    @abstractmethod
    def transform(self, images: Tensor) -> Tensor:
        """Return views of float32 or float64 `images`, without modifying them in place."""

    def __call__(self, images: Tensor) -> Tensor:
        """Return views with the dtype and device of `images`."""
        name = type(self).__name__
        if not isinstance(images, Tensor):
            raise TypeError(
                f"{name} needs a tensor, but got a {type(images).__name__}. Use torch.as_tensor(images), or an "
                "ImageSet's .images."
            )
        check_image_shape(images.shape, name)
        if not images.is_floating_point() and images.dtype != torch.uint8:
            raise TypeError(f"{name} needs uint8 or float images, but got {images.dtype}. Convert them first.")
        floats = convert_to_float(images, torch.promote_types(images.dtype, torch.float32))
        # Coordinates need full precision, even inside a mixed-precision training step.
        with torch.autocast(images.device.type, enabled=False):
            views = self.transform(floats)
        if images.dtype == torch.uint8:
            views = views.mul(255).round_().clamp_(0, 255)
        return views.to(images.dtype)


def sample_uniform(images: Tensor, bounds: tuple[float, float], *shape: int) -> Tensor:
    """Return (n, *shape) uniform samples within `bounds`, with the dtype and device of `images`."""
    return images.new_empty(len(images), *shape).uniform_(*bounds)


def sample_bernoulli(images: Tensor, p: float, *shape: int) -> Tensor:
    """Return an (n, *shape) Bernoulli mask whose elements are true with probability `p`."""
    return sample_uniform(images, (0, 1), *shape) < p
