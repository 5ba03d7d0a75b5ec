"""The decoded-image cache changes no result and no error, and stays memory-mapped."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from helpers import assert_equal, make_aal_sampler
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.images import items, pixel_buffers
from fewshot_unsup.images.io import cache


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "images").mkdir()
    for index, pixels in enumerate(torch.randint(256, (20, 8, 8), dtype=torch.uint8)):
        Image.fromarray(pixels.numpy()).save(tmp_path / f"images/{index:02}.png")
    return tmp_path / "images"


def read_cached(directory, **options):
    return fu.read_images(directory, cache=directory.parent / "cache", **options).images


def test_concurrent_writers_produce_one_entry(directory):
    with ThreadPoolExecutor(4) as executor:
        assert_equal(list(executor.map(read_cached, [directory] * 4)), [fu.read_images(directory).images] * 4)
    assert len(list((directory.parent / "cache").iterdir())) == 1


@pytest.mark.parametrize("byte_count", [0, 5, 1000, -1, -20])
def test_truncated_entry_is_rebuilt(directory, byte_count):
    expected = read_cached(directory).clone()
    [entry] = (directory.parent / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:byte_count])
    assert_equal(read_cached(directory), expected)


def test_full_disk_falls_back_to_memory_and_leaves_no_file(directory, monkeypatch):
    def raise_disk_full(file):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert_equal(read_cached(directory), fu.read_images(directory).images)
    assert list((directory.parent / "cache").iterdir()) == []


def test_unreadable_file_is_retried(directory, monkeypatch):
    Image.new("L", (100, 100)).save(directory / "large.png")
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="large"):
        patch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
        assert len(read_cached(directory, skip_unreadable=True)) == 20
    assert len(read_cached(directory)) == 21


def test_cached_images_are_pickled_by_path(directory):
    images = read_cached(directory, size=128)
    for view in (images, images[5:15:2]):
        pickled = ForkingPickler.dumps(make_aal_sampler(view))
        assert len(pickled) < 5000
        assert not images.is_shared()
        assert_equal(pickle.loads(pickled).draw(0), make_aal_sampler(view).draw(0))
    images[:10] = 0
    assert_equal(pickle.loads(pickle.dumps(make_aal_sampler(images))).draw(0), make_aal_sampler(images).draw(0))


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_entry_larger_than_memory_opens(tmp_path):
    shape = (2**18, 1, 1024, 1024)
    with (tmp_path / "entry").open("wb") as file:
        file.seek(np.prod(shape))
        cache.finish_entry(file, {"shape": shape})
    assert cache.open_entry(tmp_path / "entry")[0].shape == shape
    (tmp_path / "entry").unlink()


def test_changed_file_is_decoded_again_even_if_its_stats_are_unchanged(directory, monkeypatch):
    monkeypatch.setattr(pixel_buffers, "hash_file_stats", lambda paths: "constant")
    expected = read_cached(directory).clone()
    first, second = (directory / name for name in ("00.png", "01.png"))
    first.write_bytes(second.read_bytes())
    assert_equal(read_cached(directory)[0], expected[1])


def test_entry_is_reused_after_directory_is_renamed(directory):
    expected = read_cached(directory)
    assert_equal(read_cached(directory.rename(directory.with_name("renamed"))), expected)
    assert len(list((directory.parent / "cache").iterdir())) == 1


def test_file_changed_during_decoding_is_not_cached(directory, monkeypatch):
    path, decode_image = directory / "19.png", items.decode_image
    original, expected = path.read_bytes(), fu.read_images(directory).images
    with monkeypatch.context() as patch:
        patch.setattr(items, "decode_image", lambda *args: Image.new("L", (4, 4)).save(path) or decode_image(*args))
        fu.read_images([path], cache=directory.parent / "cache")
    path.write_bytes(original)
    assert_equal(fu.read_images([path], cache=directory.parent / "cache").images[0], expected[19])


def test_modified_array_is_not_served_from_cache(tmp_path):
    pixels = torch.randint(256, (5, 1, 8, 8), dtype=torch.uint8)
    for value in (0, 255):
        pixels[3, 0, 2, 2] = value
        assert_equal(fu.read_images(pixels, 8, cache=tmp_path).images, pixels)


def test_copy_on_write_memory_map_is_pickled_with_its_changes(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((5, 1, 8, 8), np.uint8))
    pixels = np.load(tmp_path / "a.npy", mmap_mode="c")
    pixels[:] = 7
    assert pickle.loads(pickle.dumps(fu.images.as_images(pixels))).read_all().min() == 7
