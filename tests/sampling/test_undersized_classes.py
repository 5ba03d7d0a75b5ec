"""Classes that are too small for a task are omitted, and reported."""

import numpy as np
import pytest
import torch
from helpers import assert_equal
from hypothesis import assume, given
from hypothesis import strategies as st

import fewshot_unsup as fu


def make_vectors(count):
    return torch.arange(float(count))[:, None]


def get_sampled_indices(sampler):
    sources = sampler.sources(0)
    return torch.cat([sources.support_x, sources.query_x], dim=1).numpy()


@pytest.mark.filterwarnings("ignore:Tasks omit")
@given(st.lists(st.integers(1, 7), min_size=2, max_size=9), st.integers(0, 99))
def test_tasks_equal_those_without_undersized_classes(class_sizes, seed):
    assume(sum(size >= 4 for size in class_sizes) >= 2)
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    is_eligible = np.array(class_sizes)[labels] >= 4
    vectors = make_vectors(len(labels))
    options = {"ways": 2, "shots": 2, "queries": 2, "seed": seed}
    sampler = fu.LabeledTaskSampler(vectors, labels, **options)
    reference = fu.LabeledTaskSampler(vectors[is_eligible], labels[is_eligible], **options)
    assert_equal(sampler.draw(0), reference.draw(0))
    assert sampler.omitted_classes == tuple(label for label, size in enumerate(class_sizes) if size < 4)
    assert reference.omitted_classes == ()


@pytest.mark.parametrize("sampler_kind", ["within", "hierarchical"])
def test_group_with_too_few_eligible_classes_is_omitted(sampler_kind):
    # Group "b" has two classes, but only one is large enough. Group "c" keeps two of three.
    class_sizes = {"a1": 4, "a2": 4, "b1": 4, "b2": 1, "c1": 2, "c2": 4, "c3": 5}
    labels = np.repeat(list(class_sizes), list(class_sizes.values()))
    groups = [label[0] for label in labels]
    vectors = make_vectors(len(labels))
    options = {"ways": 2, "shots": 1, "queries": 2, "batch_size": 50}
    with pytest.warns(UserWarning, match="Tasks omit 3 of 7 classes, such as 'b1'"):
        if sampler_kind == "within":
            sampler = fu.LabeledTaskSampler(vectors, labels, within=groups, **options)
        else:
            sampler = fu.HierarchicalTaskSampler(vectors, labels, groups, subgroups=2, **options)
    assert sampler.omitted_classes == ("b1", "b2", "c1")
    assert set(labels[get_sampled_indices(sampler)].ravel()) == {"a1", "a2", "c2", "c3"}


def test_polythetic_sampler_omits_digit_with_one_image():
    labels = torch.tensor([0, 0, 1, 2, 2, 3, 3])
    with pytest.warns(UserWarning, match="Tasks omit 1 of 4 classes"):
        sampler = fu.sampling.PolytheticMNISTSampler(labels.view(-1, 1, 1, 1) / 4, labels, variant="colourless")
    assert (4 * sampler.draw(0).support_x).unique().tolist() == [0, 2, 3]


def test_too_few_eligible_classes_raise_value_error():
    with pytest.raises(ValueError, match=r"2 of 3 class labels are eligible, of 3 needed.*class 'elm' has 2"):
        fu.LabeledTaskSampler(make_vectors(14), ["ash", "oak"] * 6 + ["elm"] * 2, ways=3)
