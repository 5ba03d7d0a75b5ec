"""`render_image` turns any one image into legible 8-bit RGB."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, JpegImagePlugin

from fewshot_unsup.images import UnreadableImagesError, render_image

RGB = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
TENSOR = torch.tensor(RGB).permute(2, 0, 1)
RAMP = np.linspace(0, 1, 600).reshape(20, 30)
SOURCES = {
    "PIL image": Image.fromarray(RGB),
    "channels last": RGB,
    "RGBA": np.dstack([RGB, np.full((20, 30), 255, np.uint8)]),
    "tensor": TENSOR,
    "floats": (TENSOR / 255).requires_grad_(),
    "floats to 255": TENSOR.half(),
    "16-bit": RGB * np.uint16(257),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_renders_same_pixels(name):
    assert np.array_equal(render_image(SOURCES[name]), RGB)
    assert render_image(SOURCES[name], max_side=15).size == (15, 10)
    assert render_image(SOURCES[name], max_side=99).size == (30, 20)


@pytest.mark.parametrize("values", [(9000 + 300 * RAMP).astype(np.uint16), 1e-3 * RAMP - 5], ids=["uint16", "float"])
def test_narrow_intensity_range_is_stretched(values, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values)
    for source in (values, tmp_path / "a.tif"):
        pixels = np.asarray(render_image(source))
        assert pixels.shape == (20, 30, 3)
        assert np.ptp(pixels) > 200


@pytest.mark.parametrize("channel_count", [2, 4, 7])
def test_every_channel_is_visible_in_distinct_color(channel_count):
    planes = np.zeros((channel_count, 20, 30), np.uint16)
    for index in range(channel_count):
        planes[index, index] = 60_000 // 3**index
    colors = np.asarray(render_image(planes))[:channel_count, 0]
    assert colors.max(1).min() >= 32
    assert len(np.unique(colors / colors.max(1, keepdims=True), axis=0)) == channel_count


def test_jpeg_thumbnail_is_oriented_and_decoded_at_reduced_size(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.new("L", (800, 400))
    image.paste(255, (0, 0, 400, 400))
    image.save(tmp_path / "a.jpg", exif=exif)
    assert render_image(tmp_path / "a.jpg").size == (400, 800)

    decoded_sizes = []
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load_end", lambda self: decoded_sizes.append(self.size))
    thumbnail = render_image(str(tmp_path / "a.jpg"), max_side=40)
    assert (thumbnail.size, decoded_sizes) == ((20, 40), [(100, 50)])
    assert (thumbnail.getpixel((10, 5)), thumbnail.getpixel((10, 35))) == ((255, 255, 255), (0, 0, 0))
    assert not thumbnail.getexif()


def test_invalid_source_raises_error(tmp_path):
    with pytest.raises(UnreadableImagesError, match=r"missing\.png"):
        render_image(tmp_path / "missing.png")
    with pytest.raises(ValueError, match=r"Expected one image .* got \(5,\)"):
        render_image(torch.zeros(5))
