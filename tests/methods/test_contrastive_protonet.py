import pytest
import torch
from helpers import make_random_task
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.methods import ContrastiveProtoNet


def compute_reference_loss(features, labels, temperature, smoothing):
    losses = []
    for index, label in enumerate(labels):
        other_indices = [other for other in range(len(labels)) if other != index]
        same_class = (labels[other_indices] == label).double()
        if same_class.any():
            logits = torch.cosine_similarity(features[index], features[other_indices]) / temperature
            losses.append(nn.functional.cross_entropy(logits, same_class / same_class.sum(), label_smoothing=smoothing))
    return torch.stack(losses).mean()


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_loss_matches_reference_loop(smoothing):
    support, queries = torch.randn(2, 2, 4, 6, dtype=torch.float64)
    # Class 2 has one example, so it has no positive pair.
    task = fu.Task(support, torch.tensor([[0, 1, 2, 0]] * 2), queries, torch.tensor([[1, 1, 0, 1], [0, 0, 0, 1]]))
    tasks = zip(torch.cat([support, queries], 1), torch.cat([task.support_y, task.query_y], 1), strict=True)
    expected = torch.stack([compute_reference_loss(*pair, 0.3, smoothing) for pair in tasks]).mean()
    torch.testing.assert_close(ContrastiveProtoNet(nn.Identity(), 0.3, smoothing).loss(task), expected)


def test_test_time_extractor_is_skipped_in_loss_and_used_in_prediction():
    network, task = fu.Conv4(1, 4).eval(), make_random_task()
    method = ContrastiveProtoNet(nn.Sequential(fu.nn.Resize(16), fu.nn.QuarterTurns(network)))
    torch.testing.assert_close(method.loss(task), ContrastiveProtoNet(network).loss(task))
    images = task.query_x[0]
    expected = torch.cat([network(images.rot90(turns, (2, 3))) for turns in range(4)], dim=1)
    torch.testing.assert_close(method.features(images), expected)
    torch.testing.assert_close(method(*task[:3]), fu.ProtoNet(method.backbone, "cosine")(*task[:3]))
