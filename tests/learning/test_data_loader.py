"""`fit` and `evaluate` on a `DataLoader` with forkserver workers, which get a pickled copy of the sampler."""

import multiprocessing
import sys

import pytest
import torch
from helpers import assert_equal, make_labeled_sampler, make_small_method
from torch.utils.data import DataLoader

import fewshot_unsup as fu

pytestmark = pytest.mark.skipif("forkserver" not in multiprocessing.get_all_start_methods(), reason="no forkserver")


def make_loader(dataset, **options):
    return DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="forkserver", **options)


def make_learner():
    torch.manual_seed(0)
    return fu.MetaLearner(make_small_method("protonet"), device="cpu")


def test_run_resumed_with_workers_equals_run_without_workers(characters, tmp_path):
    def make_sampler():
        return fu.TaskSampler(characters.train.images, lambda x: x + 0.1 * torch.rand_like(x), ways=3, length=3)

    def exit_at_step_5(metrics):
        if metrics["step"] == 5:
            raise SystemExit

    options = {"steps": 8, "validations": 2, "progress": False}
    expected = make_learner().fit(make_sampler(), **options).training_loss
    options["checkpoint"] = tmp_path / "run.fsu"
    with pytest.raises(SystemExit):
        make_learner().fit(make_sampler(), log=exit_at_step_5, **options)
    history = make_learner().fit(make_loader(make_sampler(), persistent_workers=True), **options)
    assert history.training_loss == expected


@pytest.mark.skipif(sys.version_info < (3, 12, 4), reason="generator.close() does not free the frame's locals")
def test_fit_stops_workers_while_its_traceback_is_alive(characters):
    def raise_error(metrics):
        raise RuntimeError("log failed")

    workers_before = set(multiprocessing.active_children())
    with pytest.raises(RuntimeError, match="log failed") as error:
        make_learner().fit(make_loader(make_labeled_sampler(characters.train)), steps=2, log=raise_error)
    assert error.tb is not None
    assert set(multiprocessing.active_children()) <= workers_before


def test_evaluate_reads_wrapped_sampler_from_start_without_starting_workers(characters, monkeypatch):
    learner, sampler = make_learner(), make_labeled_sampler(characters.test)
    expected = learner.evaluate(sampler, 20).per_task
    next(iter(sampler))
    monkeypatch.setattr("multiprocessing.process.BaseProcess.start", lambda process: pytest.fail("worker started"))
    assert_equal(learner.evaluate(make_loader(sampler), 20).per_task, expected)
    assert sampler.position == 1
