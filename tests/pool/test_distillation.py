import itertools
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from color_images import COLORS, get_color, make_pixel_encoder, write_color_images
from sklearn.linear_model import Ridge
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.pool import student_features, student_head
from fewshot_unsup.pool.adaptation import LinearHead

LABELS = {f"{COLORS[index % 3]}_{index}.png": COLORS[index % 3] for index in range(6)}


@pytest.fixture(autouse=True)
def image_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_color_images(Path("images"))
    write_color_images(Path("new"), 30, seed=1)


def make_convolution(channels=8):
    return nn.Sequential(nn.Conv2d(3, channels, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def assert_classifies_new_images(classifier):
    predictions = classifier.predict("new")
    assert predictions.labels == list(map(get_color, predictions.paths))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_student_of_timm_model_is_smaller_and_loads_from_its_file_alone(name):
    pool = fu.Pool.learn("images", encoder=fu.Pretrained(name, size=96, weights=False))
    teacher_probabilities = pool.adapt(LABELS).predict("new").probabilities
    student = pool.distill_classifier(LABELS)
    assert student.method.backbone.vit.size == 48
    assert_classifies_new_images(student)
    student.save("student.fsu")
    loaded = fu.Classifier.load("student.fsu")
    torch.testing.assert_close(loaded.predict("new").probabilities, student.predict("new").probabilities)
    assert loaded.teacher_agreement == student.teacher_agreement
    assert "Agreement with its teacher on held-out images: 100%" in repr(loaded)
    torch.testing.assert_close(pool.adapt(LABELS).predict("new").probabilities, teacher_probabilities)


def test_student_exports_rejects_and_explains():
    student = fu.Pool.learn("images", encoder=fu.Pretrained("test_vit", size=96, weights=False)).distill_classifier(
        LABELS
    )
    images = fu.read_images("new", student.form.size).images / 255
    student.export("student.onnx", preprocessing=False)
    probabilities, _ = onnxruntime.InferenceSession("student.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(probabilities, student.predict(images).probabilities.cpu(), atol=1e-3)
    assert student.predict(torch.ones_like(images[:1]), reject=0.05).labels == [None]
    assert student.predict(images, reject=0.05).labels.count(None) < 8
    [explanation] = student.explain_predictions("new/red_0.png", neighbor_count=1)
    assert explanation.neighbors[0].label == "red"


def test_student_of_custom_module_reads_smaller_images_and_is_reproducible():
    pool = fu.Pool.learn("images", encoder=make_convolution())
    student = pool.distill_classifier(LABELS)
    assert student.form.size == (4, 4)
    assert_classifies_new_images(student)
    assert torch.equal(pool.distill_classifier(LABELS).adapted["weight"], student.adapted["weight"])


def test_class_directories_outside_the_pool_are_labels():
    for color in COLORS:
        Path("labelled", color).mkdir(parents=True)
        shutil.copy(next(Path("new").glob(f"{color}*")), Path("labelled", color))
    assert_classifies_new_images(fu.Pool.learn("images", encoder=make_convolution()).distill_classifier("labelled"))


def test_encoder_that_cannot_be_reduced_raises_unless_another_is_given():
    fixed_size = fu.Pool.learn("images", encoder=nn.Sequential(nn.Flatten(), nn.Linear(192, 16)))
    with pytest.raises(ValueError, match=r"fails on images of 4 pixels.*encoder="):
        fixed_size.distill_classifier(LABELS)
    assert_classifies_new_images(fixed_size.distill_classifier(LABELS, encoder=make_convolution()))
    resizing = fu.Pool.learn("images", encoder=nn.Sequential(fu.nn.Resize(8), make_convolution()))
    with pytest.raises(ValueError, match="no cheaper"):
        resizing.distill_classifier(LABELS)


def test_reported_agreement_is_chance_for_a_student_that_can_only_memorize():
    images = torch.rand(300, 3, 16, 16)
    images[:, 0] = torch.eye(16)[torch.arange(300) % 2, :, None] + 0.01 * torch.rand(300, 16, 16)
    images = images.clamp(0, 1)
    first_channel, other_channels = nn.Conv2d(3, 2, 1, bias=False), nn.Conv2d(3, 2, 1, bias=False)
    first_channel.weight.data[:, 1:] = 0
    other_channels.weight.data[:, 0] = 0
    pool = fu.Pool.learn(images, encoder=nn.Sequential(first_channel, nn.Flatten()))
    student = pool.distill_classifier({0: "a", 1: "b"}, encoder=nn.Sequential(other_channels, nn.Flatten()))
    low, high = student.teacher_agreement.interval
    assert low < 0.5 < high


def test_pool_without_its_images_raises():
    with pytest.raises(ValueError, match="feature vectors"):
        fu.Pool.learn(torch.randn(40, 5)).distill_classifier({0: "a", 1: "b"})
    fu.Pool.learn(torch.rand(40, 3, 8, 8), encoder=make_pixel_encoder()).save("pool.fsu")
    with pytest.raises(ValueError, match="holds no images"):
        fu.Pool.load("pool.fsu").distill_classifier({0: "a", 1: "b"})
    pool = fu.Pool.learn("images", encoder=make_convolution())
    shutil.copy("images/blue_2.png", "images/red_30.png")
    with pytest.raises(ValueError, match=r"red_30\.png is missing or has changed"):
        pool.distill_classifier(LABELS)


def test_embedding_stops_at_the_deadline_or_the_row_limit(monkeypatch):
    monkeypatch.setattr(student_features, "_CHUNK_SIZE", 10)
    images = fu.images.as_images(torch.rand(50, 3, 4, 4))
    extractor = student_features.StudentExtractor(fu.methods.LinearProbe(nn.Flatten()), torch.device("cpu"), images, ())
    for deadline, max_rows, expected in [(-1, 120, [20]), (4.5, 120, [50, 20]), (99, 115, [50, 50, 15])]:
        monkeypatch.setattr(student_features, "time", SimpleNamespace(monotonic=itertools.count().__next__))
        assert list(map(len, extractor.embed_views(np.arange(50), max_rows, deadline, False))) == expected


def test_held_out_estimates_equal_a_ridge_refitted_without_each_image():
    views = [torch.randn(20, 6), torch.randn(17, 6)]
    embedded = torch.randn(20, 3)
    teacher = LinearHead(torch.randn(2, 3), torch.zeros(2))
    held_out = student_head.fit_regression(views, embedded, teacher, 6).held_out
    rows = (torch.cat(views) - views[0].mean(0)) / views[0].std(0) / 6**0.5
    targets = torch.cat([embedded, teacher(embedded).softmax(1) / 4], dim=1)
    targets -= targets.mean(0)
    image_indices = torch.cat([torch.arange(20), torch.arange(17)])
    for index, actual in enumerate(held_out, start=14):
        is_kept = image_indices != index
        ridge = Ridge(0.4, fit_intercept=False).fit(rows[is_kept], targets[image_indices[is_kept]])
        [expected] = ridge.predict(rows[index, None])
        np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-4)


def test_wide_features_are_projected_before_the_regression(monkeypatch):
    monkeypatch.setattr(student_head, "_MAX_WIDTH", 16)
    assert_classifies_new_images(fu.Pool.learn("images", encoder=make_convolution(64)).distill_classifier(LABELS))
