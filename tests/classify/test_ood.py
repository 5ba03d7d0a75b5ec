"""`reject=` of a pool's classifier, and what that classifier's files disclose."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import fewshot_unsup as fu

CLASS_COUNT = 8
CLASS_MEANS = 1.5 * torch.randn(CLASS_COUNT, 48, generator=torch.Generator().manual_seed(0))


def sample_vectors(count, seed):
    """Return vectors whose class is their index modulo `CLASS_COUNT`."""
    noise = torch.randn(count, 48, generator=torch.Generator().manual_seed(seed))
    return CLASS_MEANS[torch.arange(count) % CLASS_COUNT] + noise


def make_labels(class_count=CLASS_COUNT):
    return {index: index % CLASS_COUNT for index in range(4 * CLASS_COUNT) if index % CLASS_COUNT < class_count}


def mask_rejected(classifier, images, reject=0.05):
    return np.array([label is None for label in classifier.predict(images, reject=reject).labels])


@pytest.fixture(scope="module")
def pool():
    return fu.Pool.learn(sample_vectors(640, 1))


@pytest.mark.parametrize("reject", [0.05, 0.2])
def test_false_rejection_rate_matches_reject(pool, reject):
    is_rejected = mask_rejected(pool.adapt(make_labels()), sample_vectors(4000, 2), reject)
    assert 0.4 * reject < is_rejected.mean() < 1.6 * reject


def test_class_without_labels_is_rejected(pool):
    is_rejected = mask_rejected(pool.adapt(make_labels(CLASS_COUNT - 1)), sample_vectors(4000, 2))
    rates = is_rejected.reshape(-1, CLASS_COUNT).mean(0)
    assert rates[-1] > 0.9
    assert rates[:-1].mean() < 0.08


@pytest.mark.parametrize("outlier_count", [3, 12, 50])
def test_outliers_inside_the_pool_are_rejected(outlier_count):
    outliers = 5 + 0.5 * torch.randn(outlier_count, 48)
    pool = fu.Pool.learn(torch.cat([sample_vectors(200, 1), outliers]))
    is_rejected = mask_rejected(pool.adapt(make_labels()), pool)
    assert is_rejected[200:].all()
    assert is_rejected[:200].mean() < 0.1


def test_scores_are_continuous_at_pool_images(pool):
    classifier = pool.adapt(make_labels())
    steps = torch.linspace(0, 1, 500)[:, None]
    scores = classifier.predict(torch.lerp(pool.features[100], pool.features[108], steps)).scores
    assert scores.diff().abs().max() < 0.02


def test_file_holds_no_unlabeled_row_and_keeps_scores(pool, tmp_path):
    classifier = pool.adapt(make_labels())
    classifier.save(tmp_path / "a.fsu")
    tensors = [tensor.float() for tensor in load_file(tmp_path / "a.fsu").values() if tensor.ndim]
    for rows in (pool.features[32:], pool.embedded.flatten(1)[32:]):
        stored = torch.cat([tensor.view(-1, rows.shape[1]) for tensor in tensors if tensor.shape[-1] == rows.shape[1]])
        assert torch.cdist(rows, stored).min() > 0.2 * torch.pdist(rows).min()
    expected, actual = (
        each.predict(pool, reject=0.05) for each in (classifier, fu.Classifier.load(tmp_path / "a.fsu"))
    )
    torch.testing.assert_close((actual.scores, actual.limit), (expected.scores, expected.limit))


def test_onnx_scores_match_predict(pool, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    classifier = pool.adapt(make_labels(CLASS_COUNT - 1))
    classifier.export(tmp_path / "a.onnx")
    queries = sample_vectors(24, 2)
    outputs = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": queries.numpy()})
    expected = classifier.predict(queries)
    np.testing.assert_allclose(outputs[0], expected.probabilities, atol=1e-4)
    np.testing.assert_allclose(outputs[1], expected.scores, rtol=1e-3)


def test_loaded_classifier_finds_in_memory_examples_by_content(pool, tmp_path):
    pool.adapt(make_labels()).save(tmp_path / "a.fsu")
    classifier = fu.Classifier.load(tmp_path / "a.fsu")
    assert classifier.predict(sample_vectors(640, 1).flip(0)).examples == set(range(608, 640))
    assert not classifier.predict(sample_vectors(640, 2)).examples


def test_file_holds_no_directory_and_finds_renamed_examples(examples, tmp_path):
    root = tmp_path / "confidential"
    for index, (image, name) in enumerate(zip(*examples, strict=True)):
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy()).save(root / name / f"{index}.png")
    fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt(root).save(tmp_path / "a.fsu")
    assert b"confidential" not in (tmp_path / "a.fsu").read_bytes()
    classifier = fu.Classifier.load(tmp_path / "a.fsu")
    renamed = (root / classifier.held_out.names[0]).rename(tmp_path / "renamed.png")
    Image.new("L", (16, 16)).save(tmp_path / "new.png")
    assert classifier.predict([tmp_path / "new.png", renamed]).examples == {1}
