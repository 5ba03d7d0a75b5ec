"""Foreground extraction is invariant to polarity, color and illumination."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_equal
from hypothesis import given
from hypothesis import strategies as st

import fewshot_unsup as fu
from fewshot_unsup.nn import Ink

COORDINATES = torch.linspace(-1, 1, 32)
GAUSSIAN = torch.exp(-2 * (COORDINATES**2 + COORDINATES[:, None] ** 2))
ILLUMINATIONS = {
    "fading": 0.7 + 0.3 * COORDINATES,
    "lamp": 0.4 + 0.6 * GAUSSIAN,
    "dark corners": 1 - 0.3 * (COORDINATES**2 + COORDINATES[:, None] ** 2),
    "round shadow": 1 - 0.4 * GAUSSIAN,
    "hard shadow": torch.where(COORDINATES + 0.5 * COORDINATES[:, None] > 0.1, 0.7, 1),
}


@pytest.fixture(scope="module")
def strokes():
    return fu.datasets.synthetic_characters(classes=(10, 2, 2), drawings=3, size=32).train.images / 255


def compute_relative_error(actual, expected):
    """Return the mean over images of the L1 error, relative to the expected foreground."""
    return ((actual - expected).abs().sum((1, 2, 3)) / expected.sum((1, 2, 3))).mean()


def test_clean_strokes_are_foreground(strokes):
    foreground = Ink()(strokes)
    assert foreground[strokes < 0.1].max() == 0
    assert foreground[strokes > 0.9].mean() > 0.95


@given(st.floats(0.1, 1), st.floats(0, 1), st.booleans())
def test_output_is_invariant_to_contrast_background_and_polarity(strokes, contrast, intensity, is_dark):
    images = intensity * (1 - contrast) + contrast * (1 - strokes if is_dark else strokes)
    assert compute_relative_error(Ink()(images), Ink()(strokes)) < 0.02


@pytest.mark.parametrize("illumination", ILLUMINATIONS)
@pytest.mark.parametrize("contrast", [1, 0.5])
def test_shadows_are_background(strokes, illumination, contrast):
    foreground = Ink()((1 - contrast * strokes) * ILLUMINATIONS[illumination])
    assert compute_relative_error(foreground, Ink()(strokes)) < 0.15
    assert foreground[strokes == 0].mean() < 0.005


@pytest.mark.parametrize(
    ("background", "stroke_color"), [((1, 1, 0.3), (0, 0, 0.9)), ((1, 1, 1), (1, 0, 0)), ((0, 0.6, 0), (0.6, 0, 0))]
)
def test_output_is_invariant_to_color(strokes, background, stroke_color):
    images = torch.lerp(
        torch.tensor(background).float().view(3, 1, 1), torch.tensor(stroke_color).float().view(3, 1, 1), strokes
    )
    assert compute_relative_error(Ink()(images), Ink()(strokes).expand(-1, 3, -1, -1)) < 0.01


def test_noise_is_background(strokes):
    foreground = Ink()(0.8 - 0.4 * strokes + 0.02 * torch.randn_like(strokes))
    assert compute_relative_error(foreground, Ink()(strokes)) < 0.15
    assert foreground[strokes == 0].mean() < 0.001


@pytest.mark.parametrize("margins", [(4, 4, 4, 4), (1, 1, 1, 1), (0, 0, 3, 3), (2, 5, 0, 2)])
@pytest.mark.parametrize("is_dark", [False, True])
def test_foreground_can_cover_most_of_image(margins, is_dark):
    block = torch.ones(1, 1, 24, 24)
    block[..., 10:14, 8:12] = 0
    glyph = F.pad(block, margins)
    images = (1 - glyph) * torch.linspace(1, 0.8, glyph.shape[3]) if is_dark else glyph
    assert glyph.mean() > 0.5
    torch.testing.assert_close(Ink()(images), glyph, atol=0.25, rtol=0)


@pytest.mark.parametrize("intensity", [0, 0.5, 1])
@pytest.mark.parametrize("noise", [0, 0.004, 0.02, 0.05])
def test_blank_image_stays_blank_with_finite_gradients(intensity, noise):
    images = (intensity + noise * torch.randn(16, 1, 32, 32)).clamp(0, 1).requires_grad_()
    foreground = Ink()(images)
    [gradient] = torch.autograd.grad(foreground.sum(), images)
    assert foreground.mean() <= noise / 4
    assert gradient.isfinite().all()


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 3, 5, 9), (2, 2, 40, 7)])
@pytest.mark.parametrize("background", ["local", "median"])
def test_images_keep_shape_and_are_independent(shape, background):
    images = torch.rand(shape, dtype=torch.float64)
    torch.testing.assert_close(Ink(background)(images), torch.cat([Ink(background)(image[None]) for image in images]))
    # The meta device has no values, so reading one raises.
    assert Ink(background)(images.to("meta")).shape == shape


@pytest.mark.parametrize("side", [5, 8, 32])
def test_median_mode_matches_torch_median(side):
    images = torch.rand(4, 3, side, side)
    background = images[:, :, ::2, ::2].flatten(2).median(2).values
    assert_equal(Ink("median")(images), (images - background[:, :, None, None]).abs())


def test_both_modes_export_to_onnx_with_dynamic_batch_size(strokes):
    pytest.importorskip("onnxscript")
    pytest.importorskip("onnxruntime")
    layers = torch.nn.Sequential(Ink("median"), Ink()).eval()
    images = 1 - F.avg_pool2d(strokes, 4)
    program = torch.onnx.export(layers, (images[:2],), dynamo=True, dynamic_shapes=({0: "images"},), verbose=False)
    for count in (1, 7):
        torch.testing.assert_close(program(images[:count])[0], layers(images[:count]), atol=1e-4, rtol=0)
