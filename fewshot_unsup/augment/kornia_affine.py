"""Fuses Kornia's affine classes into the resampling of the geometric ops."""

from dataclasses import dataclass

import kornia.augmentation as K
import torch
from kornia.constants import Resample, SamplePadding
from torch import Tensor

from fewshot_unsup._utils.transforms import Transform
from fewshot_unsup.augment.resampling import GeometricOp, Motion, Padding, convert_to_pixels

_AFFINE_CLASSES = (K.RandomAffine, K.RandomRotation, K.RandomRotation90, K.RandomShear, K.RandomTranslate)


@dataclass(frozen=True)
class KorniaAffine(GeometricOp):
    """The transform that a Kornia class draws. It is the identity for images that `p` excludes."""

    op: K.GeometricAugmentationBase2D

    def draw(self, images: Tensor) -> Motion:
        self.op.validate_tensor(images)
        parameters = self.op.forward_parameters(images.shape)
        forward_matrix = self.op.generate_transformation_matrix(images, parameters, self.op.flags)
        # Kornia maps the input to the output, from the corner. A `Motion` is the inverse, from the center.
        matrix = torch.linalg.inv_ex(forward_matrix[:, :2, :2]).inverse
        center = convert_to_pixels(images.new_full((1, 2, 1), 0.5), images)
        return Motion(matrix, matrix @ (center - forward_matrix[:, :2, 2:]) - center)


def convert_kornia_op(op: Transform, padding: Padding) -> Transform:
    """Return `op` as a `GeometricOp` if it is Kornia's and equals a bilinear resampling with `padding`, else as is."""
    if not isinstance(op, K.GeometricAugmentationBase2D) or op.same_on_batch:
        return op
    # Exact types, since a subclass may apply more than its matrix.
    is_flip = type(op) in (K.RandomHorizontalFlip, K.RandomVerticalFlip)
    is_bilinear_affine = type(op) in _AFFINE_CLASSES and op.flags["resample"] == Resample.BILINEAR
    same_padding = op.flags.get("padding_mode", SamplePadding.ZEROS) == SamplePadding.get(padding)
    # The fused resampling reflects about pixel centers.
    same_edge = padding != "reflection" or op.flags.get("align_corners")
    return KorniaAffine(op) if is_flip or (is_bilinear_affine and same_padding and same_edge) else op
