import math

import pytest
import torch

import fewshot_unsup as fu

LEARNER = fu.MetaLearner(fu.ProtoNet(torch.nn.Identity()))


def make_clusters(class_count, noise):
    generator = torch.Generator().manual_seed(1)
    labels = torch.arange(300) % class_count
    centers = torch.randn(class_count, 32, generator=generator)
    return centers[labels] + noise * torch.randn(300, 32, generator=generator), labels


def test_likely_mistakes_omits_correct_labels_on_overlapping_classes():
    vectors, targets = make_clusters(6, noise=2.5)
    pool = fu.Pool.learn(vectors)
    labels = {}
    for _ in range(3):
        labels |= {index: int(targets[index]) for index in pool.choose(10, labels or None).indices}
    held_out = pool.adapt(labels).held_out
    disagreement_count = int((held_out.probabilities.argmax(1) != held_out.truth).sum())
    assert len(held_out.likely_mistakes(min_odds=1)) == disagreement_count >= 8
    assert len(held_out.likely_mistakes()) <= 2


@pytest.mark.parametrize("use_pool", [False, True])
@pytest.mark.parametrize(("class_count", "label_count", "flip_count"), [(2, 8, 1), (3, 12, 1), (2, 40, 3), (5, 30, 4)])
def test_likely_mistakes_finds_flipped_labels_on_separated_classes(use_pool, class_count, label_count, flip_count):
    vectors, targets = make_clusters(class_count, noise=0.4)
    targets[:flip_count] = (targets[:flip_count] + 1) % class_count
    labels = dict(enumerate(targets[:label_count].tolist()))
    classifier = fu.Pool.learn(vectors).adapt(labels) if use_pool else LEARNER.adapt(vectors, labels)
    flagged = {mistake.image for mistake in classifier.held_out.likely_mistakes()}
    assert flagged >= set(range(flip_count))
    assert len(flagged) <= flip_count + 1


def test_selected_labels_give_agreement_but_no_accuracy_estimate():
    vectors, targets = make_clusters(3, noise=2.5)
    labels = dict(enumerate(targets[:18].tolist()))
    held_out = LEARNER.adapt(vectors, labels).held_out
    with pytest.warns(UserWarning, match=r"predictions\.audit"):
        estimates = [held_out.accuracy, held_out.balanced_accuracy, held_out.calibration_error, *held_out.interval]
    assert all(map(math.isnan, estimates))
    assert held_out.agreement == LEARNER.adapt(vectors[:18], targets[:18]).held_out.accuracy
    assert "accuracy" not in repr(LEARNER.assess(vectors, labels))
