"""A sequence of ops, applied to a whole batch."""

from itertools import groupby
from typing import Literal, final, get_args

import torch
from torch import Tensor

from fewshot_unsup._utils.pickling import register_cloudpickle_reducer
from fewshot_unsup._utils.pixels import check_image_shape
from fewshot_unsup._utils.transforms import PerImage, Transform, convert_to_views, make_per_image_transform
from fewshot_unsup._utils.validation import check_choice, check_counts
from fewshot_unsup.augment.base import Op
from fewshot_unsup.augment.color import ColourJitter, Grayscale
from fewshot_unsup.augment.geometric import Affine, HorizontalFlip, ResizedCrop, Warp
from fewshot_unsup.augment.kornia_affine import convert_kornia_op
from fewshot_unsup.augment.presets import REFERENCE_SIZES, get_paper_ops, scale_op
from fewshot_unsup.augment.resampling import GeometricOp, Padding, resample_images

# On a CPU, a batch with more elements is split into chunks, or every intermediate result would need new memory pages.
_MAX_CPU_ELEMENTS = 6 * 2**20

register_cloudpickle_reducer(PerImage)  # It wraps a user's function too, but is not an `Op`.


@final
class Augmentation(Op):
    """Maps images (n, C, H, W) to views of the same dtype, with a separate random draw for each image.

    Consecutive geometric ops, including Kornia's affine classes, are fused into one resampling. That is faster and
    sharper than one per op, and pixels that one op moves out of the frame are still available to the next.

    Args:
        *ops: Built-in ops, transforms of Kornia, torchvision or Albumentations, or any callables on a float batch.
        padding: The padding mode of geometric ops: "zeros", "border" or "reflection".
        size: The side length of the views, or None to keep the size. The first resampling resizes at no extra cost.
        reference_size: The image side length that the pixel sizes of `Crop`, `Warp` and `Cutout` refer to. For images
            with a shorter side, they shrink in proportion. None applies them as given.

    Raises:
        ValueError: For an op that blends different images, such as MixUp.

    Example:
        >>> augmentation = fu.Augmentation(fu.augment.Crop(2), fu.augment.Rotate((-15, 15)))
        >>> augmentation(train.images[:64]).shape
        torch.Size([64, 1, 28, 28])
    """

    def __init__(
        self, *ops: Transform, padding: Padding = "zeros", size: int | None = None, reference_size: int | None = None
    ) -> None:
        check_choice("padding", padding, get_args(Padding))
        check_counts(size=1 if size is None else size, reference_size=1 if reference_size is None else reference_size)
        ops = tuple(convert_kornia_op(make_per_image_transform(op), padding) for op in ops)
        if size is not None and not any(isinstance(op, GeometricOp) for op in ops):
            ops = (Affine(), *ops)
        self.ops = ops
        self.padding = padding
        self.size = size
        self.reference_size = reference_size

    @classmethod
    def aal(cls, codes: str, dataset: Literal["omniglot", "mini_imagenet"]) -> "Augmentation":
        """Return the AAL paper's augmentation, with its settings for 28x28 "omniglot" or 84x84 "mini_imagenet".

        For smaller images, the crop padding, the warp and the cutout holes shrink in proportion.

        Args:
            codes: Any of C (crop), H and V (flips), R (rotation), W (warp), G (grayscale), DROP (pixel dropout) and
                CUT (cutout), as in "CHVR+DROP+CUT". They are applied in this order, however they are written.
            dataset: The dataset whose settings to use.

        Returns:
            Those ops, as one augmentation.

        Raises:
            ValueError: For an unknown code or dataset.

        Example:
            >>> views = fu.Augmentation.aal("CHVW", "omniglot")(train.images[:64])
        """
        return cls(*get_paper_ops(codes, dataset), reference_size=REFERENCE_SIZES[dataset])

    @classmethod
    def handwriting(cls, size: int = 28, *, gentle: bool = False) -> "Augmentation":
        """Return the preset for characters and sketches, with any foreground and background color.

        Args:
            size: The approximate side length of the images, in pixels.
            gentle: Use weaker settings, which is better when nearest neighbors supply most of the variation.

        Returns:
            An affine transform, then an elastic warp.

        Example:
            >>> views = fu.Augmentation.handwriting()(train.images[:64])
        """
        affine = Affine(10, 0.15, 0.15, 0.1) if gentle else Affine(degrees=15, scale=0.2, shear=0.25, shift=0.1)
        return cls(affine, Warp((size * 0.5, size * 0.7), size * (0.025 if gentle else 0.054)), padding="border")

    @classmethod
    def photo(cls, size: int | None = None) -> "Augmentation":
        """Return the preset for photographs in [0, 1], optionally with views of another `size`.

        Returns:
            A resized crop, a flip, color jitter and random grayscale.

        Example:
            >>> fu.Augmentation.photo(size=32)(torch.rand(4, 3, 84, 84)).shape
            torch.Size([4, 3, 32, 32])
        """
        return cls(
            ResizedCrop((0.1, 1.0)), HorizontalFlip(), ColourJitter(), Grayscale(0.2), padding="border", size=size
        )

    @property
    def replayable(self) -> bool:
        """Whether no op has random control flow in Python, so that a sampler may replay it as a CUDA graph."""
        return all(getattr(op, "replayable", False) for op in self.ops)

    def __call__(self, images: Tensor) -> Tensor:
        # Third-party ops may depend on the whole batch, so only built-in ops run in chunks.
        is_chunkable = all(isinstance(op, Op) and not isinstance(op, Augmentation) for op in self.ops)
        if not (is_chunkable and isinstance(images, Tensor) and images.is_cpu and images.numel() > _MAX_CPU_ELEMENTS):
            return super().__call__(images)
        check_image_shape(images.shape, "Augmentation")
        chunks = images.chunk(4 * images.numel() // _MAX_CPU_ELEMENTS)
        return torch.cat([Op.__call__(self, chunk) for chunk in chunks])

    def transform(self, images: Tensor) -> Tensor:
        views = images
        size = self.size
        for is_geometric, group in groupby(self.ops, lambda op: isinstance(op, GeometricOp)):
            ops = [self._scale_to_images(op, views) for op in group]
            if is_geometric:
                transforms = [op.draw(views) for op in ops if isinstance(op, GeometricOp)]
                views = resample_images(views, transforms, self.padding, size)
                size = None
                continue
            for op in ops:
                if isinstance(op, Op):
                    views = op.transform(views)
                else:  # Third-party ops may modify their input in place.
                    views = convert_to_views(op(views.clone() if views is images else views), views)
        return views

    def _scale_to_images(self, op: Transform, images: Tensor) -> Transform:
        if self.reference_size is None or (side := min(images.shape[2:])) >= self.reference_size:
            return op
        return scale_op(op, side / self.reference_size)

    def __repr__(self) -> str:
        options = f"padding={self.padding!r}, size={self.size}, reference_size={self.reference_size}"
        return f"Augmentation({', '.join([*map(repr, self.ops), options])})"
