import torch
from helpers import assert_equal, copy_state
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.nn.stateless import activation_memory
from fewshot_unsup.nn.stateless.activation_memory import count_activations_per_input


def test_activation_count_includes_only_allocations_and_has_no_side_effects():
    network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten())
    initial_state = copy_state(network)
    assert count_activations_per_input(network, torch.rand(2, 1, 6, 6)) == 36 + 2 * 4 * 16 + 4 * 4
    assert_equal(copy_state(network), initial_state)
    assert network[1].training


def test_tasks_per_pass_depends_on_backbone_width_and_grad_mode(monkeypatch):
    task = fu.LabeledTaskSampler(torch.rand(30, 1, 28, 28), torch.arange(30) % 5).draw(0)
    narrow, wide = (fu.MAML(nn.Conv2d(1, width, 3), width * 26**2, 5) for width in (20, 200))
    assert 8 < narrow.tasks_per_pass(task) / wide.tasks_per_pass(task) < 11
    training_task_count = wide.tasks_per_pass(task)
    monkeypatch.setattr(activation_memory, "_MAX_CPU_INFERENCE_ACTIVATIONS", activation_memory._MAX_CPU_ACTIVATIONS)
    with torch.no_grad():
        assert wide.tasks_per_pass(task) > 3 * training_task_count


def test_tasks_per_pass_excludes_low_rank_weights(monkeypatch):
    task = fu.LabeledTaskSampler(torch.rand(30, 256, 3, 3), torch.arange(30) % 5).draw(0)
    method = fu.MAML(nn.Conv2d(256, 256, 3), 256, 5)
    low_rank_task_count = method.tasks_per_pass(task)
    monkeypatch.setenv("FEWSHOT_UNSUP_FUSED", "0")
    assert low_rank_task_count > 10 * method.tasks_per_pass(task)
