"""Every call that takes images accepts every source type, with the same result."""

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from helpers import assert_equal
from PIL import Image
from torch.utils.data import TensorDataset

import fewshot_unsup as fu
from fewshot_unsup.images import InputForm, as_images, items

PIXELS = torch.randint(256, (12, 3, 16, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
CHANNELS_LAST = PIXELS.permute(0, 2, 3, 1).numpy()
NAMES = sorted([*"abcd"] * 3)
CROP = fu.augment.Crop(2)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    np.save(root / "pixels.npy", CHANNELS_LAST)
    for index, name in enumerate(NAMES):
        (root / name).mkdir(exist_ok=True)
        Image.fromarray(CHANNELS_LAST[index]).save(root / name / f"{index:02}.png")
    return root


def list_paths(directory):
    return sorted(directory.glob("*/*.png"))


SOURCES = {
    "directory": str,
    "paths": list_paths,
    "generator of paths": lambda directory: map(str, list_paths(directory)),
    "Series of paths": lambda directory: pd.Series(map(str, list_paths(directory)), index=range(50, 62)),
    "DataFrame of paths": lambda directory: pd.DataFrame({"weight": range(12), "file": list_paths(directory)}),
    "ImageSet": lambda directory: fu.read_images(directory, 16),
    "PIL images": lambda directory: list(map(Image.fromarray, CHANNELS_LAST)),
    "generator of PIL images": lambda directory: map(Image.fromarray, CHANNELS_LAST),
    "floats": lambda directory: PIXELS / 255,
    "array": lambda directory: PIXELS.numpy(),
    "channels last": lambda directory: CHANNELS_LAST,
    "list of arrays": lambda directory: list(CHANNELS_LAST),
    "memory map": lambda directory: np.load(directory / "pixels.npy", mmap_mode="r"),
    "TensorDataset": lambda directory: TensorDataset(PIXELS, torch.arange(12) // 3),
    "ImageFolder": torchvision.datasets.ImageFolder,
    "dicts": lambda directory: [
        {"image": Image.fromarray(x), "label": y} for x, y in zip(CHANNELS_LAST, NAMES, strict=True)
    ],
}


def make_learner():
    torch.manual_seed(0)
    return fu.MetaLearner(fu.ProtoNet(fu.Conv4(3, 4)), precision="float32")


def make_sampler(images):
    return fu.LabeledTaskSampler(images, NAMES, ways=2, queries=2)


def get_figure_images(figure):
    return [torch.tensor(image.get_array().data) for axis in figure.axes for image in axis.images]


def rank_augmentations(images):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fewshot_unsup.learning.budget.Budget.get_progress", lambda self, steps, seconds: steps)
        test_tasks = [make_sampler(PIXELS).draw(0)]
        ranking = fu.recipes.rank_augmentations(images, {"a": CROP, "b": torch.clone}, test_tasks, minutes=1)
    return [entry.result.per_task for entry in ranking]


CALLS = {
    "read_images": lambda images: fu.read_images(images, 8).images,
    "TaskSampler": lambda images: fu.TaskSampler(images, CROP).draw(0),
    "LabeledTaskSampler": lambda images: make_sampler(images).draw(0),
    "NeighbourTaskSampler": lambda images: fu.NeighbourTaskSampler(images, CROP, ways=4).draw(0),
    "HierarchicalTaskSampler": lambda images: fu.HierarchicalTaskSampler(
        images, NAMES, [0] * 6 + [1] * 6, ways=2, subgroups=2, shots=1, queries=1
    ).draw(0),
    "evaluate": lambda images: make_learner().evaluate(make_sampler(images), 8).per_task,
    "embed": lambda images: make_learner().embed(images),
    "adapt": lambda images: make_learner().adapt(images, NAMES).predict(PIXELS).probabilities,
    "assess": lambda images: [part.probabilities for part in make_learner().assess(images, NAMES).values()],
    "predict": lambda images: make_learner().adapt(PIXELS, NAMES).predict(images).probabilities,
    "pretrain": lambda images: (
        fu.recipes.pretrain(
            images, "photo", backbone=make_learner().method.backbone, steps=1, progress=False
        ).history.training_loss
    ),
    "Pool.learn": lambda images: fu.Pool.learn(images, encoder=make_learner()).features,
    "rank_augmentations": rank_augmentations,
    "plots.views": lambda images: get_figure_images(fu.plots.views(torch.clone, images, count=0)),
    "plots.predictions": lambda images: get_figure_images(
        fu.plots.predictions(make_learner().adapt(PIXELS, NAMES).predict(PIXELS), images, count=2)
    ),
}


@pytest.fixture(scope="module")
def expected():
    return {name: call(PIXELS) for name, call in CALLS.items()}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("call", CALLS)
def test_every_call_accepts_every_source(call, source, directory, expected):
    torch.testing.assert_close(CALLS[call](SOURCES[source](directory)), expected[call])


@pytest.mark.parametrize("source", ["directory", "ImageSet", "TensorDataset", "ImageFolder", "dicts"])
def test_labeled_source_needs_no_labels_argument(source, directory):
    classifier = make_learner().adapt(SOURCES[source](directory))
    assert classifier.classes == ((0, 1, 2, 3) if source == "TensorDataset" else tuple("abcd"))
    assert_equal(classifier.held_out.probabilities, make_learner().adapt(PIXELS, NAMES).held_out.probabilities)
    sampler = fu.LabeledTaskSampler(SOURCES[source](directory), ways=2, queries=2)
    assert_equal(sampler.draw(0), make_sampler(PIXELS).draw(0))


@pytest.mark.parametrize("source", ["ImageSet", "TensorDataset", "ImageFolder", "dicts"])
def test_read_images_keeps_labels_of_source(source, directory):
    images = fu.read_images(SOURCES[source](directory), 8)
    assert images.classes == (() if source == "TensorDataset" else tuple("abcd"))
    assert_equal(images.labels, torch.arange(12) // 3)


def test_read_images_accepts_one_array_or_pil_image():
    for source in (CHANNELS_LAST[0], Image.fromarray(CHANNELS_LAST[0])):
        assert_equal(fu.read_images(source, 16).images, PIXELS[:1])


def test_numeric_dataframe_is_read_as_feature_vectors():
    table = pd.DataFrame({"x": [0.0, 1, 9, 10], "y": [0, 0, 5, 5], "flag": [True] * 4}, index=[7, 5, 3, 1])
    labels = pd.Series([*"aabb"], index=table.index)
    classifier = fu.MetaLearner(fu.ProtoNet(torch.nn.Identity())).adapt(table, labels)
    assert classifier.predict(table[::-1]).labels == [*"bbaa"]
    with pytest.raises(ValueError, match="only numbers"):
        classifier.predict(table.assign(name=labels))


def test_directory_is_decoded_lazily(directory, monkeypatch):
    decoded, decode = [], items.decode_image
    monkeypatch.setattr(items, "decode_image", lambda path, *options: decoded.append(path) or decode(path, *options))
    sampler = fu.TaskSampler(directory, CROP, ways=2, batch_size=1)
    assert decoded == []
    sampler.draw(0)
    assert set(decoded) == {list_paths(directory)[row] for row in sampler.sources(0).support_x[0]}


def test_mixed_or_large_files_get_bounded_common_size(tmp_path):
    for name, size in {"mixed/a": (20, 30), "mixed/b": (40, 10), "mixed/c": (90, 90), "huge/a": (2000, 1000)}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", size).save(tmp_path / f"{name}.png")
    assert as_images(tmp_path / "mixed").shape == (3, 1, 40, 40)
    assert as_images(tmp_path / "huge").shape == (1, 1, 112, 224)
    assert as_images(tmp_path / "huge", InputForm(3, (8, 8))).shape == (1, 3, 8, 8)
