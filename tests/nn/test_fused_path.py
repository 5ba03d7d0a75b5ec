"""The fused path against eager execution, on random chains of layers and on custom `forward` methods."""

import copy
import math
from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F
import torchvision
from helpers import WAYS, assert_equal, compute_gradients, every_device, make_random_task
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import fewshot_unsup as fu
from fewshot_unsup.nn._fused import chain, low_rank, patches, stem, supports_fused_path, winograd
from fewshot_unsup.nn.features import extract_features
from fewshot_unsup.nn.stateless import low_rank_layers

WIDTH = 6
LAYERS = {
    "conv": lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
    "conv without bias": lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding="same", bias=False),
    "strided conv": lambda: nn.Conv2d(WIDTH, WIDTH, (3, 2), stride=(2, 1), padding=1),
    "dilated conv": lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding="same", dilation=2),
    "grouped conv": lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=3),
    "reflecting conv": lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding=1, padding_mode="reflect"),
    "pointwise conv": lambda: nn.Conv2d(WIDTH, WIDTH, 1),
    "norm": lambda: nn.BatchNorm2d(WIDTH),
    "norm without state": lambda: nn.BatchNorm2d(WIDTH, affine=False, track_running_stats=False),
    "averaging norm": lambda: nn.BatchNorm2d(WIDTH, momentum=None),
    "frozen norm": lambda: nn.BatchNorm2d(WIDTH).requires_grad_(False),
    "group norm": lambda: nn.GroupNorm(2, WIDTH),
    "relu": nn.ReLU,
    "leaky relu": lambda: nn.LeakyReLU(0.2),
    "non-monotonic rectifier": lambda: nn.LeakyReLU(-0.5),
    "tanh": nn.Tanh,
    "pool": lambda: nn.MaxPool2d(2, padding=1),
    "overlapping pool": lambda: nn.MaxPool2d(3, 2, 1),
    "ceiling pool": lambda: nn.MaxPool2d(2, ceil_mode=True),
}
STEMS = {
    "3x3": lambda: [nn.Conv2d(2, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU(True), nn.MaxPool2d(2)],
    "strided": lambda: [nn.Conv2d(2, WIDTH, (2, 5), (1, 2), (0, 2)), nn.BatchNorm2d(WIDTH), nn.MaxPool2d(2), nn.ReLU()],
    "no norm": lambda: [nn.Conv2d(2, WIDTH, 4, bias=False), nn.ReLU(), nn.MaxPool2d(2)],
    "no pool": lambda: [nn.Conv2d(2, WIDTH, 3, 2), nn.BatchNorm2d(WIDTH), nn.LeakyReLU(0.1, True)],
    "7x7": lambda: [nn.Conv2d(2, WIDTH, 7, 2, 3), nn.BatchNorm2d(WIDTH)],
}


class CustomNetwork(nn.Module):
    """Two convolutions and two norms, combined by `function(self, x)`."""

    def __init__(self, function):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 2, 3, padding=1)
        self.norm1, self.norm2 = nn.BatchNorm2d(2), nn.BatchNorm2d(2)
        self.function = function
        self.call_count = 0

    def forward(self, x):
        self.call_count += 1
        return self.function(self, x).flatten(1)


class GradientReversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def add_shortcut_in_place(net, x):
    out = net.norm2(net.conv2(net.norm1(net.conv1(x)).relu_()))
    out += x
    return F.relu(out, inplace=True)


def use_every_output(net, x):
    convolved = net.conv1(x)
    normalized = net.norm1(convolved)
    rectified = normalized.relu()
    return net.norm2(net.conv2(rectified)) + torch.cat([convolved * normalized, rectified])[: len(x)]


def rectify_through_alias(net, x):
    y = net.norm1(net.conv1(x))
    y.relu_()
    return net.norm2(net.conv2(y)) + y


def overwrite_pooled_output(net, x):
    out = F.max_pool2d(F.relu(net.norm1(net.conv1(x))), 2)
    out *= 2
    out = F.leaky_relu(net.norm2(net.conv2(out)))
    out += 1
    return F.max_pool2d(F.relu(net.conv2(out)), 2).mul_(3)


def discard_branch(net, x):
    net.norm2(net.conv2(x))
    return net.norm1(net.conv1(x))


def store_activation(net, x):
    net.activation = net.norm1(net.conv1(x))
    return net.conv2(net.activation)


def run_stem_without_gradients(net, x):
    with torch.no_grad():
        x = net.norm1(net.conv1(x))
    return net.norm2(net.conv2(x))


def reverse_gradient_or_skip(net, x):
    y = net.conv1(x)
    with suppress(Exception):
        y = GradientReversal.apply(y)
    return net.conv2(y)


def checkpoint_closure(net, x):
    y = net.conv1(x).relu()
    return checkpoint(lambda: net.conv2(y).tanh(), use_reentrant=False)


FUSED_FORWARDS = {
    "shortcut in place": add_shortcut_in_place,
    "used at every stage": use_every_output,
    "aliased in-place relu": rectify_through_alias,
    "overwritten": overwrite_pooled_output,
    "unused branch": discard_branch,
    "pre-activation": lambda net, x: x + net.conv2(net.norm2(net.conv1(net.norm1(x).relu())).relu()),
    "shared layers": lambda net, x: net.norm1(net.conv1(net.norm1(net.conv1(x)).relu())),
    "scaled input": lambda net, x: F.max_pool2d(net.norm1(net.conv1(2 * x - 1)), 2).relu(),
    "computed filters": lambda net, x: F.conv2d(x, net.norm1(net.conv1(x[:2, :, :3, :3]))),
    "shape query": lambda net, x: net.conv2(y := net.norm1(net.conv1(x))).view(y.size(0), y.shape[1], -1),
}
# These have side effects or change the autograd state, which only metric methods support.
STATEFUL_FORWARDS = {
    "stored activation": store_activation,
    "no_grad": run_stem_without_gradients,
    "no_grad after a layer": lambda net, x: net.conv1(x) * torch.no_grad(net.conv2)(x),
    "checkpoint": lambda net, x: net.norm2(checkpoint(net.conv2, net.norm1(net.conv1(x)), use_reentrant=False)),
    "autograd.Function of a tensor": lambda net, x: net.conv2(GradientReversal.apply(net.conv1(x).tanh())),
    "inner vmap": lambda net, x: torch.vmap(net.conv2)(net.conv1(x)[None])[0],
}
EAGER_FORWARDS = {
    "autograd.Function": lambda net, x: net.norm2(
        net.conv2(GradientReversal.apply(net.norm1(net.conv1(F.dropout(x)))))
    ),
    "autograd.Function in a try block": reverse_gradient_or_skip,
    "checkpointed closure": checkpoint_closure,
}
ALL_FORWARDS = FUSED_FORWARDS | STATEFUL_FORWARDS | EAGER_FORWARDS


@pytest.fixture(autouse=True, scope="module")
def patches_for_narrow_networks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patches, "_MIN_FILTERS_PER_VALUE", 0)
        yield


@pytest.fixture
def chain_lengths(monkeypatch):
    """The number of layers in each chain that the fused path has run."""
    lengths = []
    group_into_blocks = chain.group_into_blocks
    monkeypatch.setattr(
        chain, "group_into_blocks", lambda layers: lengths.append(len(layers)) or group_into_blocks(layers)
    )
    return lengths


def randomize_norms(network):
    """Include negative norm weights, for which the norm and a max-pool do not commute."""
    for name, tensor in network.double().state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 2) if name.endswith("var") else tensor.normal_(0.2, 0.7)
    return network


def compute_derivatives(run, network, images, max_order):
    """Return the features, their derivatives up to `max_order`, and the network's final state."""
    torch.manual_seed(0)
    leaves = [leaf for leaf in [images, *network.parameters()] if leaf.requires_grad]
    results = [[run(network, images)]]
    for order in range(1, max_order + 1):
        total = sum((part + 1).log1p().square().sum() for part in map(torch.square, results[-1]))
        results.append(torch.autograd.grad(total, leaves, create_graph=order < max_order, materialize_grads=True))
    return results, network.state_dict()


def assert_matches_eager(network, images, max_order):
    expected = compute_derivatives(lambda net, x: net(x).flatten(1), copy.deepcopy(network), images, max_order)
    torch.testing.assert_close(
        compute_derivatives(extract_features, network, images, max_order), expected, rtol=1e-5, atol=1e-5
    )


def assert_maml_matches_eager(network, tasks, side=12, channels=2, device="cpu"):
    task = make_random_task(tasks=tasks, shape=(channels, side, side + 1), dtype=torch.float64).to(device)
    features = network(task.support_x[0]).flatten(1).shape[1]
    method = fu.MAMLPlusPlus(network, features, WAYS, inner_steps=2, inner_lr=0.01).to(device, torch.float64)

    def compute_results():
        gradients = torch.autograd.grad(method.train().loss(task), parameters, materialize_grads=True)
        with torch.no_grad():
            return gradients, method.eval()(*task[:3])

    parameters = [weight for weight in method.parameters() if weight.requires_grad]
    actual = compute_results()
    assert supports_fused_path(network)
    network.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(actual, compute_results(), rtol=1e-5, atol=1e-6)


def make_chain(stem, names):
    return randomize_norms(nn.Sequential(*STEMS[stem](), *(LAYERS[name]() for name in names)))


stems = st.sampled_from(list(STEMS))
chains = st.lists(st.sampled_from(list(LAYERS)), max_size=6).filter(lambda names: "reflecting conv" not in names[2:])


@settings(max_examples=100)
@given(stems, chains, st.booleans(), st.booleans(), st.sampled_from([2, 5]))
def test_chain_matches_eager_values_derivatives_and_statistics(stem, names, training, image_gradients, count):
    network = make_chain(stem, names).train(training)
    assert_matches_eager(network, torch.rand(count, 2, 13, 14, dtype=torch.float64, requires_grad=image_gradients), 2)
    assert supports_fused_path(network)


@given(stems, chains, st.sampled_from([1, 3]))
def test_chain_matches_eager_under_maml(stem, names, tasks):
    assert_maml_matches_eager(make_chain(stem, names), tasks)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ALL_FORWARDS)
def test_custom_forward_matches_eager(name, training):
    network = randomize_norms(CustomNetwork(ALL_FORWARDS[name])).train(training)
    images = torch.rand(4, 2, 9, 8, dtype=torch.float64).to(memory_format=torch.channels_last)
    assert_matches_eager(network, images, 2)
    if name != "checkpointed closure":  # In torch 2.11, `checkpoint` materializes lazy tensors before it starts.
        assert supports_fused_path(network) == (name not in EAGER_FORWARDS)
    assert network.call_count == 1


@every_device
@pytest.mark.parametrize("name", FUSED_FORWARDS)
def test_custom_forward_matches_eager_under_maml(name, device):
    assert_maml_matches_eager(randomize_norms(CustomNetwork(FUSED_FORWARDS[name])).to(device), tasks=2, device=device)


def make_small_resnet18():
    network = torchvision.models.resnet18()
    return nn.Sequential(*list(network.children())[:5], network.layer2[0], network.avgpool)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("build", [make_small_resnet18, lambda: fu.ResNet12(3, (3, 4, 5, 40))])
def test_residual_network_matches_eager_under_maml(build):
    assert_maml_matches_eager(randomize_norms(build()), tasks=2, side=16, channels=3)


@pytest.mark.parametrize("tasks", [1, 2])
@pytest.mark.parametrize("options", [{"padding": (1, 0)}, {"stride": (2, 1), "padding": 1}, {"groups": 2}])
def test_convolution_with_more_filters_than_pixels_matches_eager(options, tasks):
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.Tanh()]
    assert_maml_matches_eager(
        randomize_norms(nn.Sequential(*layers, nn.Conv2d(4, 160, (3, 2), **options))), tasks, side=3
    )


@pytest.fixture
def winograd_calls(monkeypatch):
    """Lists the convolutions that use Winograd's algorithm."""
    calls = []
    make_matrices = winograd._make_matrices
    monkeypatch.setattr(winograd, "_make_matrices", lambda: calls.append(None) or make_matrices())
    return calls


@pytest.mark.parametrize("max_chunk_bytes", [2**23, 1])
@pytest.mark.parametrize("padding", [0, 1, (2, 0)])
def test_winograd_matches_eager_to_second_order(padding, max_chunk_bytes, winograd_calls, monkeypatch):
    monkeypatch.setattr(winograd, "_MAX_RELATIVE_COST", math.inf)
    monkeypatch.setattr(winograd, "_MAX_CHUNK_BYTES", max_chunk_bytes)
    layers = [nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Conv2d(3, 5, 3, padding=padding), nn.BatchNorm2d(5), nn.ReLU()]
    network = randomize_norms(nn.Sequential(*layers, nn.Conv2d(5, 2, 3, padding=1)))
    assert_matches_eager(network, torch.rand(3, 2, 9, 12, dtype=torch.float64, requires_grad=True), 2)
    assert_maml_matches_eager(network, tasks=2, side=7)
    assert winograd_calls


def test_winograd_error_in_float32_is_near_rounding(winograd_calls):
    network, images = nn.Conv2d(64, 64, 3, padding=1), torch.rand(4, 64, 20, 21)
    actual = extract_features(network, images)
    assert winograd_calls
    torch.testing.assert_close(actual.double(), network.double()(images.double()).flatten(1), rtol=0, atol=1e-5)


def test_winograd_is_not_used_in_bfloat16(winograd_calls):
    with torch.autocast("cpu"):
        extract_features(nn.Conv2d(64, 64, 3, padding=1), torch.rand(4, 64, 20, 21))
    assert not winograd_calls


@pytest.fixture
def low_rank_calls(monkeypatch):
    """Keeps every eligible weight low-rank, and lists the calls that apply an update to one."""
    monkeypatch.setattr(low_rank_layers, "_MIN_WEIGHT_SIZE", 0)
    monkeypatch.setattr(low_rank_layers, "_MAX_RELATIVE_COST", math.inf)
    calls = []
    compute = low_rank._compute_patch_products
    monkeypatch.setattr(low_rank, "_compute_patch_products", lambda *args: calls.append(None) or compute(*args))
    return calls


@pytest.mark.parametrize("tasks", [1, 2])
@pytest.mark.parametrize("name", [name for name in LAYERS if "conv" in name])
def test_low_rank_weights_match_eager(name, tasks, low_rank_calls):
    assert_maml_matches_eager(make_chain("3x3", [name, "norm", "relu", "conv"]), tasks, side=6)
    assert low_rank_calls


@pytest.mark.parametrize("name", FUSED_FORWARDS)
def test_custom_forward_matches_eager_with_low_rank_weights(name, low_rank_calls):
    assert_maml_matches_eager(randomize_norms(CustomNetwork(FUSED_FORWARDS[name])), tasks=2, side=5)
    assert bool(low_rank_calls) == (name not in ("shared layers", "computed filters"))


def assert_meta_gradients_match_eager(method, monkeypatch):
    task = make_random_task(tasks=2, shape=(2, 6, 6), dtype=torch.float64)
    results = []
    for setting in "10":
        monkeypatch.setenv("FEWSHOT_UNSUP_FUSED", setting)
        loss = method.double().loss(task)
        results.append(torch.autograd.grad(loss, list(method.parameters()), materialize_grads=True))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("options", [{}, {"first_order": True}, {"transductive": True}])
def test_low_rank_weights_match_eager_for_each_maml_option(options, low_rank_calls, monkeypatch):
    network = randomize_norms(CustomNetwork(add_shortcut_in_place))
    assert_meta_gradients_match_eager(fu.MAML(network, 72, WAYS, inner_steps=3, inner_lr=0.01, **options), monkeypatch)
    assert low_rank_calls


def test_low_rank_weights_match_eager_when_tasks_run_in_a_loop(low_rank_calls, monkeypatch):
    def function(net, x):
        assert x.isfinite().all().item()  # This fails under vmap.
        return add_shortcut_in_place(net, x)

    assert_meta_gradients_match_eager(fu.MAML(CustomNetwork(function), 72, WAYS, inner_steps=2), monkeypatch)
    assert low_rank_calls


def test_low_rank_meta_gradient_under_autocast_is_near_float32(low_rank_calls):
    network = CustomNetwork(lambda net, x: net.conv2(net.conv1(x).tanh()))
    method, task = fu.MAML(network, 72, WAYS, inner_steps=2), make_random_task(tasks=2, shape=(2, 6, 6))
    with torch.autocast("cpu"):
        loss = method.loss(task)
    assert low_rank_calls
    actual, expected = (torch.autograd.grad(x, network.conv2.weight)[0] for x in (loss, method.loss(task)))
    assert 0 < (actual - expected).norm() < 0.05 * expected.norm()


def test_overridden_update_receives_materialized_weights(low_rank_calls, monkeypatch):
    class SquashedGradientDescent(fu.methods.GradientBasedMethod):
        def update(self, name, weight, gradient, step):
            return weight - 0.01 * gradient.tanh()

    method = SquashedGradientDescent(CustomNetwork(add_shortcut_in_place), 72, WAYS, inner_steps=2)
    assert_meta_gradients_match_eager(method, monkeypatch)
    assert not low_rank_calls


@pytest.mark.parametrize(
    "run_branch",
    [
        lambda net, x: net.conv2(net.conv2(x)),
        lambda net, x: net.conv2(x) * torch.mean(net.conv2.weight),
        lambda net, x: net.conv2(F.pad(x, (1, 1)))[..., 1:-1],
        lambda net, x: x,
    ],
    ids=["second call", "other operator", "other size", "skipped"],
)
def test_weight_use_that_differs_from_the_trace_matches_eager(run_branch, low_rank_calls, monkeypatch):
    def function(net, x):  # The trace is on two images.
        return net.conv2(net.conv1(x)) if len(x) == 2 else run_branch(net, net.conv1(x))

    assert_meta_gradients_match_eager(fu.MAML(CustomNetwork(function), 72, WAYS, inner_steps=2), monkeypatch)


def test_sequential_runs_as_one_chain(chain_lengths):
    extract_features(make_chain("3x3", ["conv", "norm", "relu", "pool"]), torch.rand(3, 2, 8, 8, dtype=torch.float64))
    assert chain_lengths == [8]


def test_deferred_layer_reads_input_before_it_is_overwritten():
    def function(net, x):
        x = x.clone()
        y = net.norm1(net.conv1(x))
        x.zero_()
        return y

    network, images = CustomNetwork(function).eval(), torch.rand(2, 2, 5, 5)
    with torch.no_grad():
        torch.testing.assert_close(extract_features(network, images), network(images))
    assert supports_fused_path(network)


def test_third_derivatives_match_finite_differences():
    network = make_chain("3x3", ["conv", "norm", "leaky relu", "overlapping pool"])
    images = torch.rand(3, 2, 8, 8, dtype=torch.float64)
    weights = list(network.parameters())
    directions = [torch.randn_like(weight) for weight in weights]

    def compute_directional_derivative(order):
        value = extract_features(network, images).sin().sum()
        for _ in range(order):
            gradients = torch.autograd.grad(value, weights, create_graph=True)
            value = sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions, strict=True))
        return value.item()

    third_derivative = compute_directional_derivative(3)
    second_derivatives = []
    for step in (1e-7, -2e-7):
        for weight, direction in zip(weights, directions, strict=True):
            weight.data += step * direction
        second_derivatives.append(compute_directional_derivative(2))
    assert (second_derivatives[0] - second_derivatives[1]) / 2e-7 == pytest.approx(third_derivative, rel=1e-5)


def test_jacrev_matches_eager():
    network, images = make_chain("3x3", []).eval(), torch.rand(1, 2, 4, 4, dtype=torch.float64)
    expected = torch.func.jacrev(lambda x: network(x).flatten(1))(images)
    torch.testing.assert_close(torch.func.jacrev(lambda x: extract_features(network, x))(images), expected)


def test_bias_before_batch_norm_gets_zero_gradient():
    network = make_chain("3x3", ["conv", "norm"])
    gradients = compute_gradients(
        extract_features(network, torch.rand(3, 2, 8, 8, dtype=torch.float64)).sin().sum(), network
    )
    assert gradients["0.bias"].abs().max() < 1e-10
    assert gradients["4.bias"].abs().max() < 1e-10


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        (torch.rand(2, 4, 8, 8, dtype=torch.float64), RuntimeError, "to have 2 channels, but got 4"),
        (torch.rand(2, 2, 8, 8), RuntimeError, "should be the same"),
        (torch.rand(2, 2, 1, 1, dtype=torch.float64), RuntimeError, "too small"),
        (torch.rand(1, 2, 1, 1, dtype=torch.float64), ValueError, "more than 1 value per channel"),
    ],
)
def test_invalid_input_raises_the_eager_error(images, error, message):
    network = make_chain("3x3", [])
    with pytest.raises(error, match=message):
        extract_features(network, images)
    assert supports_fused_path(network)


def test_stem_matches_eager_with_one_image_per_chunk(monkeypatch):
    monkeypatch.setattr(stem, "_MAX_CHUNK_BYTES", 1)
    assert_maml_matches_eager(make_chain("3x3", []), tasks=2)


@every_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_stem_breaks_max_pool_ties_like_torch(dtype, device):
    # Small integers often tie or equal zero, and are exact in every dtype.
    images = torch.randint(2, (2, 1, 7, 6), device=device).to(dtype)
    network = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()).to(device, dtype)
    for weight in network.parameters():
        weight.data.random_(-1, 2)
    assert_equal(
        *(
            (y.float(), compute_gradients(y.sum(), network))
            for y in (extract_features(network, images), network(images))
        )
    )
    assert supports_fused_path(network)


def make_maml(backbone):
    return fu.MAML(backbone, 2 * 6 * 6, WAYS, inner_steps=1)


def compute_loss(method):
    return method.loss(make_random_task(shape=(2, 6, 6)))


@pytest.mark.parametrize("make_method", [fu.ProtoNet, make_maml])
@pytest.mark.parametrize(("value", "is_fused"), [("0", False), ("1", True)])
def test_environment_variable_disables_fused_path(make_method, value, is_fused, chain_lengths, monkeypatch):
    monkeypatch.setenv("FEWSHOT_UNSUP_FUSED", value)
    compute_loss(make_method(CustomNetwork(add_shortcut_in_place)))
    assert bool(chain_lengths) == is_fused


@pytest.mark.parametrize("make_method", [fu.ProtoNet, make_maml])
@pytest.mark.parametrize("error_type", [KeyError, RuntimeError, NotImplementedError, torch.OutOfMemoryError])
def test_transient_backbone_exception_propagates_after_one_call(make_method, error_type):
    calls = []

    def fail_once(net, x):
        y = net.norm1(net.conv1(x))
        calls.append(None)
        if len(calls) == 1:
            raise error_type("first call")
        return y

    method = make_method(CustomNetwork(lambda net, x: net.conv1(x)))
    compute_loss(method)
    method.backbone.function = fail_once
    with pytest.raises(error_type, match="first call"):
        compute_loss(method)
    assert len(calls) == 1
    assert supports_fused_path(method.backbone)


@pytest.mark.parametrize("make_method", [fu.ProtoNet, make_maml])
def test_failed_allocation_propagates_after_one_call(make_method):
    calls = []
    method = make_method(CustomNetwork(lambda net, x: calls.append(None) or torch.empty(2**60, dtype=torch.uint8)))
    with pytest.raises(RuntimeError, match="allocate"):
        compute_loss(method)
    assert len(calls) == 1


@pytest.mark.parametrize("make_method", [fu.ProtoNet, make_maml])
def test_out_of_memory_error_in_fused_kernel_propagates(make_method, monkeypatch):
    def raise_out_of_memory(*_):
        monkeypatch.undo()
        raise torch.OutOfMemoryError("fused kernel")

    monkeypatch.setattr(chain, "run_block", raise_out_of_memory)
    with pytest.raises(torch.OutOfMemoryError, match="fused kernel"):
        compute_loss(make_method(CustomNetwork(add_shortcut_in_place)))


def test_maml_names_the_deferred_layer_that_rejects_its_input():
    backbone = nn.Sequential(nn.Conv2d(2, 3, 1), nn.ReLU(), nn.Conv2d(4, 2, 1), nn.Flatten())
    with pytest.raises(RuntimeError, match=r"(?s)channels.*'2' \(Conv2d\)"):
        compute_loss(make_maml(backbone))


def test_stored_activation_is_an_ordinary_tensor_in_the_graph():
    activations = []

    def record_activation(net, x):
        activations.append(net.norm1(net.conv1(x)).relu())
        return net.conv2(activations[-1])

    network, images = CustomNetwork(record_activation), torch.rand(3, 2, 5, 5)
    outputs = [extract_features(network, images), network(images)]
    assert [type(activation) for activation in activations] == [torch.Tensor, torch.Tensor]
    torch.testing.assert_close(*activations)
    pairs = zip(outputs, activations, strict=True)
    torch.testing.assert_close(*(torch.autograd.grad(output.sin().sum(), activation) for output, activation in pairs))


def test_activation_stored_before_an_exception_has_its_value():
    def store_and_fail(net, x):
        net.activation = net.conv1(x)
        raise KeyError("after the first layer")

    network, images = CustomNetwork(store_and_fail), torch.rand(3, 2, 5, 5)
    with pytest.raises(KeyError):
        extract_features(network, images)
    torch.testing.assert_close(network.activation, network.conv1(images))


def test_fallback_discards_activations_stored_by_the_first_call():
    def record_and_reverse(net, x):
        net.history.append(net.conv1(x))
        net.by_index[len(net.by_index)] = net.history[-1]
        return GradientReversal.apply(net.history[-1])

    network = CustomNetwork(record_and_reverse)
    network.history, network.by_index = [], {}
    extract_features(network, torch.rand(3, 2, 5, 5))
    assert [type(value) for value in [*network.history, *network.by_index.values()]] == [torch.Tensor, torch.Tensor]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointed_segments_are_recomputed_and_match_eager(use_reentrant):
    calls = []

    def run_segments(net, x):
        layers = [lambda y: calls.append(torch.is_grad_enabled()) or net.conv2(y), net.norm1, F.relu, net.norm2]
        return checkpoint_sequential(layers, 2, net.conv1(x).tanh(), use_reentrant=use_reentrant)

    def compute_results(run, network):
        calls.clear()
        run(network, images).sin().sum().backward()
        return [weight.grad for weight in network.parameters()], network.state_dict(), list(calls)

    network, images = randomize_norms(CustomNetwork(run_segments)), torch.rand(3, 2, 5, 5, dtype=torch.float64)
    expected = compute_results(nn.Module.__call__, copy.deepcopy(network))
    torch.testing.assert_close(compute_results(extract_features, network), expected)
    assert len(calls) == 2


def test_backward_inside_autocast_matches_backward_outside():
    network = fu.Conv4(1, 4)
    with torch.autocast("cpu"):
        losses = [extract_features(network, images).square().sum() for images in [torch.rand(6, 1, 16, 16)] * 2]
        actual = compute_gradients(losses[0], network.convs[1:])
    assert_equal(actual, compute_gradients(losses[1], network.convs[1:]))


def test_jacrev_of_maml_predictions_matches_autograd():
    method, task = make_maml(CustomNetwork(add_shortcut_in_place)).eval(), make_random_task(tasks=1, shape=(2, 6, 6))

    def predict_first_query(query_x):
        return method(task.support_x, task.support_y, query_x)[0, 0]

    expected = torch.autograd.functional.jacobian(predict_first_query, task.query_x)
    torch.testing.assert_close(torch.func.jacrev(predict_first_query)(task.query_x), expected)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # Raised inside torch, on the first use of forward-mode AD.
def test_forward_mode_derivative_matches_eager():
    network, images = make_chain("3x3", ["conv", "norm", "pool"]), torch.rand(3, 2, 8, 8, dtype=torch.float64)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(images, torch.randn_like(images))
        outputs = [extract_features(network, dual), network(dual).flatten(1)]
        torch.testing.assert_close(*(forward_ad.unpack_dual(output).tangent for output in outputs))
