import io
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fewshot_unsup as fu
from fewshot_unsup.pool import active_learning, linear_head
from fewshot_unsup.pool.active_learning import select_samples
from fewshot_unsup.pool.adaptation import fit_pool_head
from fewshot_unsup.pool.duplicates import find_original_indices
from fewshot_unsup.pool.embedding import fit_embedding
from fewshot_unsup.pool.transductive import TransductivePool
from fewshot_unsup.pool.view_weights import fit_view_weights


def make_blobs(sizes, width=24, noise=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centers = torch.randn(len(sizes), width, generator=generator)
    return centers[labels] + noise * torch.randn(len(labels), width, generator=generator), labels


def embed_features(features):
    return fit_embedding(features, aal_steps=0)(features)


def take_per_class(labels, count):
    return torch.cat([(labels == label).nonzero()[:count, 0] for label in labels.unique()])


def compute_accuracy(logits, labels):
    return (logits.argmax(-1) == labels).float().mean().item()


def run_pipeline(features, seed=0):
    embedding = fit_embedding(features, aal_steps=3, seed=seed)
    pool = embedding.embed_in_batches(features)
    selected = select_samples(pool, 6, seed=seed)
    labels = torch.arange(len(selected)) % 2
    second_round = select_samples(pool, 2, pool[selected], labels, seed=seed)
    adaptation = fit_pool_head(pool, pool[selected], labels, seed=seed)
    return torch.cat([selected, second_round]), adaptation.head(pool), adaptation.validation.logits


@pytest.mark.parametrize("steps", [{"aal_steps": 0}, {"use_lda": False, "aal_steps": 40}])
def test_each_projection_increases_class_separation(steps):
    features, labels = make_blobs([200] * 4, width=48, noise=1.5)

    def measure_separation(**options):
        pool = fit_embedding(features, **options)(features)[:, 0]
        same = labels[:, None] == labels
        return (pool @ pool.T)[same].mean() - (pool @ pool.T)[~same].mean()

    assert measure_separation(**steps) > measure_separation(use_lda=False, aal_steps=0) + 0.1


def test_self_training_improves_accuracy_on_imbalanced_classes():
    features, labels = make_blobs([300, 150, 40], width=48, noise=2.0)
    pool = embed_features(features)
    indices = take_per_class(labels, 2)
    with_pool = fit_pool_head(pool, pool[indices], labels[indices]).head(pool)
    without = fit_pool_head(pool[:0], pool[indices], labels[indices]).head(pool)
    assert compute_accuracy(with_pool, labels) > compute_accuracy(without, labels) + 0.03


def test_dominant_class_is_not_split():
    features, labels = make_blobs([400, 20], noise=1.5)
    pool = embed_features(features)
    indices = torch.cat([torch.arange(19), torch.tensor([400])])
    assert compute_accuracy(fit_pool_head(pool, pool[indices], labels[indices]).head(pool), labels) > 0.94


def test_logistic_regression_reaches_the_minimum_of_its_loss(monkeypatch):
    monkeypatch.setattr(linear_head, "_LOGISTIC_STEPS", 400)
    features, labels = make_blobs([20, 10, 5], width=4, noise=2.0)
    sample_weights = torch.linspace(0.2, 1, 35)
    weights = linear_head.fit_logistic_regression(features, F.one_hot(labels).float(), sample_weights).requires_grad_()
    loss = F.cross_entropy(features @ weights, labels, reduction="none") @ sample_weights
    (loss + linear_head._LOGISTIC_PENALTY / 2 * weights.square().sum()).backward()
    assert weights.grad.abs().max() < 0.01


def test_view_weights_favor_informative_view():
    informative, labels = make_blobs([8] * 4)
    uninformative = make_blobs([32], seed=1)[0]
    views = F.normalize(torch.stack([uninformative - uninformative.mean(0), informative], dim=1), dim=2)
    assert fit_view_weights(views, labels)[1] > 0.9


def test_selection_matches_brute_force_variance_minimization():
    points = F.normalize(make_blobs([12] * 3, width=5)[0], dim=1)
    weights = torch.linspace(0.1, 1, 33)
    kernel = (points @ points.T - 1).exp().double()

    def compute_posterior_variance(observed):
        prior = kernel[observed][:, observed] + active_learning._NOISE_VARIANCE * torch.eye(len(observed))
        explained = kernel[:, observed] @ torch.linalg.solve(prior, kernel[observed])
        return (kernel - explained).diagonal()[3:] @ weights.double()

    observed = [0, 1, 2]
    for _ in range(6):
        observed.append(
            min(set(range(36)) - set(observed), key=lambda row: compute_posterior_variance([*observed, row]))
        )
    assert (active_learning.minimize_posterior_variance(points[3:], points[:3], weights, 6) + 3).tolist() == observed[
        3:
    ]


def test_selection_covers_every_class():
    features, labels = make_blobs([200, 100, 100, 40], noise=0.6)
    assert len(labels[select_samples(embed_features(features), 6)].unique()) == 4


@pytest.mark.parametrize("subsample_size", [3000, 8])
def test_selection_excludes_examples_and_near_duplicates(monkeypatch, subsample_size):
    monkeypatch.setattr(active_learning, "_SUBSAMPLE_SIZE", subsample_size)
    originals, labels = make_blobs([15, 15])
    near_duplicates = originals + 0.02 * make_blobs([30], seed=1)[0]
    pool = embed_features(torch.cat([originals, originals, near_duplicates]))
    labeled = torch.tensor([0, 1, 20, 21])
    labels[21] = -1
    selected = select_samples(pool, 27, pool[labeled], labels[labeled])
    assert sorted((selected % 30).tolist() + labeled.tolist()) == list(range(30))


def test_cross_validation_scores_chance_on_duplicated_noise():
    noise = make_blobs([120], width=64)[0]
    pool = embed_features(torch.cat([noise, noise]))
    indices = torch.cat([torch.arange(60), 120 + torch.arange(60)])
    labels = indices % 3
    adaptation = fit_pool_head(pool, pool[indices], labels)
    assert compute_accuracy(adaptation.head(pool[indices]), labels) > 0.8
    assert compute_accuracy(adaptation.validation.logits, labels) < 0.5
    assert adaptation.head(pool[60:120]).softmax(1).amax(1).mean() < 0.65


def test_flipped_labels_have_highest_loss_and_singleton_is_not_validated():
    features, labels = make_blobs([60, 60, 60, 1])
    pool = embed_features(features)
    indices = take_per_class(labels, 10)
    noisy_labels = labels[indices]
    noisy_labels[[0, 10, 20]] = torch.tensor([1, 2, 0])
    adaptation = fit_pool_head(pool, pool[indices], noisy_labels)
    losses = F.cross_entropy(adaptation.validation.logits, noisy_labels, reduction="none")
    assert adaptation.validation.is_validated.tolist() == [True] * 30 + [False]
    assert sorted(losses[:30].topk(3).indices.tolist()) == [0, 10, 20]


@pytest.mark.parametrize("noise", [1.0, 3.0])
def test_confidence_matches_accuracy(noise):
    features, labels = make_blobs([150] * 4, noise=noise)
    pool = embed_features(features)
    indices = take_per_class(labels, 25)
    logits = fit_pool_head(pool, pool[indices], labels[indices]).head(pool)
    assert logits.softmax(1).amax(1).mean().item() == pytest.approx(compute_accuracy(logits, labels), abs=0.08)


@pytest.mark.parametrize(
    "features",
    [
        torch.eye(2),
        torch.ones(1, 3),
        torch.full((30, 2, 4), 0.1),
        make_blobs([20], width=1)[0],
        make_blobs([20])[0].half(),
    ],
    ids=["two images", "one image", "constant", "one feature", "float16"],
)
def test_degenerate_pools_give_finite_logits(features):
    selected, logits, held_out = run_pipeline(features)
    assert 0 < len(selected) == len(selected.unique())
    assert logits.isfinite().all()
    assert held_out.isfinite().all()


def test_pipeline_is_deterministic_and_preserves_global_rng_state():
    features = make_blobs([30, 30])[0].view(60, 2, 12)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    expected = run_pipeline(features)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])
    with torch.inference_mode(), torch.autocast("cpu"):
        torch.testing.assert_close(run_pipeline(features.clone()), expected)


def test_view_depends_only_on_its_feature_slice():
    features = make_blobs([20, 20])[0]
    embedding = fit_embedding(features, [slice(None), slice(16, None)], aal_steps=0)
    changed = torch.cat([features[:, :16] + 1, features[:, 16:]], dim=1)
    torch.testing.assert_close(embedding(changed)[:, 1], embedding(features)[:, 1])
    assert not torch.allclose(embedding(changed)[:, 0], embedding(features)[:, 0])


@pytest.mark.filterwarnings("ignore")
def test_embedding_and_head_run_in_onnx_runtime():
    runtime = pytest.importorskip("onnxruntime")
    features, labels = make_blobs([20, 20])
    features = features.view(40, 2, 12)
    embedding = fit_embedding(features, aal_steps=0)
    pool = embedding(features)
    model = torch.nn.Sequential(embedding, fit_pool_head(pool, pool[::5], labels[::5]).head).eval()
    file = io.BytesIO()
    torch.onnx.export(model, (features,), file, input_names=["x"], dynamo=False)
    logits = runtime.InferenceSession(file.getvalue()).run(None, {"x": features.numpy()})[0]
    np.testing.assert_allclose(logits, model(features), atol=1e-4)


def test_transductive_pool_uses_queries_and_is_reported_as_transductive():
    features, labels = make_blobs([30] * 3)
    method = TransductivePool(torch.nn.Identity(), aal_steps=2)
    tasks = fu.LabeledTaskSampler(features, labels, ways=3, shots=1, queries=10, batch_size=1)
    result = fu.MetaLearner(method).evaluate(tasks, tasks=3)
    assert result.accuracy > 0.9
    assert "transductive" in str(result)
    support, support_y, queries, _ = (part[0] for part in tasks.draw(0))
    batch_logits = method(support, support_y, queries)
    torch.testing.assert_close(method(support, support_y, queries.flip(0)).flip(0), batch_logits)
    assert not torch.allclose(method(support, support_y, queries[:2]), batch_logits[:2], atol=0.01)
    method.transductive = False
    torch.testing.assert_close(method(support, support_y, queries[:2]), method(support, support_y, queries)[:2])


def test_invalid_arguments_raise_value_error():
    pool = embed_features(make_blobs([20])[0])
    with pytest.raises(ValueError, match="NaN"):
        fit_embedding(torch.tensor([[0.0], [torch.nan]]))
    with pytest.raises(ValueError, match="at least one example of each"):
        fit_pool_head(pool, pool[:2], torch.tensor([0, 2]))
    with pytest.raises(ValueError, match="one PoolEmbedding"):
        select_samples(pool, 1, pool[:2, :, :3], torch.tensor([0, 1]))


def test_fully_labeled_pool_selects_nothing_and_single_class_has_probability_one():
    features, labels = make_blobs([6, 6])
    pool = embed_features(features)
    assert len(select_samples(pool, 3, pool, labels)) == 0
    assert fit_pool_head(pool, pool[:3], labels[:3]).head(pool).softmax(1).eq(1).all()


def test_near_duplicates_are_found_across_batches():
    originals = make_blobs([700], width=200)[0]
    sources = torch.arange(0, 700, 7)
    near_duplicates = originals[sources] + 0.05 * make_blobs([100], width=200, seed=1)[0]
    features = F.normalize(torch.cat([originals, near_duplicates]), dim=1)
    assert find_original_indices(features).tolist() == [*range(700), *sources.tolist()]


def test_selection_with_many_labels_conditions_on_bounded_subset_that_keeps_rare_classes(monkeypatch):
    monkeypatch.setattr(active_learning, "_MAX_CONDITIONING_EXAMPLES", 40)
    cholesky = Mock(wraps=torch.linalg.cholesky)
    monkeypatch.setattr(torch.linalg, "cholesky", cholesky)
    features, labels = make_blobs([500, 100, 60], noise=0.3)
    features = F.normalize(features, dim=1)
    examples = features[[*range(450), 500, 501, 502]]
    candidates = torch.cat([torch.arange(450, 500), torch.arange(503, 660)])
    selected = active_learning.minimize_posterior_variance(features[candidates], examples, torch.ones(207), 1)
    assert labels[candidates[selected]].tolist() == [2]
    assert cholesky.call_args.args[0].shape == (40, 40)


def test_farthest_points_exclude_selected_rows_up_to_rounding():
    points = 1000 + torch.tensor([[0.0], [0.001], [1.0], [5.0], [5.0]]).repeat(10, 1)
    assert active_learning.select_farthest_points(points, points[:1], 5) == [3, 2]


def test_classes_without_labels_lower_confidence():
    features, labels = make_blobs([50] * 10, width=48)

    def measure_predictions(class_count):
        pool = embed_features(features[labels < class_count])
        indices = take_per_class(labels[labels < 4], 2)
        logits = fit_pool_head(pool, pool[indices], labels[indices]).head(pool)
        return logits.softmax(1).amax(1).mean().item(), compute_accuracy(logits, labels[labels < class_count])

    confidence, accuracy = measure_predictions(class_count=4)
    assert confidence == pytest.approx(accuracy, abs=0.1)
    # The labeled examples are the same, so only the pool can reveal the six other classes.
    assert measure_predictions(class_count=10)[0] < confidence - 0.2


def test_bulk_labels_for_some_classes_do_not_lower_accuracy():
    features, labels = make_blobs([200] * 6, width=48, noise=1.8)
    pool = embed_features(features)
    indices = take_per_class(labels, 5)
    logits = fit_pool_head(pool, pool[indices], labels[indices], cross_validate=False).head(pool)
    most_confident = logits[:, :2].topk(120, dim=0).indices.flatten()
    indices = torch.cat([indices, most_confident]).unique()
    bulk_logits = fit_pool_head(pool, pool[indices], labels[indices], cross_validate=False).head(pool)
    assert compute_accuracy(bulk_logits, labels) > compute_accuracy(logits, labels) - 0.01
