"""Augmentations as CUDA graphs. The meta device reveals host synchronization without a GPU."""

import copy
import pickle

import kornia.augmentation as K
import pytest
import torch
from helpers import assert_equal, make_aal_sampler, needs_gpu

import fewshot_unsup as fu
from fewshot_unsup.sampling.cuda_graph import HostSyncDetector

REPLAYABLE = {
    "aal": fu.Augmentation.aal("CHVRWG+DROP+CUT", "omniglot"),
    "handwriting": fu.Augmentation(fu.nn.Resize(20), fu.Augmentation.handwriting(20), fu.augment.ResizedCrop()),
}


@pytest.mark.parametrize("name", REPLAYABLE)
def test_builtin_ops_do_not_synchronize_after_warmup(name):
    images = torch.rand(4, 3, 28, 28, device="meta")
    REPLAYABLE[name].transform(images)
    with HostSyncDetector() as detector:
        REPLAYABLE[name].transform(images)
    assert REPLAYABLE[name].replayable
    assert not detector.needs_host


@pytest.mark.parametrize("function", [lambda x: x + torch.ones(2).to(x.device), lambda x: x * torch.rand(())])
def test_detector_reports_host_tensors(function):
    with HostSyncDetector() as detector:
        function(torch.ones(2, device="meta"))
    assert detector.needs_host


@pytest.mark.parametrize("op", [torch.sin, K.RandomRotation(10), fu.augment.ColourJitter()])
def test_augmentation_with_unmarked_op_is_not_replayable(op):
    assert not fu.Augmentation(fu.augment.Crop(2), op).replayable


@needs_gpu
@pytest.mark.parametrize("name", REPLAYABLE)
def test_graph_replay_matches_eager_batch(name):
    def make_sampler():
        return fu.TaskSampler(images, REPLAYABLE[name], augment_support=True).to("cuda")

    images = torch.rand(30, 3, 28, 28)
    tasks = make_sampler()
    replayed = [tasks.draw(index) for index in range(6)]
    assert tasks._graph_cache.graphs
    assert_equal(replayed, [make_sampler().draw(index) for index in range(6)])


@needs_gpu
def test_sampler_with_captured_graph_is_copyable():
    tasks = make_aal_sampler(torch.rand(30, 1, 16, 16)).to("cuda")
    batches = [tasks.draw(index) for index in range(4)]
    assert_equal(pickle.loads(pickle.dumps(tasks)).draw(3), batches[3])
    assert_equal(copy.deepcopy(tasks).draw(3), batches[3])
