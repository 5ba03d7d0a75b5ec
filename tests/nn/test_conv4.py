import copy

import pytest
import torch
from helpers import compute_gradients
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.nn.features import extract_features
from fewshot_unsup.nn.stateless.functional_call import bind_backbone


def make_random_conv4(channels, width):
    """Return a Conv4 with some negative batch norm scales, for which pooling and normalization do not commute."""
    backbone = fu.Conv4(channels, width).double()
    for norm in backbone.norms:
        nn.init.normal_(norm.weight), nn.init.normal_(norm.bias, 0.3, 0.3)
    return backbone


@pytest.mark.parametrize(("channels", "size", "features"), [(1, 28, 64), (3, 84, 1600)])
def test_conv4_matches_published_architecture(channels, size, features):
    backbone, blocks = make_random_conv4(channels, 64), []
    for conv, norm in zip(backbone.convs, backbone.norms, strict=True):
        biased = nn.Conv2d(conv.in_channels, 64, 3, padding=1).double()
        biased.weight = conv.weight
        blocks += [biased, norm, nn.ReLU(), nn.MaxPool2d(2)]
    images = torch.rand(3, channels, size, size, dtype=torch.float64)
    assert backbone(images).shape == (3, features)
    torch.testing.assert_close(backbone(images), nn.Sequential(*blocks, nn.Flatten())(images))


@given(st.sampled_from([1, 3]), st.integers(16, 37), st.integers(16, 37), st.booleans(), st.booleans())
def test_fused_path_matches_forward(channels, height, width, training, image_gradients):
    fused = make_random_conv4(channels, 4)
    fused(torch.rand(4, channels, 16, 16, dtype=torch.float64))
    eager = copy.deepcopy(fused.train(training))
    images = torch.rand(3, channels, height, width, dtype=torch.float64, requires_grad=image_gradients)
    leaves = [images] * image_gradients
    results = [
        (features, torch.autograd.grad(features.sin().sum(), [*leaves, *network.parameters()]), network.state_dict())
        for network, features in [(fused, extract_features(fused, images)), (eager, eager(images))]
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("value", [torch.nan, -torch.nan])
def test_nan_propagates_only_to_its_own_features(value):
    images = torch.rand(2, 1, 16, 16)
    images[0, 0, 5, 5] = value
    assert extract_features(fu.Conv4(1, 4).eval(), images).isnan().any(1).tolist() == [True, False]


@pytest.mark.parametrize("offset", [0, 100])
def test_fused_path_is_accurate_in_float32_on_low_contrast_images(offset):
    exact = fu.Conv4(1, 8).double()
    images = offset + 0.05 * torch.rand(8, 1, 28, 28, dtype=torch.float64)
    torch.testing.assert_close(
        extract_features(copy.deepcopy(exact).float(), images.float()).double(), exact(images), atol=0.01, rtol=0
    )


def test_bfloat16_gradients_align_with_float32():
    backbone, images = fu.Conv4(1, 16), torch.rand(16, 1, 28, 28)
    with torch.autocast("cpu"):
        features = extract_features(backbone, images)
    assert features.dtype == torch.float32
    approximate, exact = (compute_gradients(f.square().mean(), backbone) for f in (features, backbone(images)))
    assert all(torch.cosine_similarity(approximate[name].flatten(), exact[name].flatten(), 0) > 0.9 for name in exact)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 3, 28, 28), r"Conv4\(channels=3\)"), ((2, 1, 8, 28), "at least 16x16"), ((2, 28, 28, 1), "come last")],
)
def test_invalid_image_shape_raises_value_error(shape, message):
    for run in (fu.Conv4(1), lambda x: extract_features(fu.Conv4(1), x)):
        with pytest.raises(ValueError, match=message):
            run(torch.rand(shape))


@pytest.mark.parametrize(
    "modify_backbone",
    [
        lambda backbone: backbone.norms.__setitem__(1, nn.GroupNorm(2, 4)),
        lambda backbone: backbone.convs.__setitem__(3, nn.Conv2d(4, 4, 1)),
        lambda backbone: backbone.convs[2].register_forward_hook(lambda module, inputs, output: output.sin()),
        torch.func.replace_all_batch_norm_modules_,
    ],
)
def test_modified_conv4_matches_forward(modify_backbone):
    backbone, images = fu.Conv4(1, 4), torch.rand(6, 1, 16, 16)
    modify_backbone(backbone)
    weights = {name: weight[None] for name, weight in backbone.named_parameters()}
    torch.testing.assert_close(extract_features(backbone, images), backbone(images), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        bind_backbone(backbone, images[None])(weights, None)[0][0], backbone(images), atol=1e-4, rtol=0
    )


def test_second_derivatives_match_with_and_without_deterministic_mode():
    backbone, images = make_random_conv4(1, 4), torch.rand(5, 1, 19, 16, dtype=torch.float64)

    def compute_second_derivatives(features):
        gradients = torch.autograd.grad(features.sin().sum(), list(backbone.parameters()), create_graph=True)
        return compute_gradients(sum(gradient.square().sum() for gradient in gradients), backbone)

    expected = compute_second_derivatives(backbone(images))
    torch.testing.assert_close(compute_second_derivatives(extract_features(backbone, images)), expected)
    torch.use_deterministic_algorithms(True)
    try:
        torch.testing.assert_close(compute_second_derivatives(extract_features(backbone, images)), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_hook_on_enclosing_sequential_is_called():
    backbone = nn.Sequential(fu.Conv4(1, 4))
    backbone.register_forward_hook(lambda module, inputs, output: output + 100)
    assert extract_features(backbone, torch.rand(3, 1, 16, 16)).min() >= 100
