"""The package works without optional parts of the platform, and restores the global flags that it sets."""

import contextlib

import pytest
import torch
from helpers import make_labeled_sampler, make_small_method
from torch.backends import cudnn

import fewshot_unsup as fu
from fewshot_unsup._utils.device import use_full_precision


@contextlib.contextmanager
def set_precision(flags, precision):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flags, "fp32_precision", precision)
        yield


def get_convolution_precisions():
    """Return the precision of cuDNN's convolutions under each value of the global flag."""
    precisions = []
    for precision in ("none", "ieee", "tf32"):
        with set_precision(torch.backends, precision):
            precisions.append(cudnn.conv.fp32_precision)
    return precisions


def run_workflow(characters, checkpoint):
    """Return the number of training steps and of predictions."""
    learner = fu.MetaLearner(make_small_method("protonet"))
    for step_count in (1, 2):  # The second call resumes, and reports that.
        history = learner.fit(make_labeled_sampler(characters.train), steps=step_count, checkpoint=checkpoint)
    pool = fu.Pool.learn(characters.test.images[:24], encoder=fu.Conv4(1, 4))
    return history.steps, len(pool.adapt({0: "a", 12: "b"}).predict(characters.test.images[:5]).labels)


@pytest.mark.parametrize("flags", [torch.backends, cudnn], ids=["global", "cudnn"])
@pytest.mark.parametrize("precision", ["none", "tf32"])
def test_full_precision_context_restores_flag_inheritance(flags, precision):
    with set_precision(flags, precision):
        expected = get_convolution_precisions()
        with use_full_precision(torch.device("cuda")):
            assert cudnn.conv.fp32_precision == "ieee"
        assert get_convolution_precisions() == expected


def test_workflow_runs_without_torch_distributed(characters, tmp_path, monkeypatch):
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()  # Torch's lazy imports must precede the mock.
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    for name in ("is_initialized", "get_rank", "get_world_size", "init_process_group", "all_gather_object"):
        monkeypatch.delattr(torch.distributed, name)
    assert run_workflow(characters, tmp_path / "run.fsu") == (2, 5)


def test_workflow_runs_without_standard_streams(characters, tmp_path):
    with contextlib.redirect_stderr(None), contextlib.redirect_stdout(None):
        assert run_workflow(characters, tmp_path / "run.fsu") == (2, 5)
