from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fewshot_unsup as fu
from fewshot_unsup.sampling import BooleanTaskSampler, PolytheticMNISTSampler


@given(st.integers(1, 4), st.integers(0, 4), st.integers(1, 3), st.integers(0, 99))
def test_parity_tasks_have_xor_labels_and_balanced_patterns(active, inactive_count, repeats, index):
    sampler = BooleanTaskSampler(active + inactive_count, active, repeats=repeats, batch_size=3)
    task = sampler.draw(index)
    for strings, labels in (task[:2], task[2:]):
        for x, y, bits in zip(strings, labels, sampler.active_bits(index), strict=True):
            assert set(x.flatten().tolist()) == {-1, 1}
            assert torch.equal((x[:, bits] > 0).sum(1) % 2, y)
            assert list(Counter(map(tuple, x[:, bits].tolist())).values()) == [repeats] * 2**active


def test_random_functions_cover_all_nonconstant_truth_tables():
    task = BooleanTaskSampler(2, 2, None, repeats=1, batch_size=300).draw(0)
    assert len(task.support_y.unique(dim=0)) == 14
    assert torch.equal(task.support_y, task.query_y)


def test_custom_function_determines_labels():
    task = BooleanTaskSampler(3, 3, lambda bits: bits.all(1)).draw(0)
    assert torch.equal(task.query_y.bool(), (task.query_x > 0).all(2))
    with pytest.raises(ValueError, match="both 0 and 1"):
        BooleanTaskSampler(3, 3, lambda bits: bits.sum(1))


@given(st.integers(2, 4), st.integers(1, 3), st.integers(0, 2), st.integers(0, 99))
def test_hierarchical_labels_are_groups(ways, subgroups, unseen, seed):
    images = torch.randperm(4 * 5 * 6, generator=torch.Generator().manual_seed(seed))
    options = {"ways": ways, "subgroups": subgroups, "shots": 2, "queries": 3, "unseen_subgroups": unseen, "seed": seed}
    task = fu.HierarchicalTaskSampler(images[:, None].float(), images // 6, images // 30, **options).draw(0)
    for support, support_y, queries, query_y in zip(*(part.long().flatten(1).tolist() for part in task), strict=True):
        assert len({*support, *queries}) == len(support + queries)
        pairs = {(image // 30, y) for image, y in zip(support + queries, support_y + query_y, strict=True)}
        assert len(pairs) == len({group for group, _ in pairs}) == ways
        support_counts, query_counts = (Counter(image // 6 for image in part) for part in (support, queries))
        assert list(support_counts.values()) == [2] * ways * subgroups
        assert list(query_counts.values()) == [3] * ways * (unseen or subgroups)
        assert (
            support_counts.keys().isdisjoint(query_counts) if unseen else support_counts.keys() == query_counts.keys()
        )


def test_hierarchical_sampler_raises_value_error_for_invalid_groups():
    images, labels = torch.rand(30, 2), torch.arange(30) // 10
    with pytest.raises(ValueError, match="needs 2 classes from each group, but group 'b' has 1"):
        fu.HierarchicalTaskSampler(images, labels, ["a"] * 20 + ["b"] * 10, ways=2, subgroups=2)
    with pytest.raises(ValueError, match="class 1 is in several"):
        fu.HierarchicalTaskSampler(images, labels, ["a"] * 15 + ["b"] * 15, ways=2, subgroups=1)


@pytest.mark.parametrize("variant", ["clean", "colourless", "noisy"])
@pytest.mark.parametrize(("rule", "relevant_count"), [("monothetic", 1), ("polythetic", 2)])
def test_polythetic_mnist_follows_its_rule(variant, rule, relevant_count):
    # Each digit is one pixel whose value is its 1-based index.
    numbers = torch.arange(1.0, 401)
    task = PolytheticMNISTSampler(
        numbers.view(-1, 1, 1, 1), numbers % 10, variant=variant, rule=rule, batch_size=20
    ).draw(0)
    assert task.support_x.shape == (20, 96, 1 if variant == "colourless" else 3, 2, 2)
    assert task.query_y.sum(1).tolist() == [16] * 20
    for support, support_y, queries, query_y in zip(*task, strict=True):
        assert set(support.unique().tolist()) & set(queries.unique().tolist()) <= {0}
        number, color = torch.cat([support, queries]).flatten(2).max(1)
        attributes, y = torch.cat([number % 10, color], 1).long(), torch.cat([support_y, query_y])
        assert (number[0] > 0).sum() in (range(1, relevant_count + 1) if variant == "clean" else [4])

        def determines_label(columns, attributes=attributes, y=y):
            values = attributes[:, columns].tolist()
            pairs = {(*value, label) for value, label in zip(values, y.tolist(), strict=True)}
            return len(pairs) == len(set(map(tuple, values)))

        assert sum(determines_label([column]) for column in range(8)) == (rule == "monothetic")
        assert any(determines_label([first, second]) for first in range(8) for second in range(first))
