import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import fewshot_unsup as fu


def compute_moments(image):
    """Return the mean and standard deviation of the foreground's (row, column), as fractions of the side."""
    coordinates = (torch.cartesian_prod(*map(torch.arange, image.shape)) + 0.5) / torch.tensor(image.shape)
    weights = (image / image.sum()).reshape(-1, 1)
    mean = (weights * coordinates).sum(0)
    return mean, (weights * (coordinates - mean) ** 2).sum(0).sqrt()


def draw_letter(zoom, top, left):
    glyph = torch.zeros(1, 1, 10, 10)
    glyph[..., :2, :] = glyph[..., :, :2] = glyph[..., 5:7, :6] = 1
    image = torch.zeros(1, 1, 64, 72)
    image[..., top : top + 10 * zoom, left : left + 10 * zoom] = F.interpolate(glyph, scale_factor=zoom)
    return image


@given(st.integers(2, 5), st.integers(0, 14), st.integers(0, 22))
def test_output_is_invariant_to_position_and_scale(zoom, top, left):
    normalized = fu.nn.Framing(24)(draw_letter(zoom, top, left))
    mean, std = compute_moments(normalized[0, 0])
    torch.testing.assert_close(mean, torch.full((2,), 0.5), atol=0.01, rtol=0)
    torch.testing.assert_close(std, torch.full((2,), 0.2), atol=0.015, rtol=0)
    assert (normalized - fu.nn.Framing(24)(draw_letter(3, 9, 9))).abs().mean() < 0.02


def test_aspect_ratio_is_reduced_to_its_square_root():
    image = torch.zeros(1, 1, 64, 64)
    image[..., 10:22, 8:56] = 1
    _, (height, width) = compute_moments(fu.nn.Framing(32)(image)[0, 0])
    assert width / height == pytest.approx(2, abs=0.15)


def test_downsampling_preserves_thin_strokes():
    image = torch.zeros(1, 1, 200, 200)
    image[..., 10:190, 10:190:9] = 1
    assert fu.nn.Framing(16)(image)[0, 0, 8, 4:12].tolist() == pytest.approx([1 / 9] * 8, abs=0.02)


def test_blank_image_stays_blank_and_dot_stays_finite():
    images = torch.zeros(2, 3, 20, 20)
    images[1, :, 0, 19] = 1
    blank, dot = fu.nn.Framing(16)(images)
    assert blank.abs().max() == 0
    assert 0.5 < dot.max() <= 1


def test_jitter_applies_only_in_training_mode():
    layer, images = fu.nn.Framing(24, jitter=0.05), draw_letter(3, 9, 9).repeat(2, 1, 1, 1)
    assert not torch.allclose(*layer(images))
    torch.testing.assert_close(layer.eval()(images), fu.nn.Framing(24)(images))
