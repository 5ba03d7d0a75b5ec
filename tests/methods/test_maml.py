import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import WAYS, compute_gradients, make_random_task
from torch import nn

import fewshot_unsup as fu


def compute_reference_logits(images, weights, norms, statistics=None):
    """Run Conv4 and a head with functional operators. Return the logits and each layer's (mean, variance)."""
    used_statistics = []
    for layer, (scale, shift) in enumerate(norms):
        images = F.conv2d(images, weights[layer], padding=1)
        mean, variance = statistics[layer] if statistics else (images.mean((0, 2, 3)), images.var((0, 2, 3), False))
        used_statistics.append((mean, variance))
        images = (images.movedim(1, 3) - mean) / (variance + 1e-5).sqrt() * scale + shift
        images = F.max_pool2d(images.relu().movedim(3, 1), 2)
    return F.linear(images.flatten(1), *weights[4:]), used_statistics


def compute_reference_loss(method, conv4, task, step_weights, second_order):
    """Compute the outer loss one task at a time, with `torch.autograd.grad`."""
    is_plus_plus, total = isinstance(method, fu.MAMLPlusPlus), 0

    def get_norm_weights(step):
        parameters = [weight for norm in conv4.norms for weight in (norm.weight, norm.bias)]
        if is_plus_plus and step:
            parameters = [
                weight + offsets[step - 1] for weight, offsets in zip(parameters, method.norm_offsets, strict=True)
            ]
        return list(zip(parameters[::2], parameters[1::2], strict=True))

    for support_x, support_y, query_x, query_y in zip(*task, strict=True):
        weights = [*(conv.weight for conv in conv4.convs), method.head.weight, method.head.bias]
        for step, step_weight in enumerate(step_weights):
            loss = F.cross_entropy(compute_reference_logits(support_x, weights, get_norm_weights(step))[0], support_y)
            gradients = torch.autograd.grad(loss, weights, create_graph=second_order)
            learning_rates = method.rates[:, step] if is_plus_plus else [method.inner_lr] * 6
            weights = [
                weight - learning_rate * gradient
                for weight, learning_rate, gradient in zip(weights, learning_rates, gradients, strict=True)
            ]
            statistics = compute_reference_logits(support_x, weights, get_norm_weights(step + 1))[1]
            logits, _ = compute_reference_logits(
                query_x, weights, get_norm_weights(step + 1), None if method.transductive else statistics
            )
            total = total + step_weight * F.cross_entropy(logits, query_y) / len(task.query_y)
    return total


def randomize_weights(method):
    for name, weight in method.double().named_parameters():
        nn.init.uniform_(weight, 0.02, 0.2) if name == "rates" else nn.init.normal_(weight, 0, 0.5)
    return method


def add_forward_hook(conv4):
    conv4.register_forward_hook(lambda *_: None)
    return conv4


@pytest.mark.parametrize("configure", [lambda conv4: conv4, add_forward_hook], ids=["fused", "eager"])
@pytest.mark.parametrize("transductive", [False, True])
@pytest.mark.parametrize(
    ("method_type", "options", "step_weights", "second_order"),
    [
        (fu.MAML, {}, [0, 0, 1], True),
        (fu.MAML, {"first_order": True}, [0, 0, 1], False),
        (fu.MAMLPlusPlus, {"multi_step_until": 0.4, "first_order_until": 0.1}, [0.8 / 3, 0.8 / 3, 1.4 / 3], True),
        (fu.MAMLPlusPlus, {"multi_step_until": 0.101, "first_order_until": 0.2}, [1 / 30, 1 / 30, 28 / 30], False),
        (fu.MAMLPlusPlus, {"multi_step_until": 0}, [0, 0, 1], True),
    ],
)
def test_loss_and_meta_gradient_match_reference_loop(
    configure, transductive, method_type, options, step_weights, second_order
):
    conv4, task = fu.Conv4(3, 4), make_random_task(shape=(3, 18, 21), dtype=torch.float64)
    method = randomize_weights(
        method_type(configure(conv4), 4, WAYS, inner_steps=3, transductive=transductive, **options)
    )
    method.progress = 0.1
    actual, expected = method.loss(task), compute_reference_loss(method, conv4, task, step_weights, second_order)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(compute_gradients(actual, method), compute_gradients(expected, method))


@pytest.mark.parametrize("method_type", [fu.MAML, fu.MAMLPlusPlus])
def test_second_order_matches_finite_differences(method_type):
    method, task = (
        randomize_weights(method_type(fu.Conv4(1, 4), 4, WAYS, inner_steps=2)).eval(),
        make_random_task(dtype=torch.float64),
    )
    for name, gradient in compute_gradients(method.loss(task), method).items():
        weight, perturbation = method.get_parameter(name), 1e-7 * torch.randn_like(gradient)
        with torch.no_grad():
            weight += perturbation
            upper_loss = method.loss(task)
            weight -= 2 * perturbation
            lower_loss = method.loss(task)
            weight += perturbation
        assert (upper_loss - lower_loss).item() / 2 == pytest.approx(
            (gradient * perturbation).sum().item(), rel=1e-4, abs=1e-13
        ), name


def test_maml_plus_plus_without_extensions_equals_maml():
    disabled = {"learn_rates": False, "multi_step_until": 0, "per_step_norm": False, "per_step_statistics": False}
    maml, task = fu.MAML(fu.Conv4(1, 4), 4, WAYS), make_random_task()
    method = fu.MAMLPlusPlus(fu.Conv4(1, 4), 4, WAYS, **disabled)
    method.load_state_dict(maml.state_dict(), strict=False)
    torch.testing.assert_close(compute_gradients(method.loss(task), method), compute_gradients(maml.loss(task), maml))


def test_running_statistics_are_tracked_per_step():
    backbone, task = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), make_random_task(shape=(4,))
    method = fu.MAMLPlusPlus(backbone, 4, WAYS, inner_steps=2, per_step_statistics=True)
    adapted = copy.deepcopy(method).adapt(*task[:2])
    hidden = task.support_x @ adapted["backbone.0.weight"].mT + adapted["backbone.0.bias"][:, None]
    method.train().loss(task)
    torch.testing.assert_close(method.running_mean[1], 0.1 * hidden.mean((0, 1)))
    torch.testing.assert_close(method.running_variance[1], 0.9 + 0.1 * hidden.var(1, False).mean(0))
    assert not torch.equal(*method.running_variance)
    used_mean = method.eval().adapt(*task[:2])["statistics.1"][:, 0]
    torch.testing.assert_close(used_mean, method.running_mean[1].expand(2, -1))


def test_transductive_mode_uses_other_queries_and_is_reported():
    method, task = fu.MAML(fu.Conv4(1, 4), 4, WAYS, transductive=True).eval(), make_random_task()
    assert not torch.allclose(method(*task[:3])[:, :2], method(*task[:2], task.query_x[:, :2]), atol=1e-3)
    assert "transductive" in str(fu.MetaLearner(method).evaluate([task]))


def test_frozen_weights_do_not_adapt():
    backbone, task = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4)), make_random_task(shape=(4,))
    adapted = fu.MAML(backbone, 4, WAYS).adapt(*task[:2])
    assert torch.equal(adapted["backbone.0.weight"][0], backbone[0].weight)
    assert not torch.equal(adapted["backbone.1.weight"][0], backbone[1].weight)


@pytest.mark.parametrize("ways", [WAYS, WAYS + 1])
def test_subclass_can_exclude_head_from_adaptation(ways):
    class BodyOnly(fu.MAML):
        def adapts(self, name):
            return name.startswith("backbone.")

    method = BodyOnly(nn.Linear(4, 4), 4, WAYS, inner_steps=1)
    task = make_random_task(ways=ways, shape=(4,))
    one_step = method.adapt(*task[:2])
    method.inner_steps = 3
    three_steps = method.adapt(*task[:2])
    assert one_step["head.weight"].shape == (2, ways, 4)
    assert torch.equal(one_step["head.weight"], three_steps["head.weight"])
    assert not torch.equal(one_step["backbone.weight"], three_steps["backbone.weight"])


def test_head_is_initialized_from_prototypes_for_other_ways():
    centers, labels = 5 * torch.randn(8, 16), torch.arange(8).repeat(3)
    support, queries = (centers[labels] + 0.1 * torch.randn(24, 16) for _ in range(2))
    assert torch.equal(fu.MAML(nn.Identity(), 16, ways=5, inner_lr=1e-3)(support, labels, queries).argmax(1), labels)


def test_wrong_features_or_ways_raise_value_error():
    with pytest.raises(ValueError, match="Build it with features=4"):
        fu.MAML(fu.Conv4(1, 4), 64, WAYS).loss(make_random_task())
    with pytest.raises(ValueError, match="Build it with ways=3"):
        fu.MAML(fu.Conv4(1, 4), 4, 5).loss(make_random_task())


def test_additional_inner_steps_reuse_last_per_step_parameters():
    method = randomize_weights(fu.MAMLPlusPlus(fu.Conv4(1, 4), 4, WAYS, inner_steps=2)).eval()
    reference, task = copy.deepcopy(method), make_random_task(dtype=torch.float64)
    reference.rates.data = method.rates[:, [0, 1, 1, 1, 1]]
    for offsets in reference.norm_offsets:
        offsets.data = offsets[[0, 1, 1, 1, 1]]
    method.inner_steps = 5
    expected = compute_reference_loss(reference, reference.backbone, task, [0, 0, 0, 0, 1], second_order=False)
    torch.testing.assert_close(method.loss(task), expected)


@pytest.mark.parametrize("inner_steps", [1, 6])
def test_model_with_changed_inner_steps_saves_and_loads(inner_steps, tmp_path):
    method = fu.MAMLPlusPlus(fu.Conv4(1, 4), 4, WAYS, inner_steps=3, per_step_statistics=True)
    learner, task = fu.MetaLearner(method, device="cpu"), make_random_task()
    learner.fit([task], steps=2, progress=False)
    method.inner_steps = inner_steps
    learner.save(tmp_path / "a.fsu")
    loaded = fu.MetaLearner.load(tmp_path / "a.fsu", device="cpu")
    torch.testing.assert_close(loaded.method.eval()(*task[:3]), method.eval()(*task[:3]))
    assert loaded.fit([task], steps=1, progress=False).steps >= 1
