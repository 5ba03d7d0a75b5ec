"""Variable-way, variable-shot tasks, and an explicit number of queries."""

from collections import Counter
from itertools import islice, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fewshot_unsup as fu

LABELS = torch.arange(60) % 6
VECTORS = torch.arange(60.0)[:, None]


def count_task_sizes(sampler, batch_count):
    """Count the batches of each (ways, shots)."""
    class_sizes = [task.support_y[0].bincount() for task in islice(sampler, batch_count)]
    return Counter((len(sizes), sizes.unique().item()) for sizes in class_sizes)


def test_ways_and_shots_are_uniform_over_inclusive_ranges():
    sampler = fu.LabeledTaskSampler(VECTORS, LABELS, ways=(2, 4), shots=(1, 2))
    assert sampler.batch_size == 1
    assert count_task_sizes(sampler, 900) == pytest.approx(dict.fromkeys(product((2, 3, 4), (1, 2)), 150), abs=40)


@given(st.integers(0, 99))
def test_variable_size_tasks_match_classes_and_have_distinct_images(index):
    task = fu.LabeledTaskSampler(VECTORS, LABELS, ways=(2, 6), shots=(1, 7), queries=3, batch_size=2).draw(index)
    for support_x, support_y, query_x, query_y in zip(*task, strict=True):
        indices = torch.cat([support_x, query_x]).flatten().long()
        pairs = torch.stack([LABELS[indices], torch.cat([support_y, query_y])]).unique(dim=1)
        assert len(indices.unique()) == len(indices)
        assert query_y.bincount().tolist() == [3] * pairs.shape[1] == [3] * len(LABELS[indices].unique())


@pytest.mark.parametrize(("within", "expected_ways"), [(None, {2, 3, 4, 5, 6}), ((LABELS < 2).long(), {2, 3, 4})])
def test_ways_is_capped_at_class_count(within, expected_ways):
    sampler = fu.LabeledTaskSampler(VECTORS, LABELS, ways=(2, 20), within=within)
    assert {ways for ways, _ in count_task_sizes(sampler, 100)} == expected_ways


@pytest.mark.parametrize("options", [{"ways": (1, 3)}, {"ways": (4, 3)}, {"shots": (1, 2, 3)}, {"shots": (1, 2.5)}])
def test_invalid_range_raises_value_error(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        fu.LabeledTaskSampler(VECTORS, LABELS, **options)


def test_checkpoint_resumes_only_with_equal_ranges(tmp_path):
    def fit_learner(steps, ways):
        learner = fu.MetaLearner(fu.ProtoNet(torch.nn.Linear(1, 4)))
        sampler = fu.LabeledTaskSampler(VECTORS / 60, LABELS, ways=ways, shots=(1, 2))
        return learner.fit(sampler, steps=steps, checkpoint=tmp_path / "run.fsu", progress=False)

    initial_losses = list(fit_learner(2, (2, 4)).training_loss)
    assert list(fit_learner(4, (2, 4)).training_loss[:2]) == initial_losses
    with pytest.raises(ValueError, match="ways"):
        fit_learner(6, (2, 5))


@given(st.integers(1, 4), st.integers(1, 9))
def test_queries_are_balanced_views_of_class_support(shots, queries):
    task = fu.TaskSampler(VECTORS, lambda x: x + 100, ways=3, shots=shots, queries=queries, batch_size=1).draw(0)
    for label in range(3):
        support = task.support_x[task.support_y == label].flatten()
        views = task.query_x[task.query_y == label].flatten()
        view_counts = (views[:, None] == support + 100).sum(0)
        assert view_counts.sum() == len(views) == queries
        assert view_counts.max() - view_counts.min() <= 1


def test_views_with_queries_raises_value_error():
    with pytest.raises(ValueError, match="views=2 and queries=4"):
        fu.TaskSampler(VECTORS, torch.clone, views=2, queries=4)
