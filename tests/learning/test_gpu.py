"""Training on a GPU: CUDA graph replay, and no host synchronization."""

import copy
import gc
import weakref
from unittest.mock import Mock

import pytest
import torch
from helpers import WAYS, WIDTH, every_method, make_aal_sampler, make_random_task, make_small_method, needs_gpu
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup._utils.cuda_graph import capture_cuda_graph
from fewshot_unsup.learning.cuda_graph import CudaGraphRunner, is_replayable
from fewshot_unsup.learning.step import TrainingStep


class CallCounter(nn.Module):
    call_count = 0

    def forward(self, x):
        self.call_count += 1
        return x


def test_hooks_patches_and_unknown_layers_disable_replay():
    hooked, patched = make_small_method("protonet"), make_small_method("protonet")
    hooked.backbone.convs[0].register_forward_hook(lambda *_: None)
    patched.loss = lambda task: 0
    unknown = [fu.ProtoNet(nn.Sequential(layer)) for layer in (CallCounter(), nn.BatchNorm2d(1, momentum=None))]
    assert not any(map(is_replayable, [hooked, patched, *unknown]))
    assert all(is_replayable(make_small_method(name)) for name in ("protonet", "maml", "maml++"))


def test_subclass_must_declare_replayable():
    class Undeclared(fu.ProtoNet):
        pass

    class Declared(fu.ProtoNet):
        replayable = True

    Undeclared.__module__ = "fewshot_unsup.mine"
    assert [is_replayable(method_type(fu.Conv4(1, WIDTH))) for method_type in (Undeclared, Declared)] == [False, True]


def test_previous_graph_is_released_before_next_capture(monkeypatch):
    graphs, live_counts = weakref.WeakSet(), []

    def capture_on_cpu(function, device):
        gc.collect()
        live_counts.append(len(graphs))
        graphs.add(graph := Mock(spec=["replay"]))
        return graph, function()

    monkeypatch.setattr("fewshot_unsup.learning.cuda_graph.capture_cuda_graph", capture_on_cpu)
    method = make_small_method("protonet")
    runner = CudaGraphRunner(method, torch.device("cpu"))
    for task_count in [2] * 4 + [3] * 4:
        runner(method.loss, make_random_task(tasks=task_count))
    assert live_counts == [0, 0]


def assert_training_matches_cpu(method, batches, modify_method=lambda method, step: None):
    runs = []
    for device in ("cpu", "cuda"):
        learner = fu.MetaLearner(copy.deepcopy(method).double(), device=device)

        def generate_batches(learner=learner):
            for step, batch in enumerate(batches):
                modify_method(learner.method, step)
                yield batch

        history = learner.fit(generate_batches(), steps=len(batches), progress=False)
        runs.append((torch.tensor(history.training_loss), learner.method.cpu().state_dict()))
    torch.testing.assert_close(*runs, atol=1e-4, rtol=1e-4)


@needs_gpu
@every_method
def test_replayed_steps_match_cpu_when_batch_shape_changes(name):
    assert_training_matches_cpu(make_small_method(name), [make_random_task(tasks=2 + step // 5) for step in range(10)])


@needs_gpu
def test_replay_follows_annealing_schedules():
    method = fu.MAMLPlusPlus(fu.Conv4(1, WIDTH), WIDTH, WAYS, inner_steps=2, multi_step_until=1, first_order_until=0.45)
    assert_training_matches_cpu(method, [make_random_task() for _ in range(50)])


@needs_gpu
def test_replay_follows_changes_during_run():
    def modify_method(method, step):
        method.temperature = 1.0 if step < 5 else 3.0
        method.backbone.convs[0].requires_grad_(step < 10)
        method.zero_grad()

    assert_training_matches_cpu(make_small_method("protonet"), [make_random_task() for _ in range(15)], modify_method)


@needs_gpu
def test_capture_does_not_collect_unreferenced_graph():
    x = torch.ones(3, device="cuda")
    cycle = [capture_cuda_graph(x.neg, x.device)]
    cycle.append(cycle)

    def drop_graph_and_allocate():
        nonlocal cycle
        cycle = None
        containers = [[] for _ in range(300_000)]  # Enough to trigger a collection of every generation.
        return x * len(containers)

    graph, output = capture_cuda_graph(drop_graph_and_allocate, x.device)
    graph.replay()
    assert output.tolist() == [300_000] * 3
    assert gc.isenabled()


@needs_gpu
@every_method
def test_training_step_never_synchronizes(name):
    learner = fu.MetaLearner(make_small_method(name))
    step = TrainingStep(learner.method, learner.optimizer, learner.device, learner.autocast)
    tasks = make_aal_sampler(torch.rand(30, 1, 16, 16), shots=2).to("cuda")
    step(tasks.draw(0))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step(tasks.draw(1))
        with pytest.raises(RuntimeError, match="synchroniz"):
            float(loss)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
