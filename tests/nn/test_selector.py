import pandas as pd
import pytest
import torch
from helpers import every_device
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_wine
from torch.utils.flop_counter import FlopCounterMode

import fewshot_unsup as fu
from fewshot_unsup import AttentionalFeatureSelector as Selector
from fewshot_unsup.nn.feature_selection.model_averaging import _LeaveOneOut
from fewshot_unsup.nn.functional import compute_balanced_weights
from fewshot_unsup.sampling import BooleanTaskSampler


def compute_reference_weights(x, y, repetitions, temperature, dispersion, rescale, power, attention, spread_floor):
    def compute_mean(values):
        return torch.stack([values[y == label].mean(0) for label in set(y.tolist())]).mean(0)

    z = (x - compute_mean(x)) / (compute_mean((x - compute_mean(x)) ** 2).sqrt() + spread_floor)
    for label in set(y.tolist()):
        rows = z[y == label]
        for _ in range(repetitions):
            keys = rows / rows.norm(dim=1, keepdim=True) if attention == "cosine" else rows
            rows = torch.softmax(keys @ keys.T / temperature, dim=1) @ rows
        z[y == label] = rows
    scores = (
        compute_mean((z - compute_mean(z)).abs())
        if dispersion == "mad"
        else compute_mean((z - compute_mean(z)) ** 2).sqrt()
    )
    if rescale:
        scores = (scores - scores.min() + 1e-4) / (scores.max() - scores.min() + 1e-4)
    return scores**power


options = st.fixed_dictionaries(
    {
        "repetitions": st.integers(0, 4),
        "temperature": st.floats(0.3, 2),
        "dispersion": st.sampled_from(["mad", "std"]),
        "rescale": st.booleans(),
        "power": st.sampled_from([0.5, 1, 3]),
        "attention": st.sampled_from(["dot", "cosine"]),
        "spread_floor": st.sampled_from([0, 0.1]),
    }
)
label_rows = st.lists(st.lists(st.sampled_from([-7, 0, 3, 10**12]), min_size=11, max_size=11), min_size=1, max_size=4)


@given(label_rows, st.integers(1, 6), options)
def test_weights_match_reference_loop(labels, width, options):
    labels = torch.tensor(labels)
    labels[:, 0] = 99
    features = torch.randn(*labels.shape, width, dtype=torch.float64)
    expected = torch.stack([compute_reference_weights(x, y, **options) for x, y in zip(features, labels, strict=True)])
    selector = Selector(**options)
    torch.testing.assert_close(selector(features, labels), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(selector(features[0], labels[0]), expected[0], atol=1e-5, rtol=0)
    torch.testing.assert_close(selector(features[None], labels[None]), expected[None], atol=1e-5, rtol=0)


@pytest.mark.parametrize("power", [1, None])
def test_selector_is_twice_differentiable(power):
    features, labels = torch.randn(2, 7, 3, dtype=torch.float64, requires_grad=True), torch.randint(3, (2, 7))
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x: Selector(2, temperature=2, power=power)(x, labels), [features])


@every_device
def test_top_k_selects_active_parity_bits(device):
    sampler = BooleanTaskSampler(10, 3, repeats=20, batch_size=50)
    task, active = sampler.draw(0).to(device), sampler.active_bits(0)
    selected = Selector(top_k=3)(*task[:2]).cpu()
    assert selected.sum(1).tolist() == [3] * 50
    assert selected.gather(1, active).mean() > 0.99


@pytest.mark.parametrize(("active", "min_accuracy"), [(2, 0.95), (3, 0.97), (4, 0.99)])
def test_default_selector_solves_parity(active, min_accuracy):
    method = fu.MatchingNet(torch.nn.Identity(), selector=Selector())
    assert fu.MetaLearner(method).evaluate(BooleanTaskSampler(10, active, batch_size=100), 500).accuracy > min_accuracy


def test_weights_are_invariant_to_units_and_constant_features():
    features, labels = (part[0] for part in BooleanTaskSampler(6, 2).draw(0)[:2])
    padded = torch.cat([features * torch.logspace(-3, 3, 6), torch.tensor([[0, 0.1, 1e6 / 3]]).expand(20, 3)], 1)
    expected = torch.cat([Selector()(features, labels), torch.zeros(3)])
    torch.testing.assert_close(Selector()(padded, labels), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("power", [0.5, None])
@pytest.mark.parametrize("dispersion", ["mad", "std"])
@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (torch.randn(5, 4), torch.arange(5)),
        (torch.randn(1, 4), torch.arange(1)),
        (torch.randn(6, 1), torch.arange(6) % 2),
        (torch.full((6, 3), 0.3), torch.arange(6) % 2),
    ],
    ids=["one shot", "one row", "one feature", "all constant"],
)
def test_uninformative_support_gives_equal_weights_and_finite_gradients(features, labels, dispersion, power):
    features = features.clone().requires_grad_()
    selector = Selector(dispersion=dispersion, power=power)
    assert selector(features, labels).tolist() == [1] * features.shape[1]
    assert (
        torch.autograd.grad(selector.select(features, labels, features)[1].square().sum(), features)[0].isfinite().all()
    )


def test_flops_are_proportional_to_squared_class_sizes():
    labels = torch.cat([torch.zeros(200), torch.arange(1, 1001).repeat(2)]).long()
    with FlopCounterMode(display=False) as counter:
        Selector(1, power=1)(torch.randn(len(labels), 4), labels)
    assert counter.get_total_flops() == 2 * 2 * 4 * (200**2 + 1000 * 2**2)


def test_invalid_shape_or_top_k_raises_value_error():
    with pytest.raises(ValueError, match="one label for each row"):
        Selector()(torch.rand(4, 3), torch.arange(3))
    with pytest.raises(ValueError, match="top_k=5 is more than the 3 features"):
        Selector(top_k=5)(torch.rand(4, 3), torch.arange(4))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_value_raises_or_propagates_to_training_loss(value):
    features, labels = torch.randn(6, 3), torch.arange(6) % 2
    features[4, 1] = value
    with pytest.raises(ValueError, match=rf"{value} at index \(4, 1\)"):
        Selector()(features, labels)
    method = fu.MatchingNet(torch.nn.Identity(), selector=Selector())
    task = fu.Task(features[None].requires_grad_(), labels[None], torch.randn(1, 6, 3), labels[None])
    assert method.loss(task).isnan()


def test_scaling_is_invariant_to_duplicating_a_class():
    features, labels = torch.randn(8, 5, dtype=torch.float64), torch.arange(8) // 4
    rows = [*range(8), *range(4), *range(4)]
    selector = Selector(power=1)
    torch.testing.assert_close(selector.scaling(features[rows], labels[rows]), selector.scaling(features, labels))


def test_leave_one_out_matches_reference_loop():
    labels = torch.tensor([0, 0, 0, 0, 1, 1, 2, 2, 2])
    sample_weights = compute_balanced_weights(labels, torch.float64)[:, None]
    x = torch.randn(9, 3, dtype=torch.float64)
    x -= (sample_weights * x).sum(0)
    validator = _LeaveOneOut(x, labels, sample_weights)
    _, scores = validator.compute_between_class_std()
    expected = 0
    by_temperature = 0
    for index, label in enumerate(labels):
        classes = [x[(labels == k) & (torch.arange(9) != index)] for k in range(3)]
        std = torch.stack([rows.mean(0) for rows in classes]).std(0, unbiased=False)
        torch.testing.assert_close(scores[index], std)
        attention = torch.stack([(-4 * ((rows - x[index]) * std).square().sum(1)).exp().mean() for rows in classes])
        expected += (
            sample_weights[index, 0] * (attention[label] / attention.sum() + 0.02).log() / sample_weights.square().sum()
        )
        distances = torch.stack([((rows.mean(0) - x[index]) * std).square().sum() for rows in classes])
        probabilities = torch.stack([(-logit_scale * distances).softmax(0)[label] for logit_scale in (4, 16, 64)])
        by_temperature += sample_weights[index, 0] * (probabilities + 0.02).log() / sample_weights.square().sum()
    torch.testing.assert_close(validator.score_by_attention(scores)[1], expected)
    torch.testing.assert_close(validator.score_by_means(scores)[0], by_temperature.logsumexp(0))


@pytest.mark.parametrize("count", [12, 150])
def test_scaling_is_independent_of_other_tasks_and_row_order(count):
    features, labels = torch.randn(3, count, 4, dtype=torch.float64), torch.randint(3, (3, count))
    order = torch.randperm(count)
    centers, scales = Selector().scaling(features, labels)
    torch.testing.assert_close(Selector().scaling(features[1, order], labels[1, order]), (centers[1], scales[1]))


def test_one_shot_support_leaves_features_unchanged():
    support, queries = torch.randn(4, 3), torch.randn(2, 3)
    torch.testing.assert_close(Selector().select(support, torch.arange(4), queries), (support, queries))


def compute_accuracy(method, task):
    return (method(*task[:3]).argmax(2) == task.query_y).float().mean().item()


def test_default_beats_prototypes_on_table_with_noise_columns():
    table, labels = map(torch.as_tensor, load_wine(return_X_y=True))
    table = torch.cat([(table - table.mean(0)) / table.std(0), torch.randn(len(table), 60)], 1).float()
    task = fu.LabeledTaskSampler(table, labels, ways=3, shots=5, queries=10, batch_size=100).draw(0)
    with_selector = fu.MatchingNet(torch.nn.Identity(), selector=Selector())
    assert compute_accuracy(with_selector, task) > compute_accuracy(fu.ProtoNet(torch.nn.Identity()), task) + 0.05


def test_default_keeps_accuracy_when_all_features_are_relevant():
    labels = torch.arange(2000) // 20
    table = (0.7 * torch.randn(100, 32)[labels] + torch.randn(2000, 32)) * torch.linspace(0.5, 1.5, 32)
    task = fu.LabeledTaskSampler(table, labels, ways=5, shots=3, queries=10, batch_size=200).draw(0)
    baseline, default, published = (
        compute_accuracy(fu.MatchingNet(torch.nn.Identity(), selector=selector), task)
        for selector in (None, Selector(), Selector(power=1))
    )
    assert default > baseline - 0.005 > published


def test_default_keeps_protonet_accuracy_on_many_weak_features():
    labels = torch.arange(4000) // 100
    table = 0.15 * torch.randn(40, 512)[labels] + torch.randn(4000, 512)
    task = fu.LabeledTaskSampler(table, labels, ways=8, shots=20, queries=20, batch_size=20).draw(0)
    baseline, default = (
        compute_accuracy(fu.ProtoNet(torch.nn.Identity(), selector=s), task) for s in (None, Selector())
    )
    assert default > baseline - 0.005


def test_selector_accepts_data_frames_and_string_labels():
    frame = pd.DataFrame({"a": [0.5, 1, 2, 3, 4, 9], "b": [True, False, True, True, True, False], "c": range(6)})
    names = pd.Series(["oak", "elm", "oak", "ash", "elm", "ash"], dtype="category")
    features, labels = torch.tensor(frame.to_numpy(float)), torch.tensor([2, 1, 2, 0, 1, 0])
    torch.testing.assert_close(Selector()(frame, names), Selector()(features, labels))
    torch.testing.assert_close(
        Selector().select(frame, list(names), frame), Selector().select(features, labels, features)
    )
    with pytest.raises(ValueError, match="the support's columns"):
        Selector().select(frame, names, frame[["c", "b", "a"]])
    with pytest.raises(ValueError, match="table of numbers"):
        Selector()(frame.assign(a=names), names)
    with pytest.raises(ValueError, match="got nan"):
        Selector()(frame, ["oak", "elm", "oak", "ash", "elm", float("nan")])
