"""`Classifier.detect_drift`."""

import numpy as np
import pytest
import torch
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.classify.drift import compute_mean_cosines

CLASS_MEANS = 2 * torch.randn(5, 96, generator=torch.Generator().manual_seed(0))
SHIFT = torch.randn(96, generator=torch.Generator().manual_seed(1))


def sample_vectors(count, proportions=(1, 1, 1, 1, 1)):
    classes = torch.multinomial(torch.tensor(proportions).float(), count, replacement=True)
    return CLASS_MEANS[classes] + torch.randn(count, 96)


@pytest.fixture(scope="module")
def classifier():
    noise = torch.randn(400, 96, generator=torch.Generator().manual_seed(2))
    return fu.Pool.learn(CLASS_MEANS.repeat(80, 1) + noise).adapt({index: index % 5 for index in range(10)})


@pytest.mark.parametrize("count", [5, 150, 3000])
@pytest.mark.parametrize("proportions", [(1, 1, 1, 1, 1), (8, 1, 0, 0, 1), (0, 0, 1, 0, 0)])
def test_class_proportions_alone_are_not_drift(classifier, count, proportions):
    assert sum(classifier.detect_drift(sample_vectors(count, proportions)).is_drifted for _ in range(20)) <= 1


def test_shift_smaller_than_the_class_separation_is_drift(classifier):
    report = classifier.detect_drift(sample_vectors(150) + SHIFT)
    assert report.is_drifted
    assert report.p_value < 1e-3
    assert repr(report).startswith("Drift in 150 images")


def test_top_images_are_the_shifted_ones(classifier):
    batch = sample_vectors(150)
    batch[100:] += 3 * SHIFT
    assert set(classifier.detect_drift(batch).list_top_images(50)) == set(range(100, 150))


def test_mean_cosines_match_the_pairwise_matrix():
    rows = torch.nn.functional.normalize(torch.randn(7, 4))
    torch.testing.assert_close(compute_mean_cosines(rows), (rows @ rows.T).fill_diagonal_(0).sum(1) / 6)


def test_report_is_the_same_for_a_pool_and_after_loading(classifier, tmp_path):
    batch = sample_vectors(40) + SHIFT
    expected = classifier.detect_drift(batch)
    classifier.save(tmp_path / "a.fsu")
    actual = fu.Classifier.load(tmp_path / "a.fsu").detect_drift(fu.Pool.learn(batch))
    torch.testing.assert_close((actual.scores, actual.p_value), (expected.scores, expected.p_value))


def test_darker_files_are_drift_and_are_named(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (120, 8, 8), dtype=np.uint8)
    encoder = torch.nn.Flatten()
    classifier = fu.Pool.learn(pixels, encoder=encoder).adapt({0: "a", 1: "b"})
    for index, image in enumerate(pixels[:30]):
        Image.fromarray(image // 2).save(tmp_path / f"{index}.png")
    report = classifier.detect_drift(tmp_path)
    assert report.is_drifted
    assert set(report.list_top_images(30)) == set(tmp_path.iterdir())
    predictions = classifier.predict(tmp_path)
    for path in predictions.paths:
        path.unlink()  # So that reading an image again would raise.
    assert set(predictions.detect_drift([3, 5, 7]).list_top_images()) == set(predictions.paths[3:8:2])


def test_predictions_detect_drift_in_a_subset_as_if_it_were_predicted_alone(classifier):
    batch = sample_vectors(150)
    batch[100:] += SHIFT
    predictions = classifier.predict(batch)
    assert not predictions.detect_drift(range(100)).is_drifted
    actual = predictions.detect_drift(torch.arange(100, 150))
    assert actual.is_drifted
    assert set(actual.list_top_images(50)) == set(range(100, 150))
    torch.testing.assert_close(actual.scores, compute_mean_cosines(classifier.drift_detector(batch[100:])))


def test_detect_drift_raises_value_error_for_one_image_or_a_small_pool(classifier):
    with pytest.raises(ValueError, match="at least 2 images"):
        classifier.detect_drift(sample_vectors(1))
    with pytest.raises(ValueError, match="at least 20 different images"):
        fu.Pool.learn(sample_vectors(12)).adapt({0: "a", 1: "b"}).detect_drift(sample_vectors(50))


def test_plot_shows_the_most_changed_images_first():
    images = torch.arange(6, dtype=torch.uint8).view(6, 1, 1, 1).expand(6, 1, 4, 4) * 51
    report = fu.classify.DriftReport(
        0.001, 0.3, 0.03, torch.tensor([0.1, 0.5, 0.2, 0.9, 0.0, 0.3]), None, range(6)[::-1]
    )
    figure = fu.plots.drift(report, images, count=2)
    assert [round(5 * axis.images[0].get_array().max()) for axis in figure.axes] == [2, 4, 5, 1]
    with pytest.raises(ValueError, match="Pass the images"):
        fu.plots.drift(report)
