"""Each image encodes its task, class and role. Each test splits by the consumer's own rule."""

import copy
import pickle

import pytest
import torch
from helpers import make_aal_sampler
from torch.utils.data import DataLoader

import fewshot_unsup as fu

TASK_COUNT, WAYS, SUPPORT, QUERY = 2, 3, 0, 1


def make_tagged_tasks(shots, queries):
    def make_examples(class_size, role):
        y = torch.stack([torch.randperm(WAYS * class_size) % WAYS for _ in range(TASK_COUNT)])
        tags = torch.stack([torch.arange(TASK_COUNT)[:, None].expand_as(y), y, torch.full_like(y, role)], 2)
        return tags.float()[..., None, None].repeat(1, 1, 1, 2, 2), y

    return [fu.Task(*make_examples(shots, SUPPORT), *make_examples(queries, QUERY))]


def assert_examples(x, y, task, role, class_size):
    assert (x.dtype, y.dtype, x.shape[1:]) == (torch.float32, torch.int64, (3, 2, 2))
    assert x[:, :, 0, 0].tolist() == [[task, label, role] for label in y.tolist()]
    assert sorted(y.tolist()) == sorted([*range(WAYS)] * class_size)


def test_learn2learn_blocks_layout_puts_support_first():
    episodes = list(fu.interop.learn2learn(make_tagged_tasks(2, 3), "blocks"))
    assert len(episodes) == TASK_COUNT
    for task, (x, y) in enumerate(episodes):
        is_support = torch.arange(WAYS * 5) % 5 < 2
        assert x.is_contiguous()
        assert y.tolist() == sorted(y.tolist())
        (
            assert_examples(x[is_support], y[is_support], task, SUPPORT, 2),
            assert_examples(x[~is_support], y[~is_support], task, QUERY, 3),
        )


def test_learn2learn_interleaved_layout_puts_support_at_even_indices():
    episodes = fu.interop.learn2learn(make_tagged_tasks(3, 3), "interleaved")
    for task in (0, 1, 0):
        x, y = episodes.sample()
        assert_examples(x[::2], y[::2], task, SUPPORT, 3), assert_examples(x[1::2], y[1::2], task, QUERY, 3)
    with pytest.raises(ValueError, match="as many queries"):
        fu.interop.learn2learn(make_tagged_tasks(1, 2), "interleaved").sample()


def split_after_sorting(x, y, shots):
    """What learn2learn's ProtoNet and MetaOptNet do: sort by label, then take each class's first examples."""
    order = torch.sort(y.to("cpu", copy=True)).indices
    x = x.squeeze(0)[order].squeeze(0)
    y = y.squeeze(0)[order].squeeze(0)
    is_support = torch.arange(len(y)) % (len(y) // WAYS) < shots
    return (x[is_support], y[is_support]), (x[~is_support], y[~is_support])


@pytest.mark.parametrize(("shots", "queries"), [(1, 1), (1, 5), (5, 15), (20, 80)])
@pytest.mark.parametrize("uses_loader", [False, True])
def test_no_query_becomes_support_when_learn2learn_sorts(shots, queries, uses_loader):
    taskset = fu.interop.learn2learn(make_tagged_tasks(shots, queries), "blocks")
    episodes = list(DataLoader(taskset, shuffle=True) if uses_loader else taskset)
    assert len(episodes) == TASK_COUNT
    for task, (x, y) in enumerate(episodes):
        support, query = split_after_sorting(x, y, shots)
        assert_examples(*support, task, SUPPORT, shots)
        assert_examples(*query, task, QUERY, queries)


def test_learn2learn_labels_survive_copying_and_give_base_tensors():
    x, y = fu.interop.learn2learn(make_tagged_tasks(5, 15), "blocks").sample()
    for labels in (y, copy.deepcopy(y), pickle.loads(pickle.dumps(y))):
        assert labels.sort(0).indices.tolist() == labels.argsort().tolist() == list(range(60))
    assert type(torch.nn.functional.cross_entropy(torch.rand(60, WAYS), y)) is torch.Tensor
    assert type(x[y]) is torch.Tensor


@pytest.mark.parametrize("workers", [0, 2])
def test_data_loader_over_taskset_yields_distinct_tasks(workers):
    taskset = fu.interop.learn2learn(make_aal_sampler(torch.rand(9, 1, 8, 8), views=15, length=3), "blocks")
    first, _ = taskset[0]
    loader = DataLoader(taskset, shuffle=True, num_workers=workers)
    episodes = [*loader, *loader]
    assert len(torch.cat([first[None], *(x for x, _ in episodes)]).unique(dim=0)) == 25
    assert all(torch.sort(y).indices.tolist() == [list(range(48))] for _, y in episodes)


def test_task_list_is_sharded_across_workers():
    taskset = fu.interop.learn2learn(make_tagged_tasks(1, 1), "blocks")
    taskset.sample(), taskset[0]
    loader = DataLoader(pickle.loads(pickle.dumps(taskset)), num_workers=2)
    assert [int(x[0, 0, 0, 0, 0]) for x, _ in loader] == [0, 1]


def test_infinite_taskset_yields_new_task_per_epoch():
    loader = DataLoader(fu.interop.learn2learn(make_aal_sampler(torch.rand(9, 1, 8, 8)), "blocks"), shuffle=True)
    assert len(torch.cat([next(iter(loader))[0] for _ in range(10)]).unique(dim=0)) == 10


def test_torchmeta_yields_train_and_test_batches():
    [batch] = fu.interop.torchmeta(make_tagged_tasks(2, 3))
    for task in range(TASK_COUNT):
        assert_examples(*(part[task] for part in batch["train"]), task, SUPPORT, 2)
        assert_examples(*(part[task] for part in batch["test"]), task, QUERY, 3)


def test_easyfsl_yields_single_tasks_with_class_ids():
    loader = fu.interop.easyfsl(make_tagged_tasks(2, 3))
    assert len(loader) == len(list(loader)) == TASK_COUNT
    for task, (support_x, support_y, query_x, query_y, class_ids) in enumerate(loader):
        assert_examples(support_x, support_y, task, SUPPORT, 2), assert_examples(query_x, query_y, task, QUERY, 3)
        assert class_ids == [0, 1, 2]


def test_maml_plus_plus_groups_examples_by_class():
    [(support_x, query_x, support_y, query_y)] = fu.interop.maml_plus_plus(make_tagged_tasks(2, 3))
    assert support_y.tolist() == [[[0, 0], [1, 1], [2, 2]]] * TASK_COUNT
    assert query_x.shape == (TASK_COUNT, WAYS, 3, 3, 2, 2)
    for task in range(TASK_COUNT):
        assert_examples(support_x[task].view(-1, 3, 2, 2), support_y[task].view(-1), task, SUPPORT, 2)
        assert_examples(query_x[task].view(-1, 3, 2, 2), query_y[task].view(-1), task, QUERY, 3)


def test_closer_look_layout_has_one_row_per_class_with_support_first():
    episodes = fu.interop.convert_to_closer_look(make_tagged_tasks(2, 3))
    assert len(episodes) == len(list(episodes)) == TASK_COUNT
    for task, (x, y) in enumerate(episodes):
        assert y.tolist() == [[label] * 5 for label in range(WAYS)]
        assert_examples(x[:, :2].flatten(0, 1), y[:, :2].flatten(), task, SUPPORT, 2)
        assert_examples(x[:, 2:].flatten(0, 1), y[:, 2:].flatten(), task, QUERY, 3)


def test_feat_layout_cycles_through_classes_with_support_first():
    episodes = fu.interop.convert_to_feat(make_tagged_tasks(2, 3))
    assert len(episodes) == len(list(episodes)) == TASK_COUNT
    for task, (x, y) in enumerate(episodes):
        assert y.tolist() == [*range(WAYS)] * 5
        assert_examples(x[: 2 * WAYS], y[: 2 * WAYS], task, SUPPORT, 2)
        assert_examples(x[2 * WAYS :], y[2 * WAYS :], task, QUERY, 3)


def test_adapter_length_matches_data_loader():
    loader = DataLoader(make_aal_sampler(torch.rand(9, 1, 8, 8), length=3), batch_size=None)
    for episodes, length in [(fu.interop.easyfsl(loader), 12), (fu.interop.torchmeta(loader), 3)]:
        assert len(episodes) == len(list(episodes)) == length


def test_adapter_raises_value_error_for_unequal_class_sizes():
    [task] = make_tagged_tasks(2, 2)
    with pytest.raises(ValueError, match="equal size"):
        list(fu.interop.maml_plus_plus([task._replace(support_y=torch.tensor([[0, 0, 0, 1, 2, 2]] * 2))]))
