"""RidgeRegression, FineTune and TIM, against single-task references."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_equal, compute_gradients, make_labeled_sampler, make_random_task
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.methods import TIM, FineTune, RidgeRegression

BASELINES = {
    "ridge": RidgeRegression,
    "linear": lambda backbone: FineTune(backbone, steps=10),
    "cosine": lambda backbone: FineTune(backbone, "cosine", steps=10),
    "tim": lambda backbone: TIM(backbone, steps=10),
}
every_baseline = pytest.mark.parametrize("name", BASELINES)
LABELS = torch.tensor([0, 2, 1, 0, 0, 2, 0])


def make_features(width=5):
    """Return the support and the queries of two tasks."""
    return torch.randn(2, len(LABELS), width, dtype=torch.float64), torch.randn(2, 6, width, dtype=torch.float64)


@given(st.integers(1, 15), st.floats(0.1, 10), st.booleans())
def test_ridge_regression_matches_scikit_learn(width, regularization, balance_classes):
    support, queries = make_features(width)
    sample_weights = compute_sample_weight("balanced" if balance_classes else None, LABELS.numpy())
    reference = Ridge(regularization, fit_intercept=False)
    expected = [
        torch.tensor(reference.fit(x.numpy(), F.one_hot(LABELS).numpy(), sample_weights).predict(query_x.numpy()))
        for x, query_x in zip(support, queries, strict=True)
    ]
    method = RidgeRegression(nn.Identity(), regularization, balance_classes=balance_classes).double()
    torch.testing.assert_close(method(support, LABELS.expand(2, -1), queries), torch.stack(expected), atol=1e-5, rtol=0)


def test_ridge_regression_gradient_matches_finite_differences():
    method, inputs = RidgeRegression(nn.Identity()).double(), [x.requires_grad_() for x in make_features(9)]
    assert torch.autograd.gradcheck(lambda x, queries: method(x, LABELS.expand(2, -1), queries), inputs)


def run_reference_fine_tune(support, queries, head, balance_classes):
    layer = nn.Linear(support.shape[1], 3).double()
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    if head == "cosine":
        layer.weight.data = F.normalize(torch.stack([F.normalize(support)[k == LABELS].mean(0) for k in range(3)]))

    def compute_logits(x):
        return 10 * F.normalize(x) @ F.normalize(layer.weight).T if head == "cosine" else layer(x)

    mode = "balanced" if balance_classes else None
    class_weights = torch.tensor(compute_class_weight(mode, classes=LABELS.unique().numpy(), y=LABELS.numpy()))
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-3)
    for _ in range(100):
        optimizer.zero_grad()
        F.cross_entropy(compute_logits(support), LABELS, class_weights).backward()
        optimizer.step()
    return compute_logits(queries)


@pytest.mark.parametrize("balance_classes", [False, True])
@pytest.mark.parametrize("head", ["linear", "cosine"])
def test_fine_tune_matches_reference_loop(head, balance_classes):
    support, queries = make_features()
    expected = [run_reference_fine_tune(*task, head, balance_classes) for task in zip(support, queries, strict=True)]
    method = FineTune(nn.Identity(), head, balance_classes=balance_classes)
    torch.testing.assert_close(method(support, LABELS.expand(2, -1), queries), torch.stack(expected))


def run_reference_tim(support, queries):
    support, queries = F.normalize(support), F.normalize(queries)
    prototypes = torch.stack([support[k == LABELS].mean(0) for k in range(3)]).requires_grad_()

    def compute_logits(x):
        return -7.5 * (x[:, None] - prototypes).square().sum(2)

    optimizer = torch.optim.Adam([prototypes], lr=1e-3)
    for _ in range(100):
        conditional = torch.distributions.Categorical(logits=compute_logits(queries))
        marginal = torch.distributions.Categorical(conditional.probs.mean(0))
        loss = 0.1 * F.cross_entropy(compute_logits(support), LABELS) + 0.1 * conditional.entropy().mean()
        optimizer.zero_grad()
        (loss - marginal.entropy()).backward()
        optimizer.step()
    return compute_logits(queries)


def test_tim_matches_reference_loop():
    support, queries = make_features()
    expected = torch.stack([run_reference_tim(*task) for task in zip(support, queries, strict=True)])
    torch.testing.assert_close(TIM(nn.Identity())(support, LABELS.expand(2, -1), queries), expected)


def test_tim_beats_its_initial_prototypes_and_is_reported_as_transductive():
    labels = torch.arange(1000) % 20
    features = torch.randn(20, 32)[labels] + 1.5 * torch.randn(1000, 32)
    sampler = fu.LabeledTaskSampler(features, labels, ways=5, shots=1, queries=15, batch_size=50)
    result = fu.MetaLearner(TIM(nn.Identity())).evaluate(sampler, 50)
    baseline = fu.MetaLearner(TIM(nn.Identity(), transductive=False)).evaluate(sampler, 50)
    assert result.accuracy > baseline.accuracy + 0.02
    assert result.transductive
    assert not baseline.transductive


@every_baseline
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_logits_are_independent_of_grad_mode_and_empty_classes(name, context):
    method, (support, queries) = BASELINES[name](nn.Identity()).double().eval(), make_features()
    expected = method(support, LABELS.expand(2, -1), queries)
    with context():
        logits = method.classify(support.clone(), LABELS.repeat(2, 1), queries.clone(), 5)
    torch.testing.assert_close(logits[..., :3], expected)
    assert logits[..., 3:].isneginf().all()


@every_baseline
def test_every_parameter_gets_finite_gradient_under_autocast(name):
    method = BASELINES[name](fu.Conv4(1, 8))
    with torch.autocast("cpu"):
        loss = method.loss(make_random_task())
    assert all(gradient.isfinite().all() and gradient.any() for gradient in compute_gradients(loss, method).values())


@every_baseline
def test_baseline_trains_adapts_saves_and_exports(name, characters, tmp_path):
    learner, images = fu.MetaLearner(BASELINES[name](fu.Conv4(1, 8)), device="cpu"), characters.test.images[:7]
    learner.fit(make_labeled_sampler(characters.train), steps=1, progress=False)
    classifier = learner.adapt(images, LABELS)
    expected = classifier.predict(images).probabilities
    classifier.save(tmp_path / "a.fsu")
    assert_equal(fu.Classifier.load(tmp_path / "a.fsu", device="cpu").predict(images).probabilities, expected)
    classifier.export(tmp_path / "a.pt2")
    assert (tmp_path / "a.pt2").stat().st_size > 0
