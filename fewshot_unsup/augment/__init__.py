"""Batched augmentations that draw their parameters separately for each image."""

from fewshot_unsup._utils.transforms import PerImage
from fewshot_unsup.augment.base import Op
from fewshot_unsup.augment.color import ColourJitter, Grayscale
from fewshot_unsup.augment.compose import Augmentation
from fewshot_unsup.augment.geometric import Affine, Crop, HorizontalFlip, ResizedCrop, Rotate, VerticalFlip, Warp
from fewshot_unsup.augment.occlusion import Cutout, PixelDropout
from fewshot_unsup.augment.resampling import GeometricOp, Motion

__all__ = [
    "Affine",
    "Augmentation",
    "ColourJitter",
    "Crop",
    "Cutout",
    "GeometricOp",
    "Grayscale",
    "HorizontalFlip",
    "Motion",
    "Op",
    "PerImage",
    "PixelDropout",
    "ResizedCrop",
    "Rotate",
    "VerticalFlip",
    "Warp",
]
