"""Each op against an independent reference."""

import kornia
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from fewshot_unsup import Augmentation
from fewshot_unsup import augment as ops


def test_crop_samples_every_window_of_padded_image():
    image = torch.rand(1, 1, 6, 9)
    windows = F.pad(image, (2, 2, 2, 2))[0, 0].unfold(0, 6, 1).unfold(1, 9, 1).reshape(25, -1)
    distances = (ops.Crop(2)(image.expand(500, -1, -1, -1)).flatten(1)[:, None] - windows).abs().amax(2)
    assert distances.amin(1).max() < 1e-5
    assert len(distances.argmin(1).unique()) == 25


def test_flips_match_torch():
    images = torch.rand(2, 3, 5, 8)
    torch.testing.assert_close(ops.HorizontalFlip(1)(images), images.flip(3))
    torch.testing.assert_close(ops.VerticalFlip(1)(images), images.flip(2))


@given(st.floats(-360, 360), st.integers(5, 12), st.integers(5, 12))
def test_rotation_matches_torchvision(degrees, height, width):
    images = torch.rand(1, 1, height, width)
    expected = v2.functional.rotate(images, degrees, v2.InterpolationMode.BILINEAR)
    torch.testing.assert_close(ops.Rotate((degrees, degrees))(images), expected, atol=1e-4, rtol=0)


def test_warp_field_is_smooth_with_std_equal_to_strength():
    field = ops.Warp((14, 20), 1.5).draw(torch.empty(2000, 1, 28, 40)).shift.mT.unflatten(1, (28, 40))
    torch.testing.assert_close(field.std(0), torch.full((28, 40, 2), 1.5), atol=0.12, rtol=0)
    assert field.diff(dim=2).std() < 0.4
    assert (field[:, 0, 0] * field[:, -1, -1]).mean().abs() < 0.15


def test_pixel_dropout_zeroes_all_channels_with_probability_p():
    views = ops.PixelDropout(0.3)(torch.ones(50, 3, 20, 20))
    assert (views == views[:, :1]).all()
    assert views.mean() == pytest.approx(0.7, abs=0.01)


def test_cutout_samples_squares_of_every_size_in_range():
    holes = ops.Cutout(1, (3, 5))(torch.ones(300, 1, 30, 30))[:, 0] == 0
    interior_holes = holes[holes.sum((1, 2)) == holes[:, 1:-1, 1:-1].sum((1, 2))]
    assert set(interior_holes.sum((1, 2)).tolist()) == {9, 16, 25}
    assert torch.equal(interior_holes.any(1).sum(1), interior_holes.any(2).sum(1))


def test_grayscale_matches_torchvision():
    images = torch.rand(2, 3, 5, 5)
    torch.testing.assert_close(ops.Grayscale(1)(images), v2.Grayscale(3)(images), atol=1e-3, rtol=0)


def test_fused_resampling_applies_ops_in_order():
    images = F.pad(torch.rand(16, 1, 6, 6), (7, 7, 7, 7))
    chain = [ops.Crop(2), ops.Rotate((90, 90)), ops.HorizontalFlip(), ops.Crop(3), ops.Warp((8, 9), 1)]
    torch.manual_seed(1)
    fused = Augmentation(*chain)(images)
    torch.manual_seed(1)
    for op in chain:
        images = op(images)
    torch.testing.assert_close(fused, images, atol=1e-4, rtol=0)


def test_fused_resampling_interpolates_once():
    images = torch.rand(2, 1, 16, 16)
    torch.testing.assert_close(Augmentation(ops.Rotate((20, 20)), ops.Rotate((-20, -20)))(images), images)


def test_callables_run_in_order_and_do_not_modify_input():
    images = torch.ones(4, 1, 8, 8)
    views = Augmentation(lambda x: x.mul_(3), ops.PixelDropout(0.5), lambda x: x + 1)(images)
    assert views.unique().tolist() == [1, 4]
    assert (images == 1).all()


@pytest.mark.parametrize("op", [v2.RandomRotation(90, 2), v2.Compose([v2.RandomRotation(90, 2)])])
def test_torchvision_ops_draw_per_image(op):
    assert len(Augmentation(op)(torch.rand(1, 1, 16, 16).expand(64, -1, -1, -1)).unique(dim=0)) == 64


def test_kornia_crop_probability_applies_per_image():
    images = torch.rand(200, 1, 8, 8)
    views = Augmentation(kornia.augmentation.RandomResizedCrop((8, 8), (0.2, 0.5), p=0.5))(images)
    assert 0.35 < (views != images).flatten(1).any(1).float().mean() < 0.65


def test_aal_codes_map_to_published_settings():
    assert Augmentation.aal("CHVR+DROP+CUT", "omniglot").ops == (
        *(ops.Crop(7), ops.HorizontalFlip(0.5), ops.VerticalFlip(0.5), ops.Rotate((1, 30))),
        *(ops.PixelDropout(0.3), ops.Cutout(5, (4, 14))),
    )
    assert Augmentation.aal("CUT+DROP+GRC", "mini_imagenet").ops == (
        *(ops.Crop(21), ops.Rotate((1, 270)), ops.Grayscale(0.5)),
        *(ops.PixelDropout(0.7), ops.Cutout(5, (11, 42))),
    )


@pytest.mark.parametrize(("codes", "dataset"), [("CHX", "omniglot"), ("", "omniglot"), ("C", "mnist")])
def test_aal_raises_value_error_for_unknown_code_or_dataset(codes, dataset):
    with pytest.raises(ValueError, match="but got"):
        Augmentation.aal(codes, dataset)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_color_jitter_matches_torchvision(name):
    images = 0.4 + 0.2 * torch.rand(20, 3, 6, 6)
    views = ops.ColourJitter(**{"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0, name: 0.4}, p=1)(images)
    neutral = getattr(v2.functional, f"adjust_{name}")(images, 0)
    factors = (views - neutral).flatten(1).norm(dim=1) / (images - neutral).flatten(1).norm(dim=1)
    assert 0.59 < factors.min() < 0.8 < 1.2 < factors.max() < 1.41
    torch.testing.assert_close(views, neutral + factors.view(-1, 1, 1, 1) * (images - neutral), atol=1e-3, rtol=0)


def test_hue_rotation_spans_its_range():
    red = torch.tensor([0.6, 0.4, 0.4]).view(1, 3, 1, 1).expand(500, -1, -1, -1)
    hues = kornia.color.rgb_to_hsv(ops.ColourJitter(0, 0, 0, hue=1 / 6, p=1)(red))[:, 0] / (2 * torch.pi)
    assert [float(end) for end in ((hues + 0.5) % 1 - 0.5).aminmax()] == pytest.approx([-1 / 6, 1 / 6], abs=0.01)


def test_resized_crop_stays_in_bounds_and_spans_area_range():
    ramps = torch.stack(torch.meshgrid(torch.linspace(1, 2, 20), torch.linspace(1, 2, 30), indexing="ij"))
    views = Augmentation(ops.ResizedCrop((0.2, 0.5)), size=8)(ramps.expand(500, -1, -1, -1))
    areas = (views[:, :, -1, -1] - views[:, :, 0, 0]).prod(1)
    assert views.shape == (500, 2, 8, 8)
    assert views.min() > 0.999
    assert [float(end) for end in areas.aminmax()] == pytest.approx([0.2, 0.5], abs=0.01)


def test_chunked_resampling_matches_unchunked(monkeypatch):
    images, op = torch.rand(7, 1, 28, 28), Augmentation.aal("CHVRW", "omniglot")
    torch.manual_seed(1)
    unchunked = op(images)
    monkeypatch.setattr("fewshot_unsup.augment.resampling._CHUNK_POINTS", 1)
    torch.manual_seed(1)
    torch.testing.assert_close(op(images), unchunked)


def test_large_batch_is_chunked_only_for_builtin_ops(monkeypatch):
    monkeypatch.setattr("fewshot_unsup.augment.compose._MAX_CPU_ELEMENTS", 100)
    images = torch.randint(256, (9, 1, 6, 6), dtype=torch.uint8)
    assert torch.equal(Augmentation(ops.HorizontalFlip(1))(images), images.flip(3))
    assert torch.equal(Augmentation(lambda x: x.flip(0))(images), images.flip(0))


@pytest.mark.parametrize("dataset", ["omniglot", "mini_imagenet"])
@pytest.mark.parametrize("shape", [(6, 6), (12, 12), (21, 21), (10, 90)])
def test_aal_presets_do_not_blank_small_images(dataset, shape):
    views = Augmentation.aal("CHVRWG+DROP+CUT", dataset)(torch.ones(400, 1, *shape))
    assert (views.flatten(1).amax(1) == 0).float().mean() <= 0.01


@pytest.mark.parametrize(
    ("side", "expected_ops"),
    [
        (28, [ops.Crop(7), ops.Warp((14, 83 / 3), 2), ops.Cutout(5, (3, 14))]),
        (84, [ops.Crop(21), ops.Warp((42, 83), 6), ops.Cutout(5, (11, 42))]),
        (96, [ops.Crop(21), ops.Warp((42, 83), 6), ops.Cutout(5, (11, 42))]),
    ],
)
def test_pixel_sizes_shrink_only_below_reference_size(side, expected_ops):
    images = torch.rand(4, 1, side, side)
    torch.manual_seed(1)
    views = Augmentation.aal("CW+CUT", "mini_imagenet")(images)
    torch.manual_seed(1)
    torch.testing.assert_close(views, Augmentation(*expected_ops)(images))
