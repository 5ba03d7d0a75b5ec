import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import fewshot_unsup as fu
from fewshot_unsup.nn.backbones import model_zoos

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has a core of its own.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"  # So have the processes that it starts.


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the libraries that the tests import.


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.datasets.locations.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def characters():
    return fu.datasets.synthetic_characters(classes=(60, 10, 20), drawings=12, size=16)


@pytest.fixture(scope="session")
def real_omniglot():
    root = os.environ.get("FEWSHOT_UNSUP_DATA")
    if not root or not Path(root, "omniglot-py").is_dir():
        pytest.skip("needs Omniglot: set FEWSHOT_UNSUP_DATA to a directory that holds omniglot-py/")
    return fu.datasets.omniglot()


@pytest.fixture(scope="session")
def examples(characters):
    """Five classes with 4, 3, 3, 2 and 1 examples, as images and names."""
    rows = [12 * label + shot for label, shots in enumerate([4, 3, 3, 2, 1]) for shot in range(shots)]
    return characters.test.images[rows], [["oak", "elm", "ash", "fir", "yew"][row // 12] for row in rows]


@pytest.fixture
def tiny_encoders(monkeypatch):
    """Every pretrained network is a tiny one with random weights, so that nothing is downloaded."""
    create = model_zoos.create_model
    monkeypatch.setattr(model_zoos, "create_model", lambda name, size, weights: create("test_vit", size, False))
