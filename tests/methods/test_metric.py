import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fewshot_unsup as fu


@given(st.lists(st.integers(0, 3), max_size=8), st.sampled_from(["euclidean", "cosine"]), st.floats(0.05, 5))
def test_protonet_matches_reference_loop(extra_labels, distance, temperature):
    labels = torch.tensor([*extra_labels, 0, 1, 2, 3])
    support, queries = torch.randn(len(labels), 5).double(), torch.randn(3, 5).double()
    score = {"euclidean": lambda a, b: -((a - b) ** 2).sum(), "cosine": lambda a, b: a @ b / a.norm() / b.norm()}
    expected = [[score[distance](q, support[labels == k].mean(0)) / temperature for k in range(4)] for q in queries]
    logits = fu.ProtoNet(torch.nn.Identity(), distance, temperature)(support, labels, queries)
    torch.testing.assert_close(logits, torch.tensor(expected))


def test_empty_class_is_never_predicted():
    logits = fu.ProtoNet(torch.nn.Identity())(torch.tensor([[5.0], [9.0]]), torch.tensor([0, 2]), torch.zeros(1, 1))
    assert logits.tolist() == [[-25, -torch.inf, -81]]


def test_distances_stay_accurate_far_from_the_origin():
    support = torch.tensor([[10_000.0], [10_001.0]])
    logits = fu.ProtoNet(torch.nn.Identity())(support, torch.tensor([0, 1]), support[:1] + 0.25)
    assert logits[0].tolist() == pytest.approx([-0.0625, -0.5625])


imbalanced_labels = st.lists(st.integers(0, 2), max_size=12).map(lambda extra: torch.tensor([*extra, 0, 1, 2]))
SCORES = {
    "euclidean": lambda queries, support: -(torch.cdist(queries, support) ** 2),
    "cosine": lambda queries, support: torch.cosine_similarity(queries[:, None], support, 2),
    "dot": lambda queries, support: queries @ support.T,
}


@given(imbalanced_labels, st.sampled_from(list(SCORES)))
def test_matching_net_sums_attention_by_class(labels, attention):
    support, queries = torch.randn(len(labels), 5).double(), torch.randn(4, 5).double()
    expected = (SCORES[attention](queries, support) / 0.7).softmax(1) @ torch.eye(3).double()[labels]
    logits = fu.MatchingNet(torch.nn.Identity(), attention, 0.7)(support, labels, queries)
    torch.testing.assert_close(logits.softmax(1), expected)


def test_matching_net_logit_of_distant_class_does_not_underflow():
    method = fu.MatchingNet(torch.nn.Identity(), temperature=1)
    assert method(torch.tensor([[0.0], [100.0]]), torch.tensor([0, 1]), torch.zeros(1, 1)).tolist() == [[0, -10_000]]


@given(imbalanced_labels, st.sampled_from(["euclidean", "cosine"]))
def test_nearest_neighbor_predicts_label_of_nearest_example(labels, distance):
    support, queries = torch.randn(len(labels), 5).double(), torch.randn(9, 5).double()
    logits = fu.NearestNeighbour(torch.nn.Identity(), distance)(support, labels, queries)
    assert torch.equal(logits.argmax(1), labels[SCORES[distance](queries, support).argmax(1)])


@given(imbalanced_labels, st.floats(0.05, 3))
def test_infinite_mixture_matches_reference_loop(labels, variance):
    support, queries = 2 * torch.randn(len(labels), 2).double(), torch.randn(4, 2).double()
    means = torch.stack([support[labels == k].mean(0) for k in range(3)])
    threshold = -2 * variance * math.log(0.1) + 2 * variance * math.log(1 + means.var(0).mean() / variance)
    expected = []
    for k, mean in enumerate(means):
        points, centers = support[labels == k], mean[None]
        for point in sorted(points, key=lambda point: -(point - mean).norm()):
            if ((centers - point) ** 2).sum(1).min() > threshold:
                centers = torch.cat([centers, point[None]])
        responsibilities = (SCORES["euclidean"](points, centers) / (2 * variance)).softmax(1)
        centers = (responsibilities.T @ points / responsibilities.sum(0)[:, None])[responsibilities.sum(0) > 1e-3]
        expected.append(SCORES["euclidean"](queries, centers).amax(1) / (2 * variance))
    logits = fu.InfiniteMixturePrototypes(torch.nn.Identity(), variance=variance).double()(support, labels, queries)
    torch.testing.assert_close(logits, torch.stack(expected, 1), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    "method_type", [fu.ProtoNet, fu.MatchingNet, fu.NearestNeighbour, fu.InfiniteMixturePrototypes]
)
def test_selector_argument_equals_selecting_features_first(method_type):
    selector, labels = fu.AttentionalFeatureSelector(), torch.arange(12) % 3
    support, queries = torch.randn(12, 5).double(), torch.randn(4, 5).double()
    selected_support, selected_queries = selector.select(support, labels, queries, by_means=method_type is fu.ProtoNet)
    torch.testing.assert_close(
        method_type(torch.nn.Identity(), selector=selector).double()(support, labels, queries),
        method_type(torch.nn.Identity()).double()(selected_support, labels, selected_queries),
    )


@pytest.mark.parametrize(
    "method_type", [fu.ProtoNet, fu.MatchingNet, fu.NearestNeighbour, fu.InfiniteMixturePrototypes]
)
def test_extra_empty_classes_do_not_change_logits(method_type):
    """On a GPU the loss bounds the number of classes instead of counting them."""
    method, labels = method_type(torch.nn.Identity()), torch.arange(12)[None] % 3
    support, queries = 3 * torch.randn(1, 12, 5), torch.randn(1, 4, 5)
    padded_logits = method.classify(support, labels, queries, 12)
    torch.testing.assert_close(padded_logits[..., :3], method.classify(support, labels, queries, 3))
    assert padded_logits[..., 3:].isneginf().all()
