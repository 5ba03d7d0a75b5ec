"""Results do not depend on the caller's context or thread, and calls leave global state unchanged."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_equal, copy_state, make_aal_sampler, make_small_method
from torch import nn

import fewshot_unsup as fu

IMAGES = torch.rand(12, 1, 16, 16, generator=torch.Generator().manual_seed(0))
CONTEXTS = {"autocast": lambda: torch.autocast("cpu"), "no_grad": torch.no_grad, "inference": torch.inference_mode}


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_results_do_not_depend_on_autocast_or_grad_mode(context, precision):
    def make_learner():
        torch.manual_seed(0)
        backbone = nn.Sequential(fu.Conv4(1, 4), nn.Linear(4, 4))
        return fu.MetaLearner(fu.ProtoNet(backbone), lr=0.05, precision=precision, device="cpu")

    def compute_results(learner, tasks):
        losses = learner.fit(tasks, steps=4, progress=False).training_loss
        return losses, learner.embed(IMAGES), learner.adapt(IMAGES, [0, 1] * 6).predict(IMAGES).probabilities

    learner, tasks = make_learner(), make_aal_sampler(IMAGES)
    with CONTEXTS[context]():
        actual = compute_results(learner, tasks)
    assert_equal(actual, compute_results(make_learner(), make_aal_sampler(IMAGES)))


def test_concurrent_inference_is_consistent_and_restores_state(tmp_path):
    learner = fu.MetaLearner(make_small_method("protonet"))
    maml = fu.MetaLearner(fu.MAML(nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)), 392, 2))
    classifier = maml.adapt(IMAGES, [0, 1] * 6)
    before, flag = copy_state(learner.method), torch.backends.cudnn.conv.fp32_precision

    def run_inference(_):
        return learner.embed(IMAGES), classifier.predict(IMAGES).probabilities

    with ThreadPoolExecutor(4) as executor:
        assert_equal(list(executor.map(run_inference, range(100))), 100 * [run_inference(None)])
    assert_equal(learner.method.state_dict(), before)
    assert all(module.training for module in learner.method.modules())
    assert torch.backends.cudnn.conv.fp32_precision == flag
    classifier.export(tmp_path / "a.pt2")


@pytest.mark.parametrize(
    "images", [torch.rand(9, 3, 64, 64), torch.rand(9, 1, 8, 8), 255 * IMAGES], ids=["color", "too small", "scale"]
)
def test_failed_fit_leaves_learner_and_sampler_unchanged(images):
    learner, tasks = fu.MetaLearner(make_small_method("protonet")), make_aal_sampler(images)
    history = learner.fit(make_aal_sampler(IMAGES), steps=2, progress=False)
    expected = learner.adapt(IMAGES, [0, 1] * 6).predict(IMAGES).probabilities
    with pytest.raises(ValueError, match=r"have colour|at least 16x16|trained on values"):
        learner.fit(tasks, steps=2, progress=False)
    assert (learner.history, tasks.position) == (history, 0)
    assert_equal(learner.adapt(IMAGES, [0, 1] * 6).predict(IMAGES).probabilities, expected)


def test_import_changes_no_global_state_and_loads_no_model_zoo():
    program = """
import random, signal, socket, sys, warnings, numpy, torch, kornia
def get_state():
    generators = torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()
    return generators, torch.get_num_threads(), signal.getsignal(signal.SIGINT), socket.getdefaulttimeout()
before = get_state()
import fewshot_unsup
assert get_state() == before
assert not {"timm", "transformers", "matplotlib"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
