"""Code without an import path reaches `DataLoader` workers that are started by forkserver."""

import multiprocessing
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from helpers import assert_equal

import fewshot_unsup as fu

# With `python -c`, as in a notebook, a worker cannot import anything from `__main__`.
NOTEBOOK_SOURCE = """
import numpy as np
import torch
from torch.utils.data import DataLoader

import fewshot_unsup as fu

OFFSET = 100

def add_offset(images):
    return images + OFFSET

class Negate(fu.augment.Op):
    def transform(self, images):
        return -images

class ConstantImages:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.full((1, 4, 4), index / 8)

class FixedSampler(fu.sampling.PoolSampler):
    def choose(self, rng):
        return np.array([[[2], [4]]]), np.array([[[2], [4]]])

sampler = FixedSampler(ConstantImages(), fu.Augmentation(add_offset, Negate(), lambda x: 2 * x), length=2)
loader = DataLoader(sampler, batch_size=None, num_workers=1, multiprocessing_context="forkserver")
print([batch.query_x[0, :, 0, 0, 0].tolist() for batch in loader], sampler.position)
"""


@pytest.mark.skipif("forkserver" not in multiprocessing.get_all_start_methods(), reason="needs forkserver")
def test_notebook_defined_sampler_dataset_and_ops_run_in_worker():
    result = subprocess.run([sys.executable, "-c", NOTEBOOK_SOURCE], capture_output=True, text=True, timeout=300)
    assert result.stdout.strip() == "[[-200.5, -201.0], [-200.5, -201.0]] 2", result.stderr


@pytest.mark.parametrize("op_class", [fu.Augmentation, fu.augment.PerImage])
def test_op_with_closure_is_serializable_without_sampler(op_class):
    scale = torch.tensor(3.0)
    restored = pickle.loads(ForkingPickler.dumps(op_class(lambda x: x * scale)))
    assert_equal(restored(torch.ones(2, 1, 4, 4)), torch.full((2, 1, 4, 4), 3.0))


def test_serialized_sampler_shares_pool_and_position():
    vectors = torch.rand(10_000, 16)
    sampler = fu.TaskSampler(vectors, lambda x: x + 1, length=3)
    payload = ForkingPickler.dumps(sampler)
    assert len(payload) < vectors.nbytes / 20
    assert_equal(list(pickle.loads(payload)), [sampler.draw(index) for index in range(3)])
    assert sampler.position == 3
