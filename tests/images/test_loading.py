import io
import unicodedata
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import assert_equal
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.images import UnreadableImagesError, containers, items


def write_image(path, color=128, size=(20, 20)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L" if isinstance(color, int) else "RGB", size, color).save(path, "png")
    return path


def make_scene(height=48, width=64):
    """Return pixels that are black at the top left, gray at the bottom left, white on the right."""
    pixels = np.full((height, width), 255, np.uint8)
    pixels[: height // 2, : width // 2], pixels[height // 2 :, : width // 2] = 0, 102
    return pixels


def make_rotated_image(orientation, transpose):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return Image.fromarray(make_scene()).transpose(transpose), {"exif": exif}


def make_transparent_scene():
    return np.stack([np.where(make_scene() == 255, 0, make_scene()), np.where(make_scene() == 255, 0, 255)], 2).astype(
        np.uint8
    )


def make_transparent_palette_image():
    image = Image.fromarray(make_scene()).convert("P")
    image.putpalette([value % 255 for value in range(256) for _ in range(3)])
    return image, {"transparency": 255}


IMAGE_FACTORIES = {
    "grey.png": lambda: (Image.fromarray(make_scene()), {}),
    "rgb.bmp": lambda: (Image.fromarray(make_scene()).convert("RGB"), {}),
    "large.jpg": lambda: (Image.fromarray(make_scene(1200, 1000)).convert("RGB"), {"progressive": True}),
    "palette.gif": lambda: (Image.fromarray(make_scene()).convert("P"), {}),
    "palette-transparent.png": make_transparent_palette_image,
    "la.png": lambda: (Image.fromarray(make_transparent_scene()), {}),
    "rgba.webp": lambda: (Image.fromarray(make_transparent_scene()).convert("RGBA"), {"lossless": True}),
    "cmyk.jpg": lambda: (Image.fromarray(make_scene()).convert("CMYK"), {"quality": 95}),
    "16-bit.png": lambda: (Image.fromarray(make_scene().astype(np.uint16) * 257), {}),
    "16-bit-big-endian.tif": lambda: (Image.fromarray((make_scene().astype(np.uint16) * 257).astype(">u2")), {}),
    "float.tif": lambda: (Image.fromarray(make_scene() / np.float32(255)), {}),
    "rotated.jpg": lambda: make_rotated_image(6, Image.Transpose.ROTATE_90),
    "rotated.tif": lambda: make_rotated_image(8, Image.Transpose.ROTATE_270),
    "mirrored.png": lambda: make_rotated_image(2, Image.Transpose.FLIP_LEFT_RIGHT),
}


@pytest.mark.parametrize("name", IMAGE_FACTORIES)
def test_modes_and_orientations_decode_to_same_pixels(name, tmp_path):
    image, options = IMAGE_FACTORIES[name]()
    image.save(tmp_path / name, **options)
    images = fu.read_images(tmp_path, (12, 16), channels=3).images
    assert images.shape == (1, 3, 12, 16)
    corners = images[0][:, [2, 9, 2, 9], [2, 2, 13, 13]].int()
    assert (corners - torch.tensor([0, 102, 255, 255])).abs().max() <= 2


def test_one_bit_images_are_averaged_not_sampled(tmp_path):
    Image.fromarray(np.indices((64, 64)).sum(0) % 2 == 0).save(tmp_path / "checks.png")
    assert (fu.read_images(tmp_path, 8).images.int() - 128).abs().max() <= 1


def test_layouts_give_labels_and_groups(tmp_path):
    for name in ["trees/oak/1.png", "trees/elm/1.png", "trees/elm/2.png", "birds/oak/1.png"]:
        write_image(tmp_path / name)
    nested, classes, flat = (fu.read_images(tmp_path / directory) for directory in ("", "trees", "trees/elm"))
    assert (nested.classes, nested.labels.tolist()) == (("birds/oak", "trees/elm", "trees/oak"), [0, 1, 1, 2])
    assert (nested.group_names, nested.groups.tolist()) == (("birds", "trees"), [0, 1, 1, 1])
    assert (classes.classes, classes.labels.tolist(), classes.groups) == (("elm", "oak"), [0, 0, 1], None)
    assert (len(flat), flat.labels) == (2, None)
    assert fu.read_images(map(str, nested.paths[::-1])).paths == nested.paths[::-1]
    write_image(tmp_path / "stray.png")
    assert (len(mixed := fu.read_images(tmp_path)), mixed.labels) == (5, None)


def test_listing_ignores_junk_files_and_unicode_normalization(tmp_path):
    for intensity, name in enumerate(["érable rouge/a b.png", "érable rouge/c.png", "fir/d.png"]):
        write_image(tmp_path / "clean" / name, intensity)
        write_image(tmp_path / "messy" / unicodedata.normalize("NFD", name).replace(".png", ".PNG"), intensity)
    for name in ["fir/.ipynb_checkpoints/d.png", "__MACOSX/fir/d.png", "fir/@eaDir/d.png"]:
        write_image(tmp_path / "messy" / name)
    for name in [".DS_Store", "fir/._d.png", "fir/Thumbs.db", "notes.txt"]:
        (tmp_path / "messy" / name).write_text("junk")
    (tmp_path / "messy/empty").mkdir()
    (tmp_path / "messy/fir/loop").symlink_to(tmp_path / "messy")
    clean, messy = fu.read_images(tmp_path / "clean"), fu.read_images(tmp_path / "messy")
    assert messy.classes == clean.classes == ("fir", "érable rouge")
    assert_equal((messy.images, messy.labels), (clean.images, clean.labels))


@pytest.mark.parametrize("use_cache", [False, True])
def test_channel_count_is_inferred_by_default(tmp_path, monkeypatch, use_cache):
    monkeypatch.setattr(containers, "_MAX_BATCH_SIZE", 2)
    paths = [write_image(tmp_path / f"{i}.png", color) for i, color in enumerate([10, (20, 20, 20), 30, (255, 0, 0)])]

    def read_colors(paths, **options):
        return (
            fu.read_images(paths, 4, cache=tmp_path / "cache" if use_cache else None, **options)
            .images[..., 0, 0]
            .tolist()
        )

    assert read_colors(paths[:3]) == [[10], [20], [30]]
    assert read_colors(paths) == [[10] * 3, [20] * 3, [30] * 3, [255, 0, 0]]
    assert read_colors(paths, channels=1) == [[10], [20], [30], [76]]


@pytest.mark.parametrize("color", [10, (255, 0, 0)])
def test_each_file_is_decoded_once(tmp_path, monkeypatch, color):
    monkeypatch.setattr(containers, "_MAX_BATCH_SIZE", 2)
    monkeypatch.setattr(items, "decode_image", decode := Mock(wraps=items.decode_image))
    paths = [write_image(tmp_path / f"{index}.png", color) for index in range(5)]
    fu.read_images(paths)
    assert sorted(call.args[0] for call in decode.call_args_list) == paths


@pytest.mark.parametrize("use_cache", [False, True])
def test_corrupt_files_are_all_reported_and_labels_stay_aligned(tmp_path, use_cache):
    directory, cache = tmp_path / "photos", tmp_path / "cache" if use_cache else None
    paths = [write_image(directory / f"class{i // 2}/{i}.png", 10 * i) for i in range(6)]
    Image.effect_noise((200, 200), 50).save(jpeg := io.BytesIO(), "jpeg")
    paths[0].write_bytes(b""), paths[1].write_text("<html>"), paths[4].write_bytes(jpeg.getvalue()[:3000])
    with pytest.raises(UnreadableImagesError, match=r"(?s)3 of 6.*skip_unreadable.*0\.png.*1\.png.*4\.png"):
        fu.read_images(directory, cache=cache)
    with pytest.warns(UserWarning, match="3 of 6 images cannot be read"):
        images = fu.read_images(directory, skip_unreadable=True, cache=cache)
    assert images.images[:, 0, 0, 0].tolist() == [10 * int(path.stem) for path in images.paths] == [20, 30, 50]
    assert [images.classes[label] for label in images.labels] == ["class1", "class1", "class2"]
    assert images.skipped == (paths[0], paths[1], paths[4])


def test_cache_is_reused_until_a_file_changes(tmp_path, monkeypatch):
    path = write_image(tmp_path / "photos/a.png", 1)
    fu.read_images(path.parent, cache=tmp_path / "cache").images.fill_(99)
    with monkeypatch.context() as patch:
        patch.setattr(items, "decode_image", None)
        assert fu.read_images(path.parent, cache=tmp_path / "cache").images.max() == 1
    write_image(path, 2, size=(300, 300))
    assert fu.read_images(path.parent, cache=tmp_path / "cache").images.max() == 2


def test_oversized_dataset_or_image_raises_error_with_remedy(tmp_path, monkeypatch):
    path = write_image(tmp_path / "a.png")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(MemoryError, match="Lower size=, or pass cache="):
        fu.read_images([path])
    assert len(fu.read_images([path], cache=tmp_path / "cache")) == 1
    (tmp_path / "huge.pbm").write_bytes(b"P4 30000 30000 ")
    with pytest.raises(UnreadableImagesError, match=r"huge\.pbm.*Downscale it"):
        fu.read_images([tmp_path / "huge.pbm"], 8)


def test_empty_or_missing_directory_raises_error(tmp_path):
    with pytest.raises(ValueError, match="no images in"):
        fu.read_images(tmp_path)
    with pytest.raises(FileNotFoundError, match="typo"):
        fu.read_images(tmp_path / "typo")
