"""Valid files decode to their true pixels, whatever their codec, metadata, nodata value or color profile."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from helpers import assert_equal
from PIL import Image, ImageCms, PngImagePlugin

import fewshot_unsup as fu
from fewshot_unsup.images import UnreadableImagesError

RAMP = np.linspace(0, 1, 24 * 24).reshape(24, 24)
RGB = np.random.default_rng(0).integers(0, 256, (24, 24, 3), dtype=np.uint8)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# sRGB with its red and blue primaries exchanged, so that the conversion to sRGB reverses the channels.
BGR_PROFILE = SRGB_PROFILE.replace(b"rXYZ", b"....XYZ").replace(b"bXYZ", b"rXYZ").replace(b"....XYZ", b"bXYZ")


def read_pixels(source):
    """Return the only image of `source` as integers (H, W, C)."""
    [image] = fu.read_images(source, 24).images
    return image.permute(1, 2, 0).int().numpy()


def write_channels(path, maxima):
    planes = np.stack([maximum * RAMP for maximum in maxima]).astype(np.uint16)
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "CYX"})


@pytest.mark.parametrize(
    ("dtype", "fill_value", "tag"),
    [
        ("f4", -1234.56, "-1234.56"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.finfo("f8").min, "-1.7976931348623157e+308"),
        ("f4", np.nan, "nan"),
        ("u2", 60000, "6e4"),
        ("i2", 32767, "32767.0 "),
        ("u1", 255, "255"),
        ("f4", 9.96921e36, None),
        ("i2", -9999, None),
    ],
)
def test_nodata_is_black_and_does_not_affect_intensity_range(dtype, fill_value, tag, tmp_path):
    values = (20 + 200 * RAMP).astype(dtype)
    values[:, :9] = fill_value
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, tag)] if tag else [])
    pixels = read_pixels(tmp_path)[..., 0]
    assert not pixels[:, :9].any()
    assert np.abs(pixels - (20 + 200 * RAMP))[:, 9:].max() <= 1


def test_mask_ifd_marks_nodata(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(np.where(RAMP < 0.5, 1000 * RAMP, 50_000).astype(np.uint16), metadata=None)
        writer.write(RAMP < 0.5, subfiletype=4, photometric="mask", metadata=None)
    assert np.abs(read_pixels(tmp_path)[..., 0] - np.where(RAMP < 0.5, 1000 * RAMP * 255 / 511, 0)).max() <= 1


@pytest.mark.parametrize("maxima", [(300, 50_000), (700, 40_000, 120), (30_000, 0, 80, 2000, 20_000)])
def test_low_intensity_channels_keep_their_detail(maxima, tmp_path):
    write_channels(tmp_path / "a.tif", maxima)
    for source in (tmp_path, [tifffile.imread(tmp_path / "a.tif")]):
        level_counts = [len(np.unique(band)) for band in np.moveaxis(read_pixels(source), 2, 0)]
        assert [count >= 64 for count in level_counts] == [maximum > 0 for maximum in maxima]


def test_per_band_ranges_are_cached_and_saved_with_model(tmp_path):
    directory = tmp_path / "cells"
    directory.mkdir()
    for name, maximum in {"negative/1": 100, "negative/2": 110, "positive/1": 390, "positive/2": 400}.items():
        write_channels(directory / f"{name}.tif", (60_000, maximum))
    fu.read_images(directory, 24, cache=tmp_path / "cache")
    examples = fu.read_images(directory, 24, cache=tmp_path / "cache")
    assert examples.levels == ((0, 0), (65535, 511))
    fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt(examples).save(tmp_path / "a.fsu")
    classifier = fu.Classifier.load(tmp_path / "a.fsu")
    assert classifier.form.levels == examples.levels
    for source in (directory / "negative", fu.read_images(directory / "negative", 24)):
        assert classifier.predict(source).labels == ["negative"] * 2


def test_16_bit_rgb_keeps_color_balance(tmp_path):
    values = RAMP[..., None] * [65535, 3000, 800]
    tifffile.imwrite(tmp_path / "a.tif", values.astype(np.uint16), photometric="rgb")
    assert np.abs(read_pixels(tmp_path) - values / 257).max() <= 1


HIGH_BIT_DEPTH_ENCODERS = {
    "a.j2k": lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True),
    "rgba.jp2": lambda values: imagecodecs.jpeg2k_encode(np.dstack([values, 0 * values[..., 0] + 65535])),
    "a.jxl": lambda values: imagecodecs.jpegxl_encode(values, lossless=True),
    "binary.ppm": lambda values: b"P6 # comment\n24 24 65535\n" + values.astype(">u2").tobytes(),
    "ascii.ppm": lambda values: b"P3 24 24 65535\n" + " ".join(map(str, values.flat)).encode(),
}


@pytest.mark.parametrize("name", HIGH_BIT_DEPTH_ENCODERS)
def test_12_bit_rgb_in_16_bit_file_uses_full_range(name, tmp_path):
    (tmp_path / name).write_bytes(HIGH_BIT_DEPTH_ENCODERS[name](RGB * np.uint16(16)))
    assert np.abs(read_pixels(tmp_path) - RGB).max() <= 1


TIFF_LAYOUTS = {
    "gray": (RGB[..., 0], {}),
    "miniswhite": (RGB[..., 0], {"photometric": "miniswhite"}),
    "1-bit": (RGB[..., 0] > 99, {"photometric": "minisblack"}),
    "planar": (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
    "rgba": (np.dstack([RGB, RGB[::-1, :, 0] // 2]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    "cmyk": (np.dstack([RGB, RGB[::-1, :, 0]]), {"photometric": "separated"}),
    "palette": (RGB[..., 0], {"photometric": "palette", "colormap": RGB.reshape(3, -1)[:, :256] * np.uint16(257)}),
    "rotated": (RGB, {"extratags": [(274, "H", 1, 6)]}),
}


@pytest.mark.parametrize("layout", TIFF_LAYOUTS)
def test_tiff_after_thumbnail_matches_pillow_decoding_of_baseline_file(layout, tmp_path):
    values, options = TIFF_LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "baseline.tif", values, compression="zlib", **options)
    with tifffile.TiffWriter(tmp_path / "other.tif", bigtiff=True, byteorder=">") as writer:
        writer.write(RGB[:18, :18], subfiletype=1, metadata=None)
        writer.write(values, compression="zstd", metadata=None, **options)
    assert np.abs(read_pixels(tmp_path / "other.tif") - read_pixels(tmp_path / "baseline.tif")).max() <= 1


@pytest.mark.parametrize("compression", ["jpeg2000", "jpegxr", "lerc", "lzma", "png"])
def test_tiled_grayscale_tiff_is_decoded_with_any_codec(compression, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], compression=compression, tile=(16, 16))
    assert np.array_equal(read_pixels(tmp_path), RGB[..., :1])


@pytest.mark.parametrize("after_pixels", [False, True])
def test_png_with_large_metadata_is_decoded_without_changing_pillow_limit(after_pixels, tmp_path):
    metadata = PngImagePlugin.PngInfo()
    metadata.add(b"zTXt", b"Comment\0\0" + imagecodecs.zlib_encode(bytes(3_000_000)))
    Image.fromarray(RGB).save(tmp_path / "a.png", pnginfo=metadata, icc_profile=BGR_PROFILE)
    if after_pixels:
        data = (tmp_path / "a.png").read_bytes()
        start, end = data.index(b"zTXt") - 4, data.index(b"IDAT") - 4
        (tmp_path / "a.png").write_bytes(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    assert np.abs(read_pixels(tmp_path) - RGB[..., ::-1]).max() <= 1
    assert PngImagePlugin.MAX_TEXT_CHUNK == 2**20


@pytest.mark.parametrize("name", ["a.tif", "a.webp", "palette.png", "rgba.png"])
def test_icc_profile_is_converted_to_srgb(name, tmp_path):
    image = Image.fromarray(RGB).convert({"palette.png": "P", "rgba.png": "RGBA"}.get(name, "RGB"))
    image.save(tmp_path / name, icc_profile=BGR_PROFILE, lossless=True)
    for source in (tmp_path, Image.open(tmp_path / name)):
        assert np.abs(read_pixels(source) - np.asarray(image.convert("RGB"))[..., ::-1]).max() <= 1


def test_icc_profile_of_16_bit_tiff_is_converted_to_srgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB * np.uint16(257), iccprofile=BGR_PROFILE)
    assert np.abs(read_pixels(tmp_path) - RGB[..., ::-1]).max() <= 1


@pytest.mark.parametrize(("mode", "profile"), [("RGB", SRGB_PROFILE), ("RGB", b"corrupt"), ("L", BGR_PROFILE)], ids=len)
def test_srgb_or_unusable_profile_leaves_pixels_unchanged(mode, profile, tmp_path):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "a.png", icc_profile=profile)
    assert np.array_equal(read_pixels(tmp_path), np.atleast_3d(image))


def test_heic_with_jpg_suffix_is_decoded(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (24, 24), (200, 90, 30))).save(tmp_path / "a.jpg")
    assert np.abs(read_pixels(tmp_path) - [200, 90, 30]).max() <= 4


@pytest.mark.parametrize("name", ["b.czi", "b.nii.gz", "b.NEF"])
def test_unsupported_image_format_is_reported_unless_it_has_an_export(name, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    (tmp_path / name).write_bytes(bytes(200))
    with pytest.raises(UnreadableImagesError, match=f"{name}: .*not supported"):
        fu.read_images(tmp_path)
    Image.fromarray(RGB).save(tmp_path / "b.png")
    assert_equal(fu.read_images(tmp_path, 24).images.permute(0, 2, 3, 1).numpy(), np.stack([RGB, RGB]))
