"""Imbalanced classes, and many classes."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_equal, compute_gradients, make_random_task
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import fewshot_unsup as fu
from fewshot_unsup.methods.class_balance import average_adaptations
from fewshot_unsup.nn import class_groups

WIDTH = 32
METRIC_METHODS = {
    "protonet": lambda: fu.ProtoNet(nn.Identity(), balance_classes=True),
    "matching": lambda: fu.MatchingNet(nn.Identity(), balance_classes=True),
    "nearest": lambda: fu.NearestNeighbour(nn.Identity(), balance_classes=True),
    "imp": lambda: fu.InfiniteMixturePrototypes(nn.Identity(), variance=0.5, balance_classes=True),
    "selecting": lambda: fu.MatchingNet(nn.Identity(), selector=fu.AttentionalFeatureSelector(), balance_classes=True),
}
METHODS = METRIC_METHODS | {
    "maml": lambda: fu.MAML(nn.Identity(), WIDTH, 2),
    "maml++": lambda: fu.MAMLPlusPlus(nn.Identity(), WIDTH, 2),
    "maml from prototypes": lambda: fu.MAML(nn.Identity(), WIDTH, 5),
}


def make_labels(sizes):
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


def make_gaussian_classes(sizes, tasks=1):
    labels = make_labels(sizes).expand(tasks, -1)
    return torch.randn(*labels.shape, WIDTH) + 0.5 * labels.unsqueeze(2), labels


@pytest.mark.parametrize("name", METHODS)
def test_larger_class_does_not_reduce_recall_of_smaller_class(name):
    method = METHODS[name]().eval()
    support, labels = make_gaussian_classes([57, 3], tasks=20)
    queries, targets = make_gaussian_classes([40, 40], tasks=20)
    with torch.no_grad():
        balanced_correct = method(support[:, 54:], labels[:, 54:], queries).argmax(2) == targets
        imbalanced_correct = method(support, labels, queries).argmax(2) == targets
    assert imbalanced_correct.float().mean() > balanced_correct.float().mean() - 0.01
    assert imbalanced_correct[:, 40:].float().mean() > balanced_correct[:, 40:].float().mean() - 0.05


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.sampled_from(list(METRIC_METHODS)))
def test_offsets_depend_on_class_size_and_not_on_order(sizes, name):
    method = METRIC_METHODS[name]().double().eval()
    support, labels = make_gaussian_classes(sizes)
    support, order = support.double(), torch.randperm(sum(sizes))
    adapted = method.adapt(support, labels)
    assert ("offsets" in adapted) == (len(set(sizes)) > 1)
    offsets = adapted.get("offsets", torch.zeros(1, len(sizes)))[0].tolist()
    assert len(set(zip(sizes, offsets, strict=True))) == len(set(sizes))
    assert offsets[sizes.index(min(sizes))] == 0
    queries = torch.randn(1, 3, WIDTH).double()
    torch.testing.assert_close(method(support[:, order], labels[:, order], queries), method.predict(adapted, queries))


@pytest.mark.parametrize(
    "method_type", [fu.ProtoNet, fu.MatchingNet, fu.NearestNeighbour, fu.InfiniteMixturePrototypes]
)
def test_default_logits_in_eval_mode_are_the_published_ones(method_type):
    method, queries = method_type(nn.Identity()), torch.randn(1, 5, WIDTH)
    support, labels = make_gaussian_classes([9, 1, 3])
    assert_equal(method.eval()(support, labels, queries), method.train()(support, labels, queries))


def test_balance_classes_is_saved_and_restored_into_a_supplied_method(tmp_path):
    fu.MetaLearner(METRIC_METHODS["protonet"]()).save(tmp_path / "a.fsu")
    assert fu.MetaLearner.load(tmp_path / "a.fsu").method.balance_classes
    assert fu.MetaLearner.load(tmp_path / "a.fsu", method=fu.ProtoNet(nn.Identity())).method.balance_classes
    with pytest.raises(ValueError, match="balance_classes: True, not False"):
        fu.MetaLearner.load(tmp_path / "a.fsu", method=fu.ProtoNet(nn.Identity(), balance_classes=False))


def test_format_2_model_keeps_its_offsets():
    assert fu.MetaLearner.load(Path(__file__).parents[1] / "fixtures" / "learner-v2.fsu").method.balance_classes


def test_prototype_offset_equals_variance_difference_of_means():
    support, labels = make_gaussian_classes([16, 2], tasks=100)
    offsets = fu.ProtoNet(nn.Identity(), balance_classes=True).eval().adapt(support, labels)["offsets"]
    assert offsets[:, 0].mean().item() == pytest.approx(-WIDTH * (1 / 2 - 1 / 16), rel=0.05)


@pytest.mark.parametrize("name", ["matching", "imp"])
def test_state_without_offsets_or_clusters_gives_uncorrected_logits(name):
    method, queries = METRIC_METHODS[name](), torch.randn(1, 5, WIDTH)
    support, labels = make_gaussian_classes([7, 2])
    saved = {"features": support, "labels": labels, "empty": torch.zeros(1, 2, dtype=torch.bool)}
    assert_equal(method.eval().predict(saved, queries), method.train()(support, labels, queries))


@pytest.mark.parametrize("name", ["maml", "maml++"])
def test_inner_loop_is_invariant_to_duplicating_a_class(name):
    method, queries = METHODS[name]().eval(), torch.randn(1, 5, WIDTH)
    support, labels = make_gaussian_classes([2, 2])
    indices = [0, 1, 0, 1, 0, 1, 2, 3]
    targets = torch.arange(5)[None] % 2
    repeated = fu.Task(support[:, indices], labels[:, indices], queries, targets)
    torch.testing.assert_close(method.loss(repeated), method.loss(fu.Task(support, labels, queries, targets)))


def test_maml_on_imbalanced_classes_matches_class_weighted_descent():
    method = fu.MAML(nn.Sequential(nn.Linear(WIDTH, 4), nn.BatchNorm1d(4)), 4, 2).double().eval()
    support, labels = make_gaussian_classes([2, 1])
    support = support.double()
    weights = method.shared_weights()
    for _ in range(method.inner_steps):
        hidden = F.linear(support[0], weights["backbone.0.weight"], weights["backbone.0.bias"])
        logits = F.linear(F.batch_norm(hidden, None, None, training=True), weights["head.weight"], weights["head.bias"])
        loss = F.cross_entropy(logits, labels[0], weight=torch.tensor([0.5, 1]).double())
        gradients = torch.autograd.grad(loss, list(weights.values()))
        weights = {name: weights[name] - 0.1 * gradient for name, gradient in zip(weights, gradients, strict=True)}
    adapted = method.adapt(support, labels)
    torch.testing.assert_close({name: adapted[name][0] for name in weights}, weights)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=6))
def test_subsamples_cover_the_support_at_a_cost_linear_in_its_size(sizes):
    labels, subsamples = make_labels(sizes), []

    def adapt(x, y):
        subsamples.append(x.flatten().tolist())
        assert y.unique().tolist() == list(range(len(sizes)))
        return {"total": x.sum()}

    result = average_adaptations(adapt, torch.arange(len(labels)).float()[:, None], labels, len(sizes))
    assert set().union(*subsamples) == set(range(len(labels)))
    assert len(subsamples) * len(sizes) * min(sizes) <= sum(sizes)
    assert sum(map(len, subsamples)) <= 2 * sum(sizes)
    assert result["total"].item() == pytest.approx(sum(map(sum, subsamples)) / len(subsamples))


class MaxTensorSize(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("name", METRIC_METHODS)
def test_memory_is_linear_in_class_count(name):
    max_sizes = []
    for ways in (200, 800):
        support, labels = make_gaussian_classes([3, 2] * (ways // 2))
        method = METRIC_METHODS[name]().eval()
        with torch.no_grad(), MaxTensorSize() as tracker:
            method.predict_features(method.adapt_features(support, labels, ways), support[:, :4])
        max_sizes.append(tracker.size)
    assert max_sizes[1] < 4.5 * max_sizes[0]


@pytest.mark.parametrize("name", METRIC_METHODS)
def test_training_reads_no_tensor_values_on_host(name, monkeypatch):
    """Tensors on the meta device have no values to read."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())  # It raises for the meta device.
    method = METRIC_METHODS[name]().to("meta")
    task = make_random_task(shape=(4,)).to("meta")
    task.support_x.requires_grad_()
    method.loss(task).backward()
    assert task.support_x.grad.shape == task.support_x.shape


@pytest.mark.parametrize("name", ["protonet", "matching", "nearest", "selecting"])
def test_imbalanced_tasks_are_twice_differentiable(name):
    method, labels = METRIC_METHODS[name]().double(), make_labels([4, 1, 2])[None]
    inputs = [torch.randn(1, count, 2, dtype=torch.float64, requires_grad=True) for count in (7, 2)]
    assert torch.autograd.gradgradcheck(lambda x, q: method(x, labels, q).sin(), inputs, fast_mode=True)


def test_pairwise_mask_matches_grouping_by_class(monkeypatch):
    method = fu.InfiniteMixturePrototypes(nn.Linear(2, 2), variance=0.05, selector=fu.AttentionalFeatureSelector())
    labels = make_labels([7, 5, 1]).expand(2, -1)
    task = fu.Task(torch.randn(2, 13, 2), labels, torch.randn(2, 13, 2), labels)
    expected = compute_gradients(method.double().loss(task), method)
    monkeypatch.setattr(class_groups.torch.compiler, "is_exporting", lambda: True)
    torch.testing.assert_close(compute_gradients(method.loss(task), method), expected)


@pytest.mark.parametrize(("balance_classes", "is_balanced"), [(True, True), (False, False)])
def test_classifier_is_balanced_unless_disabled(balance_classes, is_balanced):
    support, labels = make_gaussian_classes([12, 2])
    queries = torch.randn(1, 50, WIDTH) + 0.25
    learner = fu.MetaLearner(fu.ProtoNet(nn.Identity(), balance_classes=balance_classes), device="cpu")
    expected = fu.ProtoNet(nn.Identity(), balance_classes=is_balanced).eval()(support, labels, queries)[0].argmax(1)
    assert learner.adapt(support[0], labels[0]).predict(queries[0]).labels == expected.tolist()
    assert learner.method.balance_classes is balance_classes
