"""Checks that hold for every method."""

import pytest
import torch
import torchvision
from helpers import (
    METHODS,
    WAYS,
    assert_equal,
    compute_gradients,
    copy_state,
    every_method,
    make_random_task,
    make_small_method,
)
from torch import nn

import fewshot_unsup as fu


class WithDropoutAndView(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(nn.Conv2d(3, 4, 3, stride=8), nn.BatchNorm2d(4), nn.Dropout(0.3))
        self.norm = nn.BatchNorm1d(16)

    def forward(self, x):
        return self.norm(self.norm(self.conv(x).view(x.size(0), -1)).tanh())


def make_resnet():
    backbone = torchvision.models.resnet18()
    backbone.fc = nn.Identity()
    return backbone, 512, 32


def make_vit():
    backbone = torchvision.models.VisionTransformer(16, 8, num_layers=1, num_heads=2, hidden_dim=8, mlp_dim=8)
    backbone.heads = nn.Identity()
    return backbone, 8, 16


BACKBONES = {
    "conv4": lambda: (fu.Conv4(3, 8), 8, 16),
    "conv4-then-linear": lambda: (nn.Sequential(fu.Conv4(3, 8), nn.Linear(8, 6, bias=False)), 6, 16),
    "dropout": lambda: (WithDropoutAndView(), 16, 16),
    "vit": make_vit,
}


@every_method
@pytest.mark.parametrize("backbone", BACKBONES)
def test_logits_are_independent_of_other_queries(name, backbone):
    network, features, size = BACKBONES[backbone]()
    method, task = METHODS[name](network, features).eval(), make_random_task(shape=(3, size, size))
    expected = method(*task[:3])[:, :1]
    noisy_queries = torch.cat([task.query_x[:, :1], 50 * torch.randn_like(task.query_x)], 1)
    torch.testing.assert_close(method(*task[:2], task.query_x[:, :1]), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(method(*task[:2], noisy_queries)[:, :1], expected, atol=1e-4, rtol=1e-4)


@every_method
@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_parameter_gets_finite_gradient(name, backbone):
    network, features, size = BACKBONES[backbone]()
    method = METHODS[name](network, features)
    with torch.autocast("cpu"):
        loss = method.loss(make_random_task(shape=(3, size, size)))
    assert all(gradient.isfinite().all() for gradient in compute_gradients(loss, method).values())


def test_maml_trains_torchvision_resnet():
    network, features, size = make_resnet()
    method = fu.MAML(network, features, WAYS, inner_steps=1, inner_lr=1e-3)
    task = make_random_task(tasks=1, shape=(3, size, size))
    history = fu.MetaLearner(method, lr=1e-4, precision="float32").fit([task], steps=3, progress=False)
    assert history.training_loss[-1] < history.training_loss[0]


@every_method
def test_logits_are_independent_of_example_order(name):
    method, task = make_small_method(name).double().eval(), make_random_task(dtype=torch.float64)
    logits, order = method(*task[:3]), torch.randperm(6)
    torch.testing.assert_close(method(*task[:2], task.query_x[:, order]), logits[:, order])
    torch.testing.assert_close(method(task.support_x[:, order], task.support_y[:, order], task.query_x), logits)


@every_method
def test_accuracy_on_noise_is_chance(name):
    result = fu.MetaLearner(make_small_method(name)).evaluate([make_random_task(tasks=150, queries=4)])
    assert result.accuracy == pytest.approx(1 / WAYS, abs=0.04)


@every_method
def test_tasks_in_a_batch_are_independent_and_the_task_axis_is_optional(name):
    method, task = make_small_method(name).double().eval(), make_random_task(tasks=3, dtype=torch.float64)
    single_task_logits = [method(*(tensor[index] for tensor in task[:3])) for index in range(3)]
    torch.testing.assert_close(method(*task[:3]), torch.stack(single_task_logits))


@every_method
def test_loss_is_the_cross_entropy_of_the_logits_in_eval_mode(name):
    method, task = make_small_method(name).eval(), make_random_task()
    expected = nn.functional.cross_entropy(method(*task[:3]).flatten(0, 1), task.query_y.flatten())
    torch.testing.assert_close(method.loss(task), expected)


@every_method
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_logits_are_independent_of_grad_mode(name, context):
    method, task = make_small_method(name).eval(), make_random_task()
    expected, initial_state = method(*task[:3]), copy_state(method)
    with context():
        support_x, support_y, query_x, _ = (tensor.clone() for tensor in task)
        torch.testing.assert_close(method(support_x, support_y, query_x), expected)
        torch.testing.assert_close(
            method.predict(method.adapt(support_x, support_y), query_x), expected, atol=1e-4, rtol=1e-4
        )
    assert_equal(copy_state(method), initial_state)


@every_method
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_blank_images_give_finite_gradients(name, value):
    method, task = make_small_method(name), make_random_task()
    task.support_x.fill_(value), task.query_x.fill_(value)
    assert all(gradient.isfinite().all() for gradient in compute_gradients(method.loss(task), method).values())


@every_method
def test_constant_features_give_finite_gradients(name):
    backbone = nn.Linear(4, 4)
    nn.init.zeros_(backbone.weight), nn.init.zeros_(backbone.bias)
    method = METHODS[name](backbone, 4)
    assert all(
        g.isfinite().all() for g in compute_gradients(method.loss(make_random_task(shape=(4,))), method).values()
    )


@every_method
def test_uint8_and_float64_inputs_match_float32(name):
    method, task = make_small_method(name).eval(), make_random_task()
    support, queries = (x.mul(255).byte() for x in task[::2])
    expected = method(support / 255, task.support_y, queries / 255)
    torch.testing.assert_close(method(support, task.support_y, queries), expected)
    torch.testing.assert_close(method(support.double() / 255, task.support_y, queries.double() / 255), expected)


@every_method
def test_mismatched_inputs_raise_value_error(name):
    method, task = make_small_method(name), make_random_task()
    with pytest.raises(ValueError, match="one label for each example"):
        method(task.support_x, task.support_y[:, 1:], task.query_x)
    with pytest.raises(ValueError, match="query_x must match"):
        method(*task[:2], task.query_x[0])
    with pytest.raises(ValueError, match="integers from 0"):
        method(task.support_x, task.support_y - 1, task.query_x)
