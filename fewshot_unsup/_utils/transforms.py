"""Adapters that make other libraries' transforms seeded, with independent random parameters for each image."""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
import torch
from kornia.augmentation import MixAugmentationBaseV2, RandomJigsaw
from torch import Tensor, nn

from fewshot_unsup._utils.pixels import check_unit_range, convert_to_float

Transform = Callable[[Tensor], Tensor]

_DTYPE_ERRORS = (TypeError, ValueError, RuntimeError)


@dataclass(frozen=True)
class PerImage:
    """Calls `transform` on each (C, H, W) image separately, so that each gets its own random parameters.

    If it raises an error on floats, as some of torchvision's do, it is called again with uint8.
    """

    transform: Transform

    def __call__(self, images: Tensor) -> Tensor:
        # Kornia's policies have learnable magnitudes, whose graph would otherwise stay attached to the views.
        with torch.set_grad_enabled(torch.is_grad_enabled() and images.requires_grad):
            views = [self._transform_image(image) for image in images]
        # Kornia's classes add a batch axis to a single image.
        return torch.stack([view[0] if view.ndim == images.ndim else view for view in views])

    def _transform_image(self, image: Tensor) -> Tensor:
        state = torch.get_rng_state()
        try:
            return self.transform(image.clone())
        except _DTYPE_ERRORS:
            if image.ndim == 3 and image.is_floating_point():
                uint8_image = _convert_to_uint8(image, self.transform)
                # Repeat the random draw, or a policy would seldom apply the steps that need uint8.
                torch.set_rng_state(state)
                with suppress(
                    *_DTYPE_ERRORS
                ):  # If this fails too, floats were not the cause, and the first error is raised.
                    return convert_to_float(self.transform(uint8_image).to(image.device), image.dtype)
            raise


class _AlbumentationsTransform(Protocol):
    def set_random_state(self, random_generator: np.random.Generator, py_random: random.Random) -> None: ...

    def __call__(self, *, image: np.ndarray) -> dict[str, np.ndarray | Tensor]: ...


@dataclass(frozen=True)
class AlbumentationsAdapter:
    """Gives an Albumentations `transform` each image as an (H, W, C) uint8 array, and seeds it from torch."""

    transform: _AlbumentationsTransform

    def __call__(self, images: Tensor) -> Tensor:
        seed = int(torch.randint(2**62, ()))
        # Its `set_random_seed` would give every step of a pipeline the same random numbers.
        self.transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
        arrays = _convert_to_uint8(images, self.transform).permute(0, 2, 3, 1).contiguous().cpu().numpy()
        views = torch.stack([self._transform_image(array) for array in arrays])
        return convert_to_views(views, images)

    def _transform_image(self, array: np.ndarray) -> Tensor:
        view = self.transform(image=array)["image"]
        if isinstance(view, Tensor):  # The pipeline ends in `ToTensorV2`.
            return view
        return torch.from_numpy(np.atleast_3d(view).copy()).permute(2, 0, 1)


def convert_to_views(result: object, images: Tensor) -> Tensor:
    """Return a third-party transform's `result` in the dtype of its input `images`. uint8 is scaled to [0, 1]."""
    if not isinstance(result, Tensor | np.ndarray) or result.shape[:1] != images.shape[:1]:
        actual = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise ValueError(
            f"An augmentation must return a tensor of {len(images)} views, one per image, but got {actual}."
        )
    return convert_to_float(torch.as_tensor(result, device=images.device), images.dtype)


def make_per_image_transform(transform: Transform) -> Transform:
    """Return `transform`, wrapped if it shares random parameters across a batch or has its own generator.

    Raises:
        ValueError: If it blends different images, since a view has one class.
    """
    if not callable(transform):
        raise TypeError(f"An augmentation must be callable on a batch of images, but got {transform!r}.")
    steps = list(_iter_transforms(transform))
    for step in steps:
        if _blends_images(step):
            raise ValueError(
                f"{type(step).__name__} blends different images, but each view must show the one class that labels "
                "it. Use Cutout or RandomErasing instead. To blend anyway, call it from a function of "
                "your own, with settings that leave each view mostly its own image."
            )
    if _is_from_package(transform, "albumentations"):
        return AlbumentationsAdapter(cast(_AlbumentationsTransform, transform))
    return PerImage(transform) if any(map(_samples_per_batch, steps)) else transform


def _iter_transforms(transform: object) -> Iterator[object]:
    """Yield `transform` and its descendants. torchvision's containers keep theirs in a list, not as submodules."""
    yield transform
    children = list(transform.children()) if isinstance(transform, nn.Module) else []
    if _is_from_package(transform, "torchvision"):
        children += getattr(transform, "transforms", [])
    for child in children:
        yield from _iter_transforms(child)


def _samples_per_batch(step: object) -> bool:
    # Kornia's crops turn their `p` into `p_batch`, and its containers and policies choose their steps once a call.
    has_batch_probability = 0 < getattr(step, "p_batch", 1) < 1
    has_batch_policy = bool(getattr(step, "random_apply", False)) or _is_from_package(step, "kornia.augmentation.auto")
    return has_batch_probability or has_batch_policy or _is_from_package(step, "torchvision")


def _blends_images(step: object) -> bool:
    if isinstance(step, MixAugmentationBaseV2):
        return not isinstance(step, RandomJigsaw)
    return _is_from_package(step, "torchvision") and type(step).__name__ in ("MixUp", "CutMix")


def _is_from_package(step: object, package: str) -> bool:
    """Return whether `step`'s class derives from one in `package`, which need not be imported or installed."""
    return any(base.__module__.startswith(f"{package}.") for base in type(step).__mro__)


def _convert_to_uint8(images: Tensor, transform: object) -> Tensor:
    check_unit_range(images, type(transform).__name__)
    return images.detach().mul(255).round_().clamp_(0, 255).byte()
