"""Invariants that hold for every op."""

import pytest
import torch
from helpers import assert_equal, every_device

from fewshot_unsup import Augmentation
from fewshot_unsup import augment as ops

CONTINUOUS_OPS = [
    ops.Rotate((-90, 90)),
    ops.Warp((6, 10), 1.5),
    ops.Affine(10, 0.1, 0.1, 0.1),
    ops.ResizedCrop((0.2, 0.7)),
    ops.ColourJitter(p=1),
    Augmentation.handwriting(),
    ops.PixelDropout(0.3),
    ops.Cutout(3, (2, 6)),
    Augmentation.aal("CHVW", "omniglot"),
]
BERNOULLI_OPS = [ops.ColourJitter(p=0.25), ops.HorizontalFlip(0.25), ops.VerticalFlip(0.25), ops.Grayscale(0.25)]
OPS = [*CONTINUOUS_OPS, *BERNOULLI_OPS, ops.Crop(3)]
ZERO_STRENGTH_OPS = [
    ops.Crop(0),
    ops.Affine(),
    ops.ResizedCrop((1, 1), 1),
    ops.ColourJitter(0, 0, 0, 0),
    ops.HorizontalFlip(0),
    ops.VerticalFlip(0),
    ops.Rotate((0, 0)),
    ops.Warp((6, 10), 0),
    ops.PixelDropout(0),
    ops.Cutout(0, (2, 4)),
    ops.Cutout(3, (0, 0)),
    ops.Grayscale(0),
    Augmentation(),
]


def call_seeded(op, images):
    torch.manual_seed(1)
    return op(images)


@pytest.mark.parametrize("op", CONTINUOUS_OPS, ids=repr)
def test_identical_images_get_distinct_views(op):
    views = op(torch.rand(1, 3, 20, 20).expand(64, -1, -1, -1))
    assert len(views.unique(dim=0)) == 64


@pytest.mark.parametrize("op", BERNOULLI_OPS, ids=repr)
def test_probability_applies_per_image(op):
    images = torch.rand(2000, 3, 4, 4)
    is_changed = (op(images) - images).abs().flatten(1).amax(1) > 1e-3
    assert is_changed.float().mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("op", OPS, ids=repr)
def test_uint8_and_float_agree(op):
    images = torch.randint(256, (8, 3, 12, 17), dtype=torch.uint8)
    assert (call_seeded(op, images) - 255 * call_seeded(op, images / 255)).abs().max() <= 0.501


@every_device
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [1, 3])
def test_op_preserves_shape_dtype_device_and_input(device, dtype, channels):
    images = torch.rand(4, channels, 12, 17, device=device).round().to(dtype)
    original = images.clone()
    for op in OPS:
        views = op(images)
        assert (views.shape, views.dtype, views.device) == (images.shape, dtype, images.device)
        assert_equal(images, original)


@pytest.mark.parametrize("op", ZERO_STRENGTH_OPS, ids=repr)
def test_zero_strength_is_the_identity(op):
    images = torch.rand(4, 3, 12, 17)
    torch.testing.assert_close(op(images), images)


@pytest.mark.parametrize("scale", [255, -4])
def test_aal_ops_accept_any_value_range(scale):
    images, op = torch.rand(16, 3, 28, 28), Augmentation.aal("CHVRWG+DROP+CUT", "omniglot")
    torch.testing.assert_close(call_seeded(op, images * scale) / scale, call_seeded(op, images))


@pytest.mark.parametrize("scale", [255, -4])
def test_color_jitter_raises_value_error_outside_unit_range(scale):
    with pytest.raises(ValueError, match="Divide 0-255 floats by 255"):
        Augmentation.photo()(torch.rand(2, 3, 8, 8) * scale)


def test_autocast_does_not_reduce_coordinate_precision():
    images, op = torch.rand(4, 1, 84, 84), Augmentation.aal("CRW", "mini_imagenet")
    with torch.autocast("cpu"):
        autocast_views = call_seeded(op, images)
    assert_equal(autocast_views, call_seeded(op, images))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.rand(3, 8, 8), "single image"),
        (torch.rand(2, 8, 8, 3), "channels seem to come last"),
        (torch.ones(2, 1, 8, 8, dtype=torch.int64), "uint8 or float"),
        (torch.rand(2, 1, 8, 8).numpy(), "needs a tensor"),
    ],
)
def test_op_raises_for_invalid_images(images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ops.Crop(1)(images)


@pytest.mark.parametrize(
    "build_op", [lambda: ops.Crop(-1), lambda: ops.Grayscale(2), lambda: ops.Rotate(30), lambda: ops.Cutout(1, (5, 2))]
)
def test_constructor_raises_value_error_for_invalid_arguments(build_op):
    with pytest.raises(ValueError, match="but got"):
        build_op()
