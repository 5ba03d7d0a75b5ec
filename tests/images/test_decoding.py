"""Decoding preserves the content of any intensity range, format and shape, or raises an error with the cause."""

import math
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from helpers import assert_equal
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.images import UnreadableImagesError

RAMP = np.tile(np.linspace(0, 1, 32), (32, 1))
PIXEL_LEARNER = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten()))


def read_pixels(source, **options):
    return fu.read_images(source, 32, **options).images


def assert_matches_ramp(image):
    assert image.max() - image.min() >= 60
    assert np.corrcoef(image.flatten(), RAMP.flatten())[0, 1] > 0.999


RANGES = st.one_of(
    st.tuples(st.just("u2"), st.integers(0, 30_000), st.integers(40, 35_000)),
    st.tuples(st.just("i2"), st.integers(-30_000, 0), st.integers(40, 30_000)),
    st.tuples(st.sampled_from(["i4", "u4"]), st.integers(0, 10**9), st.integers(40, 10**9)),
    st.tuples(st.sampled_from(["f4", "f8"]), st.floats(-3, 3), st.floats(0.01, 1e6)),
    st.tuples(st.just("f4"), st.just(0), st.floats(1e-9, 1e-3)),
)


@given(RANGES, st.sampled_from([1, 3, 13]), st.sampled_from([None, "lzw"]))
def test_any_dtype_and_intensity_range_is_preserved(tmp_path_factory, value_range, bands, compression):
    dtype, low, span = value_range
    path = tmp_path_factory.mktemp("depth") / "a.tif"
    values = np.dstack([(low + span * RAMP).astype(dtype)] * bands).squeeze()
    layout = {"photometric": "rgb"} if bands == 3 else {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(path, values, compression=compression, **(layout if bands > 1 else {}))
    [image] = read_pixels(path, channels=3 if bands == 3 else None)
    assert len(image) == bands
    assert_matches_ramp(image[-1])


def test_16_bit_pngs_pil_images_and_arrays_agree(tmp_path):
    values = (4095 * RAMP).astype(np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([values] * 3)))
    expected = read_pixels(tmp_path)
    assert (expected.min(), expected.max()) == (0, 255)
    for source in (Image.fromarray(values), values[None], torch.tensor(values[None, None].astype(np.int32)), [values]):
        assert_equal(PIXEL_LEARNER.embed(source).cpu(), expected.flatten(1) / 255)


def test_hot_pixels_and_nodata_do_not_affect_intensity_range(tmp_path):
    hot, with_nodata = (1000 * RAMP).astype(np.uint16), RAMP.astype(np.float32)
    hot[0, 0], with_nodata[:4, 0], with_nodata[4:20, 0] = 65535, np.nan, -9999
    tifffile.imwrite(tmp_path / "hot.tif", hot)
    tifffile.imwrite(tmp_path / "nodata.tif", with_nodata, extratags=[(42113, "s", 0, "-9999")])
    assert read_pixels(tmp_path / "hot.tif")[0, 0, 1].max() > 240
    assert_matches_ramp(read_pixels(tmp_path / "nodata.tif")[0, 0])


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_miniswhite_tiff_is_inverted(white, tmp_path):
    values = (white * (1 - RAMP)).astype(np.uint8 if white == 255 else np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite")
    assert_matches_ramp(read_pixels(tmp_path)[0, 0])
    assert_matches_ramp(255 * PIXEL_LEARNER.embed(Image.open(tmp_path / "a.tif")).cpu())


def test_intensity_range_is_shared_by_dataset_and_saved_with_model(tmp_path):
    for name, white in {"dim/1": 900, "dim/2": 1000, "bright/1": 3900, "bright/2": 4000}.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / "set" / f"{name}.tif", (white * RAMP).astype(np.uint16))
    assert read_pixels(tmp_path / "set").amax((1, 2, 3)).tolist() == [243, 249, 56, 62]
    for examples in (tmp_path / "set", fu.read_images(tmp_path / "set", 32)):
        PIXEL_LEARNER.adapt(examples).save(tmp_path / "a.fsu")
        classifier = fu.Classifier.load(tmp_path / "a.fsu")
        # With their own intensity range, the dim images would be scaled up to look bright.
        for dim in (tmp_path / "set/dim", fu.read_images(tmp_path / "set/dim", 32)):
            assert classifier.predict(dim).labels == ["dim", "dim"]


def test_image_blank_in_dataset_range_raises_error_with_path(tmp_path):
    tifffile.imwrite(tmp_path / "bright.tif", (65535 * RAMP).astype(np.uint16))
    tifffile.imwrite(tmp_path / "faint.tif", (100 * RAMP).astype(np.uint16))
    with pytest.raises(UnreadableImagesError, match=r"faint\.tif: Values in \[0, 100\] would be blank"):
        read_pixels(tmp_path)


@pytest.mark.parametrize("foreground", [255, 230, 0])
def test_foreground_of_any_intensity_is_visible_on_transparency(foreground, tmp_path):
    Image.fromarray(np.dstack([np.full((32, 32, 3), foreground), 255 * RAMP]).astype(np.uint8)).save(tmp_path / "a.png")
    image = read_pixels(tmp_path)[0, 0]
    assert_matches_ramp(image if foreground else 255 - image)


@pytest.mark.parametrize("name", ["pillow.tif", "tifffile.tif", "animation.gif"])
def test_stack_or_blank_first_frame_raises_error(name, tmp_path):
    pages = [Image.fromarray((maximum * RAMP).astype(np.uint8)) for maximum in range(0, 250, 25)]
    pages[0].save(tmp_path / name, save_all=True, append_images=pages[1:])
    if name == "tifffile.tif":
        tifffile.imwrite(tmp_path / name, np.stack(pages), metadata={"axes": "ZYX"})
    with pytest.raises(UnreadableImagesError, match=r"stack of 10 images|first frame is blank"):
        read_pixels(tmp_path)


def test_imagej_channels_are_decoded_as_bands(tmp_path):
    planes = (4095 * np.stack([1 - RAMP, RAMP])).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "CYX"})
    assert_matches_ramp(read_pixels(tmp_path)[0, 1])
    with pytest.raises(UnreadableImagesError, match="Expected 3 bands, got 2"):
        read_pixels(tmp_path, channels=3)


@pytest.mark.parametrize("suffix", ["tga", "pnm", "j2k", "mpo", "apng", "heic"])
def test_uncommon_formats_are_decoded(suffix, tmp_path):
    image = Image.fromarray((255 * RAMP).astype(np.uint8)).convert("RGB")
    if suffix == "heic":
        image = pytest.importorskip("pillow_heif").from_pillow(image)
    image.save(tmp_path / f"a.{suffix}")
    assert_matches_ramp(read_pixels(tmp_path)[0, 0])


def test_jpeg_with_malformed_exif_tag_is_decoded(tmp_path):
    orientation, resolution_as_text = (274, 3, 1, 8), (282, 2, 4, int.from_bytes(b"abc\0", "little"))
    tags = b"".join(struct.pack("<HHII", *tag) for tag in (orientation, resolution_as_text))
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray((255 * RAMP.T).astype(np.uint8)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    assert_matches_ramp(read_pixels(tmp_path)[0, 0])


def test_stretch_limits_aspect_ratio_change(tmp_path):
    for name, length in {"bar": 100, "dash": 25}.items():
        Image.fromarray(np.pad(np.zeros((6, length), np.uint8), 2, constant_values=255)).save(tmp_path / f"{name}.png")
    bar, dash = (read_pixels(tmp_path) < 128).sum((1, 2, 3))
    assert dash > 2 * bar
    bar, dash = (read_pixels(tmp_path, stretch=math.inf) < 128).sum((1, 2, 3))
    assert dash < bar


@pytest.mark.parametrize("outlier", [65535, 30_000])
def test_bright_outlier_in_one_image_does_not_dim_dataset(outlier):
    images = np.stack([100 + 900 * RAMP] * 5).astype(np.uint16)
    images[0, :3, :3] = outlier
    assert PIXEL_LEARNER.embed(images)[1].max() > 0.9


def test_image_outside_model_range_raises_error_for_files_and_image_sets(tmp_path):
    classifier = PIXEL_LEARNER.adapt(np.stack([900 * RAMP, 900 * RAMP.T]).astype(np.uint16), [0, 1])
    tifffile.imwrite(tmp_path / "a.tif", (900 + 3000 * RAMP).astype(np.uint16))
    for source in (tmp_path, fu.read_images(tmp_path, 32)):
        with pytest.raises((OSError, ValueError), match="clipped"):
            classifier.predict(source)


def test_8_bit_model_scales_each_image_independently():
    dark, light = (np.stack([white * RAMP]).astype(np.uint8) for white in (40, 250))
    classifier = PIXEL_LEARNER.adapt(np.concatenate([dark, light]), ["dark", "light"])
    for equivalent in (dark.astype(np.int64), dark * np.uint16(257)):
        assert_equal(classifier.predict(equivalent).probabilities, classifier.predict(dark).probabilities)
    with pytest.raises(ValueError, match="has no intensity range"):
        classifier.predict(light * np.uint16(16))


def test_classifier_keeps_stretch_of_its_examples(tmp_path):
    for name, ramp in {"a": RAMP, "b": RAMP.T}.items():
        Image.fromarray((255 * ramp[:8]).astype(np.uint8)).save(tmp_path / f"{name}.png")
    examples = fu.read_images(tmp_path, 16, stretch=math.inf)
    classifier = PIXEL_LEARNER.adapt(examples, [0, 1])
    assert_equal(classifier.predict(tmp_path).probabilities, classifier.predict(examples).probabilities)
