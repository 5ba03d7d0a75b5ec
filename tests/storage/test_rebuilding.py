"""A saved model loads with the same structure and outputs, or raises `ValueError`."""

import numpy as np
import pytest
import torch
import torchvision
from helpers import assert_equal, make_aal_sampler
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fewshot_unsup as fu


def assert_round_trip(method, examples, path, /, **load_options):
    classifier = fu.MetaLearner(method).adapt(*examples)
    classifier.save(path / "a.fsu")
    loaded = fu.Classifier.load(path / "a.fsu", **load_options)
    assert_equal(loaded.predict(examples[0]).probabilities, classifier.predict(examples[0]).probabilities)
    return loaded


def make_reflect_padded_conv4():
    backbone = fu.Conv4(1, 8)
    backbone.convs[0].padding_mode = "reflect"
    return backbone


def make_tanh_backbone():
    return nn.Sequential(nn.Flatten(), nn.Tanh())


def make_resnet(size=None):
    return fu.Pretrained(torchvision.models.resnet.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4), size=size)


class ScaledMethod(fu.methods.MetricMethod):
    def __init__(self, scale):
        super().__init__(nn.Flatten())
        self.scale = scale

    def compare(self, support, labels, queries, ways):
        return self.scale * queries @ fu.nn.class_means(support, labels, ways).mT


MISMATCHES = {
    "an edited Conv4": (lambda: fu.ProtoNet(make_reflect_padded_conv4()), dict, "other outputs"),
    "another size": (lambda: fu.ProtoNet(make_resnet(24)), lambda: {"backbone": make_resnet()}, "other outputs"),
    "another distance": (
        lambda: fu.ProtoNet(make_tanh_backbone(), "cosine"),
        lambda: {"method": fu.ProtoNet(make_tanh_backbone())},
        "distance: 'cosine', not 'euclidean'",
    ),
    "a subclass's setting": (lambda: ScaledMethod(1), lambda: {"method": ScaledMethod(2)}, "other outputs"),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_load_accepts_matching_model_and_raises_value_error_for_mismatch(name, examples, tmp_path):
    make_method, make_mismatched_options, message = MISMATCHES[name]
    assert_round_trip(make_method(), examples, tmp_path, method=make_method())
    fu.MetaLearner(make_method()).save(tmp_path / "unfitted.fsu")
    for kind, file in [(fu.Classifier, "a.fsu"), (fu.MetaLearner, "unfitted.fsu")]:
        with pytest.raises(ValueError, match=message):
            kind.load(tmp_path / file, **make_mismatched_options())


def test_layers_keep_their_settings_and_dtype(examples, tmp_path):
    norm = nn.BatchNorm1d(4, eps=0.1)
    if "bias" in nn.BatchNorm1d.__init__.__code__.co_varnames:  # From torch 2.12.
        norm = nn.BatchNorm1d(4, eps=0.1, bias=False)
    backbone = nn.Sequential(nn.Flatten(2), nn.Linear(256, 4), nn.Flatten(), norm).double()
    assert repr(assert_round_trip(fu.ProtoNet(backbone), examples, tmp_path).method.backbone) == repr(backbone)


def test_network_with_versioned_state_dict_loads(examples, tmp_path):
    def make_mnasnet():
        return fu.Pretrained(torchvision.models.MNASNet(0.1, num_classes=2))

    assert_round_trip(fu.ProtoNet(make_mnasnet()), examples, tmp_path, backbone=make_mnasnet())


def test_tied_layers_and_weights_stay_tied(examples, tmp_path):
    shared, tied = nn.Linear(4, 4), nn.Linear(4, 4)
    tied.weight = shared.weight
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(256, 4), shared, nn.ReLU(), shared, tied)
    loaded = assert_round_trip(fu.ProtoNet(backbone), examples, tmp_path).method.backbone
    assert loaded[2] is loaded[4]
    assert loaded[5].weight is loaded[2].weight
    assert loaded[5].bias is not loaded[2].bias


def test_backbone_that_is_stochastic_in_eval_mode_loads(examples, tmp_path):
    class NoisyBackbone(nn.Flatten):
        def forward(self, x):
            return nn.functional.dropout(super().forward(x), training=True)

    fu.MetaLearner(fu.ProtoNet(NoisyBackbone())).save(tmp_path / "a.fsu")
    assert isinstance(fu.MetaLearner.load(tmp_path / "a.fsu", backbone=NoisyBackbone()).method.backbone, NoisyBackbone)


@given(st.floats(0, 0.999), st.sampled_from([1, 4096]))
def test_flipped_bits_at_any_offset_raise_value_error(tmp_path_factory, relative_offset, length):
    path = tmp_path_factory.mktemp("damaged") / "a.fsu"
    fu.MetaLearner(fu.ProtoNet(fu.Conv4(1, 8))).adapt(torch.rand(4, 1, 16, 16), [*"aabb"]).save(path)
    data = np.fromfile(path, np.uint8)
    data[int(relative_offset * len(data)) :][:length] ^= 1
    data.tofile(path)
    with pytest.raises(ValueError, match=r"damaged|should hold|format version"):
        fu.Classifier.load(path)


def test_numpy_scalars_train_and_save(tmp_path):
    images = torch.rand(9, 1, 16, 16)
    method = fu.ProtoNet(fu.Conv4(np.int64(1), np.int32(8)), temperature=np.float32(2))
    learner = fu.MetaLearner(method, lr=np.float32(1e-3))
    for _ in range(2):
        tasks = make_aal_sampler(images, ways=np.int64(3), seed=np.int64(1))
        learner.fit(tasks, steps=np.int64(2), checkpoint=tmp_path / "a.fsu", progress=False)
    assert fu.MetaLearner.load(tmp_path / "a.fsu").history.steps == 2
    assert fu.recipes.pretrain(images, "photo", steps=1, seed=np.int64(1), progress=False).history.steps == 1
