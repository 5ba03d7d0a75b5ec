import pytest
import torch
import torch.nn.functional as F

import fewshot_unsup as fu
from fewshot_unsup.pool.stopping import assess_progress


def make_pool(classes, noise=0.5):
    """Return a pool (n, 2, 16) with one Gaussian cluster for each of `classes` (n,)."""
    generator = torch.Generator().manual_seed(0)
    centers = torch.randn(int(classes.max()) + 1, 2, 16, generator=generator)
    return F.normalize(centers[classes] + noise * torch.randn(len(classes), 2, 16, generator=generator), dim=2)


CLASSES = torch.arange(600) % 4
POOL = make_pool(CLASSES)


def assess_rows(indices, pool=POOL):
    return assess_progress(pool, pool[indices], CLASSES[indices].tolist())


def test_separable_classes_with_enough_labels_should_stop():
    progress = assess_rows(torch.arange(81))
    assert progress.should_stop
    assert (progress.label_count, progress.recent_label_count, progress.changed_fraction) == (81, 40, 0)
    assert "can stop" in str(progress)


def test_overlapping_classes_should_continue():
    progress = assess_rows(torch.arange(80), make_pool(CLASSES, noise=5))
    assert progress.changed_fraction > 0.15
    assert not progress.should_stop


def test_stable_predictions_from_few_labels_should_continue():
    pool = make_pool(CLASSES, noise=0.2)
    progress = assess_progress(pool, pool[:200], [*CLASSES[:8].tolist(), *[None] * 192])
    assert (progress.label_count, progress.changed_fraction, progress.unlabeled_fraction) == (8, 0, 0)
    assert not progress.should_stop


def test_class_that_only_recent_labels_name_counts_as_changed():
    indices = torch.cat([(CLASSES != 3).nonzero()[:60, 0], (CLASSES == 3).nonzero()[:20, 0]])
    assert assess_rows(indices).changed_fraction == pytest.approx(1 / 4, abs=0.01)


def test_rows_grouped_by_class_are_not_taken_as_chronological():
    assert assess_rows(CLASSES[:80].argsort()).should_stop


def test_class_without_labels_is_reported_as_unlabeled_regions():
    progress = assess_rows((CLASSES != 3).nonzero()[:150, 0])
    fractions = [region.fraction for region in progress.unlabeled_regions]
    missing = [region.fraction for region in progress.unlabeled_regions if CLASSES[region.image_index] == 3]
    assert fractions == sorted(fractions, reverse=True)
    assert sum(missing) == pytest.approx(150 / 450, abs=0.01)
    assert not progress.should_stop


def test_region_with_skipped_images_is_not_reported():
    labels = [None if label == 3 else label for label in CLASSES[:200].tolist()]
    assert assess_progress(POOL, POOL[:200], labels).unlabeled_fraction < 0.05


@pytest.mark.parametrize("label_count", [0, 1])
def test_fewer_than_two_classes_have_no_changed_fraction(label_count):
    progress = assess_rows(torch.arange(label_count))
    assert progress.changed_fraction is None
    assert progress.unlabeled_fraction > 0.8
    assert str(progress).startswith("Continue")


@pytest.mark.parametrize(("pool_size", "should_stop"), [(2, True), (3, False)])
def test_tiny_pool_should_stop_only_when_fully_labeled(pool_size, should_stop):
    assert assess_rows(torch.arange(2), POOL[:pool_size]).should_stop == should_stop


def test_assess_labels_uses_the_row_order_and_ignores_blank_rows():
    pool = fu.Pool.learn(POOL.flatten(1)[:200], progress=False)
    rows = list(enumerate(CLASSES[:80].tolist()))
    progress = pool.assess_labels(dict(rows) | {80: None})
    assert (progress.label_count, progress.changed_fraction) == (80, 0)
    assert pool.assess_labels(dict(sorted(rows, key=lambda row: row[1] == 3))).changed_fraction > 0.2
