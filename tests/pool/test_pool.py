"""`Pool`, from a directory to predictions. The encoder is a tiny random ViT, which can tell colors apart."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import assert_equal, make_small_method
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.methods import LinearProbe

COLORS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def write_images(directory, count, first=0):
    directory.mkdir(exist_ok=True)
    for index in range(first, first + count):
        name, color = list(COLORS.items())[index % 3]
        pixels = np.random.default_rng(index).normal(color, 40, (16, 16, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / f"{index:03}-{name}.png")
    return directory


def get_class(path):
    return Path(path).stem.partition("-")[2]


def fill_in_labels(label_path):
    with label_path.open(encoding="utf-8-sig") as file:
        rows = [(row["image"], get_class(row["image"])) for row in csv.DictReader(file)]
    with label_path.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("image", "label"), *rows])


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    return fu.Pretrained("test_vit", size=32, weights=False)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("pool"), 60)


@pytest.fixture(scope="module")
def pool(directory, encoder):
    return fu.Pool.learn(directory, encoder=encoder, precision="float32")


@pytest.fixture(scope="module")
def classifier(pool):
    return pool.adapt({path: get_class(path) for path in pool.choose(6).paths})


@pytest.fixture
def batch_sizes(monkeypatch):
    """How many images each pass of an encoder was given."""
    counts, features = [], LinearProbe.features
    monkeypatch.setattr(LinearProbe, "features", lambda self, x: counts.append(len(x)) or features(self, x))
    return counts


def test_onnx_export_from_label_csv_runs_without_this_package(pool, tmp_path):
    pool.choose(6).to_csv(tmp_path / "labels.csv")
    fill_in_labels(tmp_path / "labels.csv")
    pool.adapt(tmp_path / "labels.csv").export(tmp_path / "colors.onnx")
    write_images(tmp_path / "new", 9, first=99)
    Image.new("RGB", (16, 16), "white").save(tmp_path / "new/200-blank.png")
    program = """
import json, pathlib, sys, numpy as np, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession("colors.onnx")
metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
images = np.stack([Image.open(path) for path in sorted(pathlib.Path("new").iterdir())]).transpose(0, 3, 1, 2)
probabilities, scores = session.run(None, {"images": images.astype("float32") / 255})
classes, limit = metadata["classifier.json"]["classes"], metadata["limits.json"]["0.01"]
print(json.dumps([classes[row.argmax()] if score < 2 * limit else None for row, score in zip(probabilities, scores)]))
assert not {"fewshot_unsup", "torch"} & sys.modules.keys()
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(output) == [*COLORS, *COLORS, *COLORS, None]


def test_predict_reuses_pool_features_and_matches_files(pool, classifier, directory, batch_sizes):
    from_pool = classifier.predict(pool)
    assert batch_sizes == []
    from_files = classifier.predict(directory)
    assert from_pool.labels == [get_class(path) for path in from_pool.paths]
    assert (from_pool.paths, from_pool.examples) == (from_files.paths, from_files.examples)
    torch.testing.assert_close(
        (from_pool.probabilities, from_pool.scores), (from_files.probabilities, from_files.scores), atol=1e-3, rtol=1e-3
    )
    assert from_pool.accuracy({path: get_class(path) for path in from_pool.audit(100).paths}) == (54, 54)
    assert "accuracy" not in repr(classifier)


def test_classifier_with_another_encoder_reads_pool_images(pool, directory):
    other = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt(directory, {0: "red", 1: "green"})
    assert_equal(other.predict(pool).probabilities, other.predict(directory).probabilities)


def test_choose_omits_labeled_skipped_and_duplicate_images(encoder, tmp_path):
    write_images(tmp_path / "pool", 12)
    for path in sorted((tmp_path / "pool").iterdir()):
        shutil.copy(path, path.with_name(f"{path.stem} again.png"))
    pool = fu.Pool.learn(tmp_path / "pool", encoder=encoder)
    first = pool.choose(6)
    labels = {path: get_class(path)[:3] for path in first.paths} | {first.paths[0]: ""}
    second = pool.choose(6, labels)
    assert len({path.name[:3] for path in first.paths + second.paths}) == 12
    assert len(pool.choose(100)) == 12


def test_choose_selects_blank_rows_of_a_full_listing(pool):
    labels = dict.fromkeys(pool.paths, "") | {pool.paths[0]: "red", pool.paths[1]: "green"}
    assert len(set(pool.choose(10, labels).indices) - {0, 1}) == 10


def test_class_directories_of_copied_picks_are_labels(encoder, directory, tmp_path):
    pixels = fu.read_images(directory, 16).images
    pool = fu.Pool.learn(pixels, encoder=encoder)
    picks = pool.choose(6)
    picks.copy_to(tmp_path)
    for index in picks.indices:
        (tmp_path / list(COLORS)[index % 3]).mkdir(exist_ok=True)
        (tmp_path / f"{index}.png").rename(tmp_path / list(COLORS)[index % 3] / f"{index}.png")
    assert pool.adapt(tmp_path).predict(pool).labels == [*COLORS] * 20
    assert not set(pool.choose(54, tmp_path).indices) & set(picks.indices)


def test_pool_and_classifier_round_trip(pool, classifier, tmp_path):
    pool.save(tmp_path / "pool.fsu")
    classifier.save(tmp_path / "classifier.fsu")
    loaded = fu.Pool.load(tmp_path / "pool.fsu")
    assert loaded.choose(6).paths == pool.choose(6).paths
    expected = classifier.predict(pool, reject=0.1)
    for again in (
        loaded.adapt({path: get_class(path) for path in classifier.examples}),
        fu.Classifier.load(tmp_path / "classifier.fsu"),
    ):
        found = again.predict(loaded, reject=0.1)
        assert_equal(
            (found.probabilities, found.scores, found.limit), (expected.probabilities, expected.scores, expected.limit)
        )
        assert [path.name for path in again.held_out.names] == [path.name for path in classifier.held_out.names]


def test_cache_embeds_only_new_images_after_interruption_or_growth(encoder, tmp_path, batch_sizes, monkeypatch):
    def learn_pool():
        batch_sizes.clear()
        return fu.Pool.learn(tmp_path / "pool", encoder=encoder, cache=tmp_path / "cache", precision="float32")

    def interrupt_second_chunk(self, x, features=LinearProbe.features):
        if len(batch_sizes) == 2:  # The cache's reference input, and the first chunk.
            raise KeyboardInterrupt
        return features(self, x)

    write_images(tmp_path / "pool", 12)
    monkeypatch.setattr(fu.images.Images, "read_batch_size", 8)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LinearProbe, "features", interrupt_second_chunk)
        learn_pool()
    learn_pool()
    assert sum(batch_sizes[1:]) == 4
    write_images(tmp_path / "pool", 3, first=12)
    Image.new("RGB", (16, 16)).save(tmp_path / "pool/000-red.png")
    learn_pool()
    assert sum(batch_sizes[1:]) == 4
    next((tmp_path / "cache").rglob("*.fsu")).write_bytes(b"cut")
    uncached = fu.Pool.learn(tmp_path / "pool", encoder=encoder, precision="float32")
    torch.testing.assert_close(learn_pool().features, uncached.features, atol=1e-4, rtol=1e-4)


def test_damaged_files_are_named_or_skipped(encoder, tmp_path):
    (write_images(tmp_path, 6) / "002-blue.png").write_text("damaged")
    with pytest.raises(OSError, match="002-blue"):
        fu.Pool.learn(tmp_path, encoder=encoder)
    with pytest.warns(UserWarning, match="1 of 6"):
        pool = fu.Pool.learn(tmp_path, encoder=encoder, skip_unreadable=True)
    predictions = pool.adapt({"000-red.png": "red", "001-green.png": "green", "005-blue.png": "blue"}).predict(pool)
    assert predictions.labels == list(map(get_class, predictions.paths))
    assert [path.name for path in predictions.skipped] == ["002-blue.png"]


def test_several_encoders_each_keep_their_features_and_views(directory, tmp_path):
    encoders = [fu.Pretrained(name, size=16, weights=False) for name in ("test_resnet", "test_vit")]
    pools = [fu.Pool.learn(directory, encoder=encoder, precision="float32") for encoder in encoders]
    joined = fu.Pool.learn(directory, encoder=encoders, precision="float32")
    torch.testing.assert_close(joined.features, torch.cat([pool.features for pool in pools], 1))
    torch.testing.assert_close(joined.embedded, torch.cat([pool.embedded for pool in pools], 1), atol=1e-2, rtol=0)
    classifier = joined.adapt({0: "a", 1: "b"})
    classifier.save(tmp_path / "classifier.fsu")
    actual = fu.Classifier.load(tmp_path / "classifier.fsu").predict(directory)
    torch.testing.assert_close(actual.probabilities, classifier.predict(joined).probabilities, atol=1e-3, rtol=0)


def test_minutes_appends_a_trained_network(encoder, pool, directory, tmp_path, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.learning.budget.Budget.get_progress", lambda self, steps, seconds: steps / 2)
    joined = fu.Pool.learn(directory, encoder=encoder, minutes=1, precision="float32", progress=False)
    assert joined.features.shape[1] == pool.features.shape[1] + 27 * 64
    joined.adapt({index: get_class(path) for index, path in enumerate(pool.paths[:6])}).save(tmp_path / "a.fsu")
    assert fu.Classifier.load(tmp_path / "a.fsu").predict(directory).labels == list(map(get_class, pool.paths))


def test_encoder_can_be_a_learner_or_omitted_for_vectors(characters):
    learner = fu.MetaLearner(make_small_method("protonet"))
    torch.testing.assert_close(
        fu.Pool.learn(characters.test, encoder=learner).features, learner.embed(characters.test).cpu()
    )
    assert learner.method.training
    vectors = (3 * torch.eye(2).repeat(20, 4) + torch.randn(40, 8)).numpy()
    pool = fu.Pool.learn(vectors)
    labels = {index: index % 2 for index in pool.choose(6).indices}
    assert pool.adapt(labels).predict(vectors).labels == [0, 1] * 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: pool.choose(0), "n must be"),
        (lambda pool: pool.adapt({0: "red"}), "at least two classes"),
        (lambda pool: pool.adapt(["red", "green"]), r"dict\(zip"),
        (lambda pool: fu.Pool.learn(pool.paths, encoder=fu.MetaLearner(make_small_method("maml"))), "fixed features"),
        (lambda pool: fu.Pool.learn(pool.paths, encoder=[torch.nn.Flatten()]), "timm names or Pretrained"),
        (lambda pool: fu.Pool.learn(pool.paths, encoder=torch.nn.Flatten(), size=8), "given by name"),
        (lambda pool: fu.Pool.learn("no such directory"), "There is no directory"),
    ],
)
def test_invalid_arguments_raise_clear_errors(call, message, pool):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        call(pool)


def test_plots_show_picks_and_pool_map(pool, classifier):
    picks = pool.choose(3)
    assert [axis.get_title() for axis in fu.plots.picks(picks).axes] == [
        f"{number}\n{path.name}" for number, path in enumerate(picks.paths, 1)
    ]
    figure = fu.plots.pool(pool, {0: "red", 1: "green"}, classifier.predict(pool))
    dots, stars = figure.axes[0].collections[:2]
    assert_equal(stars.get_offsets().data, dots.get_offsets().data[:2])
    assert len(np.unique(dots.get_facecolors(), axis=0)) == 3
    assert len(fu.plots.pool(pool).axes[0].collections[0].get_offsets()) == 60


def test_a_pool_on_a_model_object_loads_with_a_fresh_one(directory, tmp_path):
    def make_encoder():
        return fu.Pretrained(timm.create_model("test_vit", img_size=32), size=32)

    pool = fu.Pool.learn(directory, encoder=make_encoder())
    pool.save(tmp_path / "pool.fsu")
    assert fu.Pool.load(tmp_path / "pool.fsu", backbone=make_encoder()).choose(3).indices == pool.choose(3).indices


def test_encoders_with_no_weights_do_not_share_a_cache(directory, tmp_path):
    for side in (8, 4):
        encoder = torch.nn.Sequential(torch.nn.AvgPool2d(side), torch.nn.Flatten())
        assert fu.Pool.learn(directory, encoder=encoder, cache=tmp_path).features.shape[1] == 3 * (16 // side) ** 2


def test_minutes_supports_grayscale_images(encoder, characters, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.learning.budget.Budget.get_progress", lambda self, steps, seconds: steps)
    images = characters.test.images[::12]
    pool = fu.Pool.learn(images, encoder=encoder, minutes=1, precision="float32", progress=False)
    classifier = pool.adapt({0: "a", 1: "b"})
    torch.testing.assert_close(classifier.predict(images).scores, classifier.predict(pool).scores, atol=1e-3, rtol=1e-3)
    assert classifier.predict(images[:2]).labels == ["a", "b"]
