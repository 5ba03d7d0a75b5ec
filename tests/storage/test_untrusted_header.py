"""An edited header with a valid checksum cannot make `load` read other files or allocate without bound."""

import pytest
import torch
from storage import format_cases as cases
from storage.headers import edit_header
from torch import nn

import fewshot_unsup as fu


def make_pretrained_method():
    return fu.ProtoNet(fu.Pretrained("test_resnet", size=32, weights=False))


def edit_arguments(path, submodule, changes):
    with edit_header(path) as contents:
        arguments = contents["model"]["structure"]["arguments"]
        (arguments[submodule]["arguments"] if submodule else arguments).update(changes)


@pytest.mark.parametrize("weights", [True, "other.safetensors"])
def test_header_that_requests_weights_raises_value_error_before_building(weights, tmp_path, monkeypatch):
    fu.MetaLearner(make_pretrained_method()).save(tmp_path / "a.fsu")
    edit_arguments(tmp_path / "a.fsu", "backbone", {"weights": weights})
    monkeypatch.setattr("fewshot_unsup.nn.backbones.model_zoos.create_model", lambda *_: pytest.fail("Built a model."))
    with pytest.raises(ValueError, match=f"has weights={weights!r}"):
        fu.MetaLearner.load(tmp_path / "a.fsu")


OVERSIZED_MODELS = {
    "Conv4 width": (lambda: fu.ProtoNet(cases.make_conv4()), "backbone", {"width": 3000}),
    "head": (lambda: fu.MAML(cases.make_conv4(), 3, 3), None, {"ways": 10**7}),
    "per-step weights": (lambda: fu.MAMLPlusPlus(cases.make_conv4(), 3, 3), None, {"inner_steps": 10**7}),
    "timm model": (make_pretrained_method, "backbone", {"model": "resnet152"}),
}


@pytest.mark.parametrize("name", OVERSIZED_MODELS)
def test_model_larger_than_saved_weights_raises_value_error_before_allocation(name, tmp_path):
    make_method, submodule, changes = OVERSIZED_MODELS[name]
    fu.MetaLearner(make_method()).save(tmp_path / "a.fsu")
    edit_arguments(tmp_path / "a.fsu", submodule, changes)
    with pytest.raises(ValueError, match="larger than its saved weights"):
        fu.MetaLearner.load(tmp_path / "a.fsu")


@pytest.mark.parametrize(("size", "message"), [(5000, "size=5000"), ("large", "damaged")])
def test_invalid_image_size_raises_value_error(size, message, tmp_path):
    fu.MetaLearner(fu.ProtoNet(fu.nn.Resize(8))).save(tmp_path / "a.fsu")
    edit_arguments(tmp_path / "a.fsu", "backbone", {"size": size})
    with pytest.raises(ValueError, match=message):
        fu.MetaLearner.load(tmp_path / "a.fsu")


@pytest.mark.parametrize("size", [500, 10**6])
def test_oversized_reference_input_raises_value_error(size, tmp_path):
    cases.adapt_method(fu.ProtoNet(nn.Flatten())).save(tmp_path / "a.fsu")
    with edit_header(tmp_path / "a.fsu") as contents:
        contents["model"]["probe"]["shape"] = [1, size, size]
    with pytest.raises(ValueError, match="probe has shape"):
        fu.Classifier.load(tmp_path / "a.fsu")


def test_large_model_within_its_saved_weights_loads(tmp_path):
    layer = nn.Linear(3000, 3000)  # More than the fixed allowance.
    fu.MetaLearner(fu.ProtoNet(layer), device="cpu").save(tmp_path / "a.fsu")
    assert torch.equal(fu.MetaLearner.load(tmp_path / "a.fsu", device="cpu").method.backbone.weight, layer.weight)
