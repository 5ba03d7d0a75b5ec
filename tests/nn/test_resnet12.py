import pytest
import torch
import torch.nn.functional as F
from helpers import METHODS, assert_equal, every_method, make_random_task

import fewshot_unsup as fu

SMALL_WIDTHS = (2, 3, 4, 6)


def test_parameter_count_matches_published_architecture():
    # As counted in the few-shot literature: 12.4 million weights, and 640 features.
    with torch.device("meta"):
        network = fu.ResNet12()
        assert network(torch.empty(2, 3, 84, 84)).shape == (2, 640)
    assert sum(weight.numel() for weight in network.parameters()) == 12_424_320


def test_forward_matches_activation_before_pooling():
    network = fu.ResNet12(3, SMALL_WIDTHS).double()
    x = images = torch.rand(4, 3, 21, 34, dtype=torch.float64)
    for block in network.blocks:
        hidden = F.leaky_relu(block.second(F.leaky_relu(block.first(x), 0.1)), 0.1)
        x = F.max_pool2d(F.leaky_relu(block.third(hidden) + block.shortcut(x), 0.1), 2)
    torch.testing.assert_close(network(images), F.adaptive_avg_pool2d(x, 1).flatten(1))


@every_method
def test_every_method_trains_and_saves_resnet12(name, tmp_path):
    learner = fu.MetaLearner(METHODS[name](fu.ResNet12(1, SMALL_WIDTHS), SMALL_WIDTHS[-1]))
    weight = learner.method.backbone.blocks[0].first[0].weight
    initial_weight = weight.detach().clone()
    task = make_random_task()
    learner.fit([task], steps=1, progress=False)
    assert not torch.equal(weight, initial_weight)
    classifier = learner.adapt(task.support_x[0], task.support_y[0])
    classifier.save(tmp_path / "a.fsu")
    loaded = fu.Classifier.load(tmp_path / "a.fsu")
    assert_equal(loaded.predict(task.query_x[0]).probabilities, classifier.predict(task.query_x[0]).probabilities)


def test_invalid_widths_or_channels_raise_value_error():
    with pytest.raises(ValueError, match="four blocks"):
        fu.ResNet12(widths=64)
    with pytest.raises(ValueError, match=r"ResNet12\(channels=1\)"):
        fu.ResNet12(3, SMALL_WIDTHS)(torch.rand(2, 1, 16, 16))
