"""An exported ONNX model reproduces `predict` in ONNX Runtime."""

import json
import math
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import make_small_method
from hypothesis import example, given
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from PIL import Image
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.classify.export import export_model

METHODS = {
    **{
        name: lambda name=name: make_small_method(name)
        for name in ("protonet", "selecting", "nearest", "imp", "maml++")
    },
    "photo": lambda: fu.recipes.photo(torch.rand(9, 1, 16, 16), fu.Conv4(1, 4), side=16).learner.method,
    "handwriting": lambda: fu.recipes.handwriting(torch.rand(9, 1, 16, 16), side=16).learner.method,
    "format 1 ink": lambda: fu.ProtoNet(nn.Sequential(fu.nn.Resize(20), fu.nn.Ink("median"), fu.Conv4(1, 4))),
    "timm": lambda: fu.ProtoNet(fu.Pretrained("test_resnet", size=32, weights=False), "cosine"),
}
CPU = torch.device("cpu")
RGB_CONFIG = fu.images.InputForm(3, (12, 20), (0.0, 1.0), stretch=1.5)
CONFIGS = {
    "rgb": RGB_CONFIG,
    "gray, unpadded": replace(RGB_CONFIG, channels=1, stretch=math.inf),
    "multiband": replace(RGB_CONFIG, channels=5, stretch=1.0),
}


class PixelOutput(nn.Module):
    """Returns its input in place of probabilities, so that a test can see the preprocessed image."""

    def forward(self, images):
        return images * 255, images.flatten(1).sum(1)


@pytest.fixture(scope="module", params=CONFIGS)
def config_and_session(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "a.onnx"
    export_model(PixelOutput(), CONFIGS[request.param], {}, path, include_preprocessing=True)
    onnx.checker.check_model(path, full_check=True)
    return CONFIGS[request.param], onnxruntime.InferenceSession(path)


def assert_outputs_match(session, inputs, expected):
    actual = [torch.tensor(output) for output in session.run(None, inputs)]
    torch.testing.assert_close(actual, [expected.probabilities, expected.scores], atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("name", METHODS)
def test_model_matches_predict_for_any_batch_size_and_for_uint8_image(name, examples, characters, tmp_path):
    classifier = fu.MetaLearner(METHODS[name](), device="cpu").adapt(*examples)
    classifier.export(tmp_path / "a.onnx")
    assert b"fewshot_unsup/" not in (tmp_path / "a.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classifier.json"] == {"classes": list(classifier.classes), "shape": list(classifier.form.shape)}
    assert session.get_inputs()[0].name == "images"
    assert session.get_inputs()[0].shape[1:] == list(classifier.form.shape)
    for count in (1, 5):
        images = (characters.train.images[:count] / 255).expand(-1, *classifier.form.shape)
        expected = classifier.predict(images, reject=0.05)
        assert_outputs_match(session, {"images": images.numpy()}, expected)
        assert metadata["limits.json"]["0.05"] == expected.limit

    tall_image = Image.fromarray(characters.train.images[7, 0].numpy()).resize((16, 32))
    tall_image.save(tmp_path / "tall.png")
    assert_outputs_match(session, {"pixels": np.atleast_3d(tall_image)}, classifier.predict([tmp_path / "tall.png"]))


@given(height=st.integers(1, 400), width=st.integers(1, 400), channels=st.integers(1, 4))
@example(height=12, width=20, channels=3)
@example(height=1, width=399, channels=1)
@example(height=1201, width=777, channels=4)
def test_preprocessing_matches_pillow_for_any_size_and_mode(config_and_session, height, width, channels):
    config, session = config_and_session
    channels = 5 if config.channels == 5 else channels
    blocks = np.random.default_rng(0).integers(0, 256, (7, 7, channels), dtype=np.uint8)
    pixels = blocks[np.arange(height) * 7 // height][:, np.arange(width) * 7 // width]
    if channels == 5:
        bands = [Image.fromarray(band) for band in np.moveaxis(pixels, 2, 0)]
        expected = fu.images.as_images(bands, replace(config, channels=1)).take(np.arange(5), CPU).transpose(0, 1)
    else:
        image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        expected = fu.images.as_images([image], config, drop_colour=True).take(np.arange(1), CPU)
    actual = torch.tensor(session.run(None, {"pixels": pixels})[0])
    torch.testing.assert_close(actual, expected * 255, atol=2.01, rtol=0)


@pytest.mark.parametrize("config_and_session", ["rgb"], indirect=True)
def test_white_strokes_on_transparent_background_are_composited_onto_black(config_and_session):
    pixels = np.full((12, 20, 4), 255, np.uint8)
    pixels[:6, :, 3] = 0
    actual = config_and_session[1].run(None, {"pixels": pixels})[0]
    np.testing.assert_allclose(actual[0, 0], pixels[..., 3])


def test_channels_first_pixels_raise_error(config_and_session):
    with pytest.raises(InvalidArgument):
        config_and_session[1].run(None, {"pixels": np.zeros((3, 12, 20), np.uint8)})


def test_model_without_preprocessing_has_one_required_input(examples, tmp_path):
    classifier = fu.MetaLearner(make_small_method("protonet")).adapt(*examples)
    for _ in range(2):  # The second call replaces the first one's file.
        classifier.export(tmp_path / "a.onnx", preprocessing=False)
    inputs = onnxruntime.InferenceSession(tmp_path / "a.onnx").get_inputs()
    assert [(value.name, value.type) for value in inputs] == [("images", "tensor(float)")]


def test_large_model_keeps_its_external_data_file(examples, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 100)
    classifier = fu.MetaLearner(make_small_method("matching"), device="cpu").adapt(*examples)
    classifier.export(tmp_path / "output" / "a.onnx")
    moved_directory = (tmp_path / "output").rename(tmp_path / "moved")
    assert sorted(path.name for path in moved_directory.iterdir()) == ["a.onnx", "a.onnx.data"]
    session = onnxruntime.InferenceSession(moved_directory / "a.onnx")
    image = examples[0][:1].flip(2)
    assert_outputs_match(session, {"pixels": image[0].permute(1, 2, 0).numpy()}, classifier.predict(image))


def test_unknown_suffix_raises_value_error(examples, tmp_path):
    with pytest.raises(ValueError, match=r"writes \.onnx or \.pt2, but got 'a\.pt'"):
        fu.MetaLearner(make_small_method("protonet")).adapt(*examples).export(tmp_path / "a.pt")
    assert list(tmp_path.iterdir()) == []
