import pytest
import torch
from helpers import assert_equal, copy_state, make_aal_sampler
from torch import nn

import fewshot_unsup as fu


@pytest.mark.parametrize("shape", [(6, 4, 3, 3), (12, 1, 2, 2), (5, 9)])
def test_update_has_singular_vectors_of_gradient(shape):
    weight = nn.Parameter(torch.randn(shape, dtype=torch.float64))
    optimizer, velocity = fu.nn.Muon([weight], lr=0.1, momentum=0.8), 0
    for _ in range(3):
        weight.grad = torch.randn_like(weight)
        velocity = 0.8 * velocity + weight.grad
        left, _, right = torch.linalg.svd((weight.grad + 0.8 * velocity).flatten(1), full_matrices=False)
        normalized = weight.detach() / weight.detach().flatten(1).square().sum(1).mean().sqrt()
        optimizer.step()
        singular_values = left.T @ (normalized - weight.detach()).flatten(1) @ right.T / 0.1
        torch.testing.assert_close(singular_values, singular_values.diag().diag())
        assert 0.65 < singular_values.diag().min() <= singular_values.diag().max() < 1.25


def test_vector_gets_weight_decay_and_update_of_norm_lr():
    vector, zero_gradient_vector = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2))
    vector.grad, zero_gradient_vector.grad = torch.tensor([30.0, 40.0]), torch.zeros(2)
    fu.nn.Muon([{"params": [vector], "weight_decay": 0.5}, {"params": [zero_gradient_vector]}], lr=0.1).step()
    assert vector.tolist() == pytest.approx([0.95 - 0.06, 0.95 - 0.08])
    assert zero_gradient_vector.tolist() == [1, 1]


def test_loaded_learner_resumes_identically(characters, tmp_path):
    learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(1, 8)), lr=0.03, optimizer="muon")
    learner.fit(make_aal_sampler(characters.train.images), steps=2, progress=False)
    learner.save(tmp_path / "a.fsu")
    loaded = fu.MetaLearner.load(tmp_path / "a.fsu")
    assert type(loaded.optimizer) is fu.nn.Muon
    for trained in (learner, loaded):
        trained.fit(make_aal_sampler(characters.train.images), steps=2, progress=False)
    assert_equal(copy_state(loaded.method), copy_state(learner.method))
