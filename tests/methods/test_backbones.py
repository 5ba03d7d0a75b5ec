"""torch's layers under MAML: each has correct gradients, or raises an error that names it."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from helpers import WAYS, assert_equal, compute_gradients, copy_state, make_random_task
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import fewshot_unsup as fu

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")


class LayerWrapper(nn.Module):
    """Calls `layer` on (n, 4, 4) values that require a gradient, and returns 3 features."""

    def __init__(self, layer, call=lambda layer, x: layer(x)):
        super().__init__()
        self.before, self.layer, self.after = nn.Linear(4, 16), layer, nn.Linear(16, 3)
        self.call = call

    def forward(self, x):
        return self.after(self.call(self.layer, self.before(x).view(-1, 4, 4)).flatten(1)).tanh()


class FunctionalBatchNorm(nn.Module):
    def __init__(self, frozen=False):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(4) + 1, requires_grad=not frozen)
        self.register_buffer("running_mean", torch.randn(4))
        self.register_buffer("running_var", torch.rand(4) + 1)

    def forward(self, x):
        training = self.training and self.gain.requires_grad
        return F.batch_norm(x, self.running_mean, self.running_var, self.gain, training=training)


class NormThenTanh(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).tanh()


def make_linear():
    return nn.Linear(4, 4)


def get_first_output(layer, x):
    return layer(x)[0]


def apply_embedding(layer, x):
    return x * layer((x[..., 0] > 0).long())


def apply_twice(layer):
    return LayerWrapper(nn.Sequential(layer, nn.Tanh(), layer))


def tie_weights(one, other):
    other.weight = one.weight
    return LayerWrapper(nn.Sequential(one, nn.Tanh(), other))


def call_through_closure():
    layer = nn.Sequential(make_linear(), nn.BatchNorm1d(4))
    return LayerWrapper(layer, lambda _, x: layer(x))


def prune_weight(layer):
    return LayerWrapper(prune.l1_unstructured(layer, "weight", 0.3))


def register_hook(register):
    layer = make_linear()
    getattr(layer, register)(lambda *_: None)
    return LayerWrapper(layer)


SUPPORTED = {
    "weight_norm": lambda: LayerWrapper(parametrizations.weight_norm(make_linear())),
    "whole weight_norm": lambda: LayerWrapper(parametrizations.weight_norm(make_linear(), dim=None)),
    "old weight_norm": lambda: LayerWrapper(nn.utils.weight_norm(nn.Conv1d(4, 4, 1))),
    "old weight_norm in a GRU": lambda: LayerWrapper(
        nn.utils.weight_norm(nn.GRU(4, 4, batch_first=True), "weight_hh_l0"), get_first_output
    ),
    "spectral_norm": lambda: LayerWrapper(parametrizations.spectral_norm(make_linear())),
    "old spectral_norm": lambda: LayerWrapper(nn.utils.spectral_norm(make_linear())),
    "orthogonal": lambda: LayerWrapper(parametrizations.orthogonal(make_linear())),
    "prune": lambda: prune_weight(make_linear()),
    "pruned batch norm": lambda: prune_weight(nn.BatchNorm1d(4)),
    "shared layer": lambda: apply_twice(make_linear()),
    "shared batch norm": lambda: apply_twice(nn.BatchNorm1d(4)),
    "tied weights": lambda: tie_weights(make_linear(), make_linear()),
    "tied batch norms": lambda: tie_weights(nn.BatchNorm1d(4), nn.BatchNorm1d(4)),
    "closure": call_through_closure,
    "RNN": lambda: LayerWrapper(nn.RNN(4, 2, batch_first=True, bidirectional=True), get_first_output),
    "LSTM": lambda: LayerWrapper(nn.LSTM(4, 4, 2, batch_first=True, dropout=0.2), get_first_output),
    "LSTMCell": lambda: LayerWrapper(nn.LSTMCell(16, 16), lambda layer, x: layer(x.flatten(1))[0]),
    "tracked InstanceNorm": lambda: LayerWrapper(nn.InstanceNorm1d(4, affine=True, track_running_stats=True)),
    "bare batch norm": lambda: LayerWrapper(nn.BatchNorm1d(4, affine=False, track_running_stats=False)),
    "batch norm subclass": lambda: LayerWrapper(NormThenTanh(4)),
    "F.batch_norm": lambda: LayerWrapper(FunctionalBatchNorm()),
    "frozen F.batch_norm": lambda: LayerWrapper(FunctionalBatchNorm(frozen=True)),
    "sparse Embedding": lambda: LayerWrapper(nn.Embedding(2, 4, sparse=True), apply_embedding),
    "attention": lambda: LayerWrapper(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)),
    "Hardsigmoid": lambda: LayerWrapper(nn.Hardsigmoid(inplace=True), lambda layer, x: layer(3 * x)),
    "RReLU": lambda: LayerWrapper(nn.RReLU()),
    "forward hook": lambda: register_hook("register_forward_hook"),
}
UNSUPPORTED = {
    "LazyLinear.*lazy": lambda: LayerWrapper(nn.LazyLinear(4)),
    "Embedding.*max_norm": lambda: LayerWrapper(nn.Embedding(2, 4, max_norm=0.1), apply_embedding),
    "EmbeddingBag": lambda: LayerWrapper(nn.EmbeddingBag(2, 16), lambda layer, x: layer((x[..., 0] > 0).long())),
    "CrossMapLRN2d.*setup_context": lambda: LayerWrapper(nn.CrossMapLRN2d(2), lambda layer, x: layer(x[..., None])),
    "LayerWrapper.*checkpointing": lambda: LayerWrapper(
        make_linear(), lambda layer, x: checkpoint(layer, x, use_reentrant=False)
    ),
    "LayerWrapper.*activation": lambda: LayerWrapper(
        make_linear(), lambda layer, x: checkpoint(layer, x, use_reentrant=True)
    ),
    "'layer'.*backward hook": lambda: register_hook("register_full_backward_pre_hook"),
}


def get_attribute_ids(module):
    """Return the `id` of each layer's attributes and parameters, and its hook count."""
    return [
        {name: id(value) for name, value in [*vars(layer).items(), *layer.named_parameters()]}
        | {"hooks": len(layer._forward_pre_hooks) + len(layer._forward_hooks)}
        for layer in module.modules()
    ]


@pytest.mark.parametrize("name", SUPPORTED)
def test_meta_gradient_matches_finite_differences(name):
    method = fu.MAMLPlusPlus(SUPPORTED[name](), 3, WAYS, inner_steps=1, inner_lr=0.5).double()
    task = make_random_task(shape=(4,), dtype=torch.float64)
    initial_ids = get_attribute_ids(method)

    def compute_loss():
        torch.manual_seed(1)
        return method.loss(task)

    weights = [weight for weight in method.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(compute_loss(), weights)
    directions = [1e-7 * torch.randn_like(weight) for weight in weights]
    losses = []
    with torch.no_grad():
        for step in (1, -2):
            for weight, direction in zip(weights, directions, strict=True):
                weight += step * direction
            losses.append(compute_loss().item())
    expected = sum(
        (gradient * direction).sum().item() for gradient, direction in zip(gradients, directions, strict=True)
    )
    assert (losses[0] - losses[1]) / 2 == pytest.approx(expected, rel=1e-5, abs=0)
    assert get_attribute_ids(method) == initial_ids


@pytest.mark.parametrize("name", [name for name in SUPPORTED if "batch" not in name and name != "closure"])
def test_adapting_matches_gradient_descent_on_a_copy(name):
    method = fu.MAML(SUPPORTED[name](), 3, WAYS, inner_steps=2, inner_lr=0.5).double()
    task = make_random_task(shape=(4,), dtype=torch.float64)
    method.loss(task)
    logits = method.eval()(*task[:3])
    reference = copy.deepcopy(method)
    network = nn.Sequential(reference.backbone, reference.head)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        F.cross_entropy(network(task.support_x[1]), task.support_y[1]).backward()
        optimizer.step()
    torch.testing.assert_close(logits[1], network(task.query_x[1]))


@pytest.mark.parametrize("name", ["old weight_norm", "old spectral_norm", "spectral_norm", "prune", "shared layer"])
def test_classifier_with_reparametrized_layer_survives_save_and_load(name, tmp_path):
    learner = fu.MetaLearner(fu.MAML(SUPPORTED[name](), 3, WAYS, inner_steps=1), precision="float32")
    task = make_random_task(shape=(4,))
    learner.fit([task], steps=2, progress=False)
    classifier = learner.adapt(task.support_x[0], task.support_y[0])
    classifier.save(tmp_path / "saved.fsu")
    with torch.no_grad():
        fresh = SUPPORTED[name]()
    loaded = fu.Classifier.load(tmp_path / "saved.fsu", backbone=fresh)
    assert_equal(loaded.predict(task.query_x[0]).probabilities, classifier.predict(task.query_x[0]).probabilities)


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_unsupported_layer_raises_value_error_with_its_name(message):
    backbone = UNSUPPORTED[message]()
    initial_ids = get_attribute_ids(backbone)
    with pytest.raises(ValueError, match=message):
        fu.MAML(backbone, 3, WAYS).loss(make_random_task(shape=(4,)))
    assert get_attribute_ids(backbone) == initial_ids


def test_backbone_error_keeps_its_type_and_names_the_layer():
    with pytest.raises(RuntimeError, match=r"(?s)cannot be multiplied.*'layer' \(Linear\)"):
        fu.MAML(LayerWrapper(nn.Linear(5, 4)), 3, WAYS).loss(make_random_task(shape=(4,)))


@pytest.mark.parametrize("name", ["closure", "F.batch_norm", "batch norm subclass", "bare batch norm"])
def test_batch_norm_uses_support_statistics_for_queries(name):
    method = fu.MAML(SUPPORTED[name](), 3, WAYS, inner_steps=1).double()
    task = make_random_task(tasks=1, shape=(4,), dtype=torch.float64)
    adapted = method.eval().adapt(*task[:2])
    logits = method.predict(adapted, task.support_x[:, :1])
    weights = {name: adapted[f"backbone.{name}"][0] for name, _ in method.backbone.named_parameters()}
    features = torch.func.functional_call(method.backbone.train(), weights, task.support_x[0])
    torch.testing.assert_close(logits[0], F.linear(features[:1], adapted["head.weight"][0], adapted["head.bias"][0]))


def test_frozen_functional_batch_norm_uses_running_statistics():
    backbone, task = FunctionalBatchNorm(frozen=True), make_random_task(tasks=1, shape=(4,))
    method = fu.MAML(backbone, 4, WAYS)
    adapted = method.adapt(*task[:2])
    expected = F.linear(backbone(task.query_x[0]), adapted["head.weight"][0], adapted["head.bias"][0])
    torch.testing.assert_close(method.predict(adapted, task.query_x)[0], expected)


@pytest.mark.parametrize("name", ["spectral_norm", "old spectral_norm", "tracked InstanceNorm"])
def test_running_state_matches_one_eager_forward_pass(name):
    method, task = fu.MAML(SUPPORTED[name](), 3, WAYS, inner_steps=1), make_random_task(shape=(4,))
    for weight in method.parameters():
        nn.init.normal_(weight)
    reference = copy.deepcopy(method)
    method.loss(task)
    reference.backbone(task.support_x[0])
    assert_equal(copy_state(method), copy_state(reference))


def test_concurrent_calls_match_sequential_calls():
    layers = nn.Sequential(nn.BatchNorm1d(4), nn.utils.weight_norm(make_linear()), SUPPORTED["attention"]().layer)
    method = fu.MAML(LayerWrapper(layers), 3, WAYS, inner_steps=1).eval()
    tasks = [make_random_task(tasks=1, shape=(4,)) for _ in range(24)]
    initial_ids = get_attribute_ids(method)

    def solve_task(task):
        with torch.no_grad():
            return method(*task[:3]), method.backbone.before(task.query_x)

    expected = [solve_task(task) for task in tasks]
    with ThreadPoolExecutor(4) as executor:
        assert_equal(list(executor.map(solve_task, tasks)), expected)
    assert get_attribute_ids(method) == initial_ids
    assert torch.backends.cuda.flash_sdp_enabled()


@pytest.mark.parametrize("hook_type", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
def test_hooks_run_on_a_fusible_backbone(hook_type, is_global):
    method, hooked_modules = fu.ProtoNet(fu.Conv4(1, 4)), []
    layer = method.backbone.convs[2]
    if is_global:
        register = getattr(nn.modules.module, f"register_module_{hook_type}_hook")
    else:
        register = getattr(layer, f"register_{hook_type}_hook")
    with register(lambda module, *_: hooked_modules.append(module)):
        compute_gradients(method.loss(make_random_task()), method)
    assert layer in hooked_modules


@pytest.mark.parametrize("make_method", [fu.ProtoNet, lambda backbone: fu.MAML(backbone, 4, WAYS, inner_steps=1)])
def test_conv4_with_tied_weights_matches_eager(make_method):
    backbone, task = fu.Conv4(1, 4).double(), make_random_task(dtype=torch.float64)
    backbone.convs[2].weight = backbone.convs[1].weight
    method = make_method(backbone).double()
    actual = compute_gradients(method.loss(task), method)
    backbone.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(actual, compute_gradients(method.loss(task), method))
