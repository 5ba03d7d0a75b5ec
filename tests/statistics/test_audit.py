import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

from fewshot_unsup.classify import Predictions

CLASSES = ("oak", "elm", "yew")


def simulate_predictions(count=2000, separation=2.5, proportions=(0.6, 0.37, 0.03), seed=0):
    """Return predictions that overcount the rare class, and the true labels."""
    rng = np.random.default_rng(seed)
    targets = rng.choice(len(proportions), count, p=proportions)
    logits = rng.normal(size=(count, 3)) + separation * np.eye(len(proportions), 3)[targets] + [0, 0, 0.5]
    labels = np.array([*CLASSES, "ash"])[targets].tolist()
    return Predictions(torch.tensor(2 * logits).float().softmax(1), CLASSES), labels


def draw_audit(predictions, labels, count=100, seed=0):
    return {index: labels[index] for index in predictions.audit(count, seed).indices}


@pytest.mark.parametrize("separation", [0, 2.5])
def test_intervals_cover_true_proportions_whatever_the_accuracy(separation):
    predictions, labels = simulate_predictions(separation=separation)
    estimates = [predictions.estimate_proportions(draw_audit(predictions, labels, seed=seed)) for seed in range(100)]
    for name in CLASSES:
        expected = labels.count(name) / len(labels)
        assert sum(each.intervals[name][0] <= expected <= each.intervals[name][1] for each in estimates) >= 90
        assert np.mean([each.proportions[name] for each in estimates]) == pytest.approx(expected, abs=0.015)


def test_accurate_predictions_narrow_the_interval_of_the_audit_alone():
    predictions, labels = simulate_predictions(separation=3.5)
    audit = draw_audit(predictions, labels)
    estimate = predictions.estimate_proportions(audit)
    low, high = estimate.intervals["oak"]
    assert high - low < 0.6 * 2 * 1.96 * math.sqrt(0.6 * 0.4 / 100)
    assert sum(estimate.proportions.values()) == pytest.approx(1)


def test_full_audit_gives_exact_counts_by_group_including_a_class_the_model_lacks():
    predictions, labels = simulate_predictions(300, proportions=(0.4, 0.3, 0.2, 0.1))
    estimate = predictions.estimate_proportions(dict(enumerate(labels)), groups=torch.arange(300) // 200)
    assert estimate.counts == {name: labels.count(name) for name in (*CLASSES, "ash")}
    assert estimate.groups[1].count_intervals["ash"] == (labels[200:].count("ash"),) * 2
    difference = labels[:200].count("oak") / 200 - labels[200:].count("oak") / 100
    assert estimate.groups[0].compute_differences(estimate.groups[1])["oak"] == pytest.approx((difference,) * 3)
    assert "1 (100)" in repr(estimate)


def test_group_without_audited_images_has_an_uninformative_interval():
    predictions, labels = simulate_predictions()
    audit = draw_audit(predictions, labels)
    unaudited = min(set(range(2000)) - set(audit))
    estimate = predictions.estimate_proportions(audit, groups=[index == unaudited for index in range(2000)])
    assert estimate.groups[True].intervals["oak"] == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize(
    ("select_indices", "symptom"),
    [
        (lambda predictions: range(100), "file order"),
        (lambda predictions: predictions.confidence.argsort()[:100].tolist(), "confidence"),
        (lambda predictions: predictions.probabilities[:, 1].gt(0.5).nonzero().flatten()[::7].tolist(), "class"),
    ],
)
def test_audit_that_is_not_random_is_rejected(select_indices, symptom):
    predictions, labels = simulate_predictions()
    with pytest.raises(ValueError, match=f"not a random sample.*{symptom}"):
        predictions.estimate_proportions({index: labels[index] for index in select_indices(predictions)})


def test_audit_from_before_a_tenth_of_the_images_were_added_raises_value_error():
    predictions, labels = simulate_predictions()
    earlier = replace(predictions, probabilities=predictions.probabilities[: 9 * len(predictions) // 10])
    with pytest.raises(ValueError, match="omit the last images"):
        predictions.estimate_proportions({index: labels[index] for index in earlier.audit(100).indices})


def test_training_labels_are_rejected_as_an_audit():
    predictions, labels = simulate_predictions()
    audit = draw_audit(predictions, labels)
    with pytest.raises(ValueError, match="own examples"):
        replace(predictions, examples=frozenset(audit)).compute_metrics(audit)


def test_metrics_match_scikit_learn():
    predictions, labels = simulate_predictions(proportions=(0.4, 0.3, 0.2, 0.1))
    predictions = replace(predictions, threshold=0.7)
    audit = draw_audit(predictions, labels)
    result = predictions.compute_metrics(audit)
    arguments = list(audit.values()), [predictions.labels[index] or "none of these" for index in audit]
    names = [*CLASSES, "ash", "none of these"]
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        *arguments, labels=names, average=None, zero_division=np.nan
    )
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(*arguments, labels=names))
    np.testing.assert_allclose([result.precision[name] for name in names], precision)
    np.testing.assert_allclose([result.recall[name] for name in names], recall)
    assert result.precision_intervals["ash"] == (0, 1)


def test_apply_labels_overrides_contradictions_in_all_copies():
    probabilities = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.8, 0.2], [0.7, 0.3]])
    scores = torch.tensor([0, 0, 0, 9.0])
    predictions = Predictions(probabilities, ("oak", "elm"), scores=scores, limit=1, hashes=("a", "a", "b", "c"))
    corrected = predictions.apply_labels({0: "elm", 2: "oak", 3: "oak"})
    assert corrected.labels == ["elm", "elm", "oak", "oak"]
    assert corrected.confidence.tolist() == pytest.approx([1, 1, 0.8, 1])
    assert predictions.labels == ["oak", "oak", "oak", None]
