"""The built-in ops against Kornia's, and Kornia's classes in the fused resampling."""

import kornia
import kornia.augmentation as K
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_equal
from kornia.geometry import elastic_transform2d, warp_affine
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fewshot_unsup import Augmentation
from fewshot_unsup import augment as ops


def call_seeded(function, images):
    torch.manual_seed(1)
    return function(images)


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=0)


@pytest.fixture
def images():
    return torch.rand(16, 3, 12, 17)


@pytest.fixture
def grid_sample_calls(monkeypatch):
    """A list with one item per `grid_sample` call."""
    calls = []
    grid_sample = F.grid_sample

    def count_and_sample(*arguments, **options):
        calls.append(1)
        return grid_sample(*arguments, **options)

    monkeypatch.setattr(F, "grid_sample", count_and_sample)
    return calls


def test_crop_matches_kornia_crop_of_padded_image(images):
    left, top = (call_seeded(ops.Crop(3).draw, images).shift[:, :, 0] + 3).T
    boxes = kornia.geometry.bbox_generator(left, top, torch.full_like(left, 17), torch.full_like(top, 12))
    expected = kornia.geometry.crop_by_indices(F.pad(images, (3, 3, 3, 3)), boxes, (12, 17))
    assert_close(call_seeded(ops.Crop(3), images), expected)


@pytest.mark.parametrize(
    ("builtin", "reference"),
    [
        (ops.HorizontalFlip(1), K.RandomHorizontalFlip(p=1)),
        (ops.VerticalFlip(1), K.RandomVerticalFlip(p=1)),
        (ops.Rotate((25, 25)), K.RandomRotation((25, 25), p=1)),
        (ops.Grayscale(1), K.RandomGrayscale(p=1)),
    ],
    ids=lambda op: type(op).__name__,
)
def test_ops_match_kornia_classes(builtin, reference, images):
    assert_close(builtin(images), reference(images))


def test_warp_matches_kornia_elastic_transform(images):
    op = ops.Warp((6, 10), 1.5)
    field = call_seeded(op.draw, images).shift / torch.tensor([[16 / 2], [11 / 2]])
    noise = field.unflatten(2, (12, 17))
    expected = elastic_transform2d(images, noise, kernel_size=(1, 1), align_corners=True, padding_mode="border")
    assert_close(call_seeded(Augmentation(op, padding="border"), images), expected)


def test_cutout_matches_kornia_random_erasing(images):
    views = ops.Cutout(1, (3, 6))(images)
    rows = (views[:, 0] == 0).any(2).float()
    columns = (views[:, 0] == 0).any(1).float()
    erase = K.RandomErasing(p=1)
    boxes = {"xs": columns.argmax(1), "ys": rows.argmax(1), "widths": columns.sum(1), "heights": rows.sum(1)}
    parameters = erase.forward_parameters(images.shape) | {name: part.float() for name, part in boxes.items()}
    assert rows.sum(1).min() >= 2
    assert_equal(views, erase(images, parameters))


def test_pixel_dropout_matches_kornia_pepper_noise():
    images = torch.full((50, 3, 20, 20), 0.5)
    pepper = K.RandomSaltAndPepperNoise(amount=0.3, salt_vs_pepper=0.0, p=1)
    builtin, reference = (op(images).mean(1).unique(return_counts=True) for op in (ops.PixelDropout(0.3), pepper))
    torch.testing.assert_close(builtin, reference, rtol=0.05, atol=0)


FUSABLE_OPS = [
    (K.RandomHorizontalFlip(), "border"),
    (K.RandomVerticalFlip(), "zeros"),
    (K.RandomRotation(40), "zeros"),
    (K.RandomShear((-20, 20), align_corners=True), "zeros"),
    (K.RandomTranslate((-0.2, 0.2), (-0.2, 0.2), align_corners=True, padding_mode="border"), "border"),
    (K.RandomAffine(30, (0.2, 0.1), (0.7, 1.2, 0.9, 1.4), 10, align_corners=True), "zeros"),
    (K.RandomAffine(30, (0.2, 0.1), align_corners=True, padding_mode="reflection"), "reflection"),
    (K.RandomRotation90((2, 2)), "zeros"),
]


@pytest.mark.parametrize(("op", "padding"), FUSABLE_OPS, ids=lambda value: type(value).__name__)
def test_fused_kornia_class_matches_unfused_output(op, padding, images, grid_sample_calls):
    views = call_seeded(Augmentation(op, ops.Crop(0), padding=padding), images)
    assert len(grid_sample_calls) == 1
    assert_close(views, call_seeded(op, images))
    is_changed = (views - images).abs().flatten(1).amax(1) > 1e-3
    assert 2 < is_changed.sum() < 14


def test_default_random_affine_matches_its_transform_matrix(images):
    op = K.RandomAffine(30, (0.2, 0.1), (0.7, 1.2), 10)
    call_seeded(op, images)
    assert_close(call_seeded(Augmentation(op), images), warp_affine(images, op.transform_matrix[:, :2], (12, 17)))


def test_kornia_and_builtin_ops_interpolate_once(images):
    canceling_rotations = Augmentation(
        K.RandomRotation((20, 20), p=1), ops.Rotate((-30, -30)), K.RandomAffine((-10, -10), p=1)
    )
    assert_close(canceling_rotations(images), images)


def test_fused_kornia_class_resizes_views(images, grid_sample_calls):
    views = Augmentation(K.RandomHorizontalFlip(p=1), size=6)(images)
    assert len(grid_sample_calls) == 1
    assert_close(views, F.interpolate(images.flip(3), 6, mode="bilinear", align_corners=True))


class BrighteningAffine(K.RandomAffine):
    def apply_transform(self, *arguments, **options):
        return super().apply_transform(*arguments, **options) + 1


@pytest.mark.parametrize(
    ("op", "padding"),
    [
        (K.RandomRotation(40, resample="nearest"), "zeros"),
        (K.RandomRotation(40), "border"),
        (K.RandomRotation(40, same_on_batch=True, p=1), "zeros"),
        (K.RandomAffine(40, padding_mode="border"), "zeros"),
        (K.RandomAffine(40, padding_mode="reflection"), "reflection"),
        (K.RandomPerspective(), "zeros"),
        (BrighteningAffine(40), "zeros"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unsupported_kornia_settings_run_unfused(op, padding, images):
    assert_equal(call_seeded(Augmentation(op, padding=padding), images), call_seeded(op, images))


class HostTensorGuard(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        cpu_tensors = [part for part in tree_leaves(arguments) if isinstance(part, torch.Tensor) and part.is_cpu]
        assert not cpu_tensors, f"{function} was given a CPU tensor"
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    "op", [Augmentation.aal("CHVRWG+DROP+CUT", "omniglot"), Augmentation.handwriting(), Augmentation.photo(8)]
)
def test_builtin_ops_synchronize_only_for_range_check(op, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.augment.color.check_unit_range", lambda *arguments: None)
    # The meta device has no values, so reading one raises.
    images = torch.empty(4, 3, 12, 17, device="meta")
    shape = op.transform(images).shape  # Fills the caches.
    with HostTensorGuard():
        assert op.transform(images).shape == shape
