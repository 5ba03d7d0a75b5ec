"""A pool follows its images by content: when it is saved, cached or grown."""

import shutil
from functools import partial

import pytest
import torch
from color_images import get_color, make_pixel_encoder, write_color_images
from helpers import assert_equal
from PIL import Image
from torch import nn

import fewshot_unsup as fu


@pytest.fixture
def directory(tmp_path):
    write_color_images(tmp_path / "project/images", 30)
    return tmp_path / "project/images"


@pytest.fixture
def pool(directory):
    pool = fu.Pool.learn(directory, encoder=make_pixel_encoder(), precision="float32")
    pool.save(directory.parent / "pool.fsu")
    return pool


def assert_features_match_files(pool):
    assert_equal(pool.features, fu.Pool.learn(pool.paths, encoder=make_pixel_encoder(), precision="float32").features)


def test_loaded_pool_follows_swapped_renamed_and_moved_files(pool, directory):
    (directory / "later").mkdir()
    pool.paths[0].rename(directory / "later/moved.png")
    pool.paths[1].rename(pool.paths[0])
    pool.paths[2].rename(pool.paths[1])
    loaded = fu.Pool.load(directory.parent / "pool.fsu")
    assert loaded.paths == (directory / "later/moved.png", *pool.paths[:2], *pool.paths[3:])
    assert_features_match_files(loaded)


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_loaded_pool_uses_the_images_beside_its_file(pool, directory, tmp_path, transfer):
    transfer(directory.parent, tmp_path / "sent")
    assert fu.Pool.load(tmp_path / "sent/pool.fsu").paths == tuple(
        tmp_path / "sent/images" / path.name for path in pool.paths
    )


def test_pool_file_can_move_without_its_images(pool, directory, tmp_path):
    assert fu.Pool.load(shutil.move(directory.parent / "pool.fsu", tmp_path)).paths == pool.paths


def test_loaded_pool_embeds_changed_file_again(pool, directory):
    Image.new("RGB", (8, 8), "yellow").save(pool.paths[4])
    with pytest.warns(UserWarning, match=pool.paths[4].name):
        loaded = fu.Pool.load(directory.parent / "pool.fsu")
    assert loaded.hashes[4] == fu.images.hash_file(pool.paths[4])
    assert_features_match_files(loaded)


def test_deleted_image_does_not_keep_a_name_that_another_has_taken(pool, directory):
    pool.paths[1].replace(pool.paths[0])
    loaded = fu.Pool.load(directory.parent / "pool.fsu")
    assert loaded.paths[1] == pool.paths[0]
    assert not loaded.paths[0].exists()


def test_to_folders_raises_for_file_changed_since_embedding(pool, tmp_path):
    predictions = pool.adapt({path: get_color(path) for path in pool.paths[::4]}).predict(pool)
    shutil.copy(pool.paths[0], pool.paths[-1])
    with pytest.raises(ValueError, match="has changed"):
        predictions.to_folders(tmp_path / "sorted")
    assert not (tmp_path / "sorted").exists()


def test_cache_separates_encoders_that_differ_in_a_closure(directory, tmp_path):
    def make_encoder(exponent):
        return type("Power", (nn.Module,), {"forward": lambda self, x: x.flatten(1) ** exponent})()

    linear, squared = (
        fu.Pool.learn(directory, encoder=make_encoder(power), cache=tmp_path / "cache") for power in (1, 2)
    )
    torch.testing.assert_close(squared.features, linear.features**2, atol=1e-2, rtol=0)


def test_cached_embedding_is_reused_only_for_the_same_features_and_seed(directory, tmp_path, monkeypatch):
    learn_pool = partial(fu.Pool.learn, directory, encoder=make_pixel_encoder())
    for seed in (0, 1):
        assert_equal(learn_pool(cache=tmp_path / "cache", seed=seed).embedded, learn_pool(seed=seed).embedded)
    Image.new("RGB", (8, 8), "yellow").save(directory / "red_0.png")
    expected = learn_pool().embedded
    assert_equal(learn_pool(cache=tmp_path / "cache").embedded, expected)
    monkeypatch.delattr("fewshot_unsup.pool.cache.fit_embedding")
    assert_equal(learn_pool(cache=tmp_path / "cache").embedded, expected)


def test_cache_separates_files_from_their_downscaled_pixels(directory, tmp_path):
    encoder = fu.Pretrained("test_vit", size=32, weights=False)
    fu.Pool.learn(fu.read_images(directory, 2), encoder=encoder, cache=tmp_path / "cache")
    cached = fu.Pool.learn(directory, encoder=encoder, cache=tmp_path / "cache")
    assert_equal(cached.features, fu.Pool.learn(directory, encoder=encoder).features)


def test_add_images_equals_learning_from_scratch_and_embeds_only_new_files(directory, tmp_path, monkeypatch):
    encoder = fu.Pretrained("test_vit", size=32, weights=False)
    fu.Pool.learn(directory, encoder=encoder).save(tmp_path / "pool.fsu")
    write_color_images(directory / "tomorrow", 9, seed=1)
    expected = fu.Pool.learn(directory, encoder=encoder)
    loaded = fu.Pool.load(tmp_path / "pool.fsu")
    batch_sizes = []
    loaded.method.backbone.register_forward_pre_hook(lambda module, inputs: batch_sizes.append(len(inputs[0])))
    grown = loaded.add_images(directory)
    assert sum(batch_sizes) == 9
    assert (grown.paths, grown.hashes, len(loaded)) == (expected.paths, expected.hashes, 30)
    similarities = [pool.embedded.flatten(1) @ pool.embedded.flatten(1).T for pool in (grown, expected)]
    torch.testing.assert_close(*similarities, atol=0.1, rtol=0)


def test_add_images_learns_again_once_small_additions_add_up(tmp_path):
    vectors = torch.randn(104, 6)
    original = fu.Pool.learn(vectors[:100])
    original.add_images(vectors[100:102]).save(tmp_path / "pool.fsu")
    grown = fu.Pool.load(tmp_path / "pool.fsu")
    torch.testing.assert_close(grown.embedded, original.embedding(vectors[:102]))
    assert_equal(grown.add_images(vectors[102:]).embedded, fu.Pool.learn(vectors).embedded)


def test_add_images_joins_feature_vectors_and_rejects_files(directory):
    vectors = torch.randn(30, 6)
    pool = fu.Pool.learn(vectors[:20]).add_images(vectors[20:])
    assert_equal(pool.embedded, fu.Pool.learn(vectors).embedded)
    with pytest.raises(ValueError, match="same kind"):
        fu.Pool.learn(fu.read_images(directory, 8).images, encoder=make_pixel_encoder()).add_images(directory)


def test_incremental_pools_grow_from_the_labeled_files_to_the_full_pool(tmp_path, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.pool.growth._FIRST_STAGE_SECONDS", 0)
    monkeypatch.setattr(fu.images.Images, "read_batch_size", 32)
    write_color_images(tmp_path / "images", 180)
    expected = fu.Pool.learn(tmp_path / "images", encoder=make_pixel_encoder())
    labels = dict.fromkeys(expected.paths[:20], "blue")
    stages = list(fu.Pool.learn_incrementally(tmp_path / "images", labels=labels, encoder=make_pixel_encoder()))
    assert [(len(pool), total) for pool, total in stages] == [(96, 180), (180, 180)]
    assert set(labels) <= set(stages[0][0].paths)
    assert_features_match_files(stages[0][0])
    assert_equal(stages[-1][0].embedded, expected.embedded)
