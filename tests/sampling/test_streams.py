"""Batch i depends only on the seed and i, however the stream is read."""

import multiprocessing
import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import assert_equal, make_aal_sampler
from torch.utils.data import DataLoader

import fewshot_unsup as fu

IMAGES = torch.rand(30, 1, 8, 8, generator=torch.Generator().manual_seed(0))


def make_loader(sampler, workers, start_method="fork", **options):
    # Forked workers start fastest, since they import nothing.
    context = start_method if workers and start_method in multiprocessing.get_all_start_methods() else None
    return DataLoader(sampler, batch_size=None, num_workers=workers, multiprocessing_context=context, **options)


@pytest.mark.parametrize(
    ("workers", "options"),
    [(0, {}), (2, {"start_method": "forkserver"}), (3, {}), (2, {"start_method": "spawn", "persistent_workers": True})],
)
def test_epochs_continue_stream_for_any_worker_count(workers, options):
    sampler = make_aal_sampler(IMAGES, length=5)
    epochs = make_loader(sampler, workers, **options)
    assert len(epochs) == 5
    assert_equal([*epochs, *epochs, *epochs], [sampler.draw(index) for index in range(15)])
    assert sampler.state_dict()["position"] == 15


def test_worker_count_can_change_between_epochs():
    sampler = make_aal_sampler(IMAGES, length=3)
    batches = [batch for workers in (2, 0, 1, 2) for batch in make_loader(sampler, workers)]
    assert_equal(batches, [sampler.draw(index) for index in range(12)])


def test_infinite_stream_matches_with_workers_and_has_no_length():
    assert_equal(list(islice(make_loader(make_aal_sampler(IMAGES), 2), 7)), list(islice(make_aal_sampler(IMAGES), 7)))
    with pytest.raises(TypeError, match="length="):
        len(make_aal_sampler(IMAGES))


def test_stream_is_sharded_across_ranks(monkeypatch):
    expected = list(islice(make_aal_sampler(IMAGES), 6))
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        assert_equal(list(make_loader(make_aal_sampler(IMAGES, length=3), 2)), expected[rank::2])


def test_state_dict_and_pickle_continue_the_stream():
    sampler, restored = make_aal_sampler(IMAGES, seed=3), make_aal_sampler(IMAGES)
    list(islice(sampler, 4))
    restored.load_state_dict(sampler.state_dict())
    for copy in (restored, pickle.loads(pickle.dumps(sampler)), sampler):
        assert_equal(next(iter(copy)), sampler.draw(4))


def test_memory_map_is_pickled_by_path(tmp_path):
    np.save(tmp_path / "pool.npy", np.random.default_rng(0).integers(256, size=(5000, 1, 16, 16), dtype=np.uint8))
    pool = np.load(tmp_path / "pool.npy", mmap_mode="r")
    assert len(pickle.dumps(make_aal_sampler(pool))) < pool.nbytes / 20
    for source in (pool, pool[100:200]):
        assert_equal(pickle.loads(pickle.dumps(make_aal_sampler(source))).draw(0), make_aal_sampler(source).draw(0))


def test_lazy_dataset_reads_only_sampled_items():
    class LazyDataset:
        read_indices = set()  # noqa: RUF012

        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            self.read_indices.add(index)
            return torch.zeros(1, 8, 8), object()

    sampler = make_aal_sampler(LazyDataset())
    assert len(LazyDataset.read_indices) == 16  # To infer the preprocessing config.
    LazyDataset.read_indices.clear()
    next(iter(sampler))
    assert LazyDataset.read_indices == set(sampler.sources(0).support_x.flatten().tolist())


def test_feature_vectors_accept_custom_callable():
    task = fu.TaskSampler(np.eye(9), lambda x: x + 0.01 * torch.randn_like(x)).draw(0)
    assert 0 < (task.query_x - task.support_x).abs().max() < 0.1


def test_sampler_works_without_torch_distributed(monkeypatch):
    labels = torch.arange(30) % 5
    expected = list(fu.LabeledTaskSampler(IMAGES, labels, length=2))
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    for name in ("is_initialized", "get_rank", "get_world_size"):
        monkeypatch.delattr(torch.distributed, name)
    sampler = fu.LabeledTaskSampler(IMAGES, labels, length=2)
    assert_equal(list(pickle.loads(pickle.dumps(sampler.to("cpu")))), expected)
