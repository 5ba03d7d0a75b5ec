import copy

import pytest
import torch
from helpers import assert_equal, make_labeled_sampler
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.recipes.pretraining import load_training_images


@pytest.fixture(scope="module")
def characters():
    return fu.datasets.synthetic_characters(classes=(100, 20, 20))


def test_handwriting_recipe_is_invariant_to_intensity_inversion(characters):
    learner = fu.recipes.pretrain(255 - characters.train.images, "handwriting", steps=40, progress=False)
    images = characters.test.images
    torch.testing.assert_close(learner.embed(255 - images), learner.embed(images), atol=0.1, rtol=0.05)
    raw, test_tasks = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())), make_labeled_sampler(characters.test)
    assert learner.evaluate(test_tasks, 300).accuracy > raw.evaluate(test_tasks, 300).accuracy + 0.08


@pytest.mark.parametrize("kind", ["handwriting", "photo"])
def test_pretrain_on_cpu_is_deterministic_and_round_trips(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.sampling.neighbors._FIRST_REFRESH_STEP", 2)
    monkeypatch.setattr(fu.NeighbourTaskSampler, "get_min_refresh_interval", lambda tasks: 2)
    images, before = torch.randint(256, (12, 3, 40, 50), dtype=torch.uint8), torch.get_rng_state()
    first, repeated, other = (
        fu.recipes.pretrain(images, kind, steps=5, seed=seed, progress=False, device="cpu") for seed in (0, 0, 1)
    )
    assert torch.equal(torch.get_rng_state(), before)
    assert first.history.training_loss == repeated.history.training_loss != other.history.training_loss
    first.adapt(images, [0, 1] * 6).save(tmp_path / "a.fsu")
    loaded = fu.Classifier.load(tmp_path / "a.fsu", device="cpu")
    assert loaded.form.shape == {"handwriting": (3, 48, 48), "photo": (3, 40, 50)}[kind]
    assert_equal(loaded.predict(images).probabilities, repeated.adapt(images, [0, 1] * 6).predict(images).probabilities)


def test_augmentation_search_ranks_useful_augmentation_first(characters, monkeypatch):
    # A clock that ticks with each step, so that the machine's speed does not matter.
    ticks = iter(range(10**6))
    monkeypatch.setattr("fewshot_unsup.learning.trainer.perf_counter", lambda: next(ticks))
    monkeypatch.setattr("fewshot_unsup.recipes.augmentation_search.perf_counter", lambda: next(ticks))
    candidates = {"noise": torch.rand_like, "useful": fu.Augmentation.handwriting(), "blank": torch.zeros_like}
    validation = make_labeled_sampler(characters.validation)
    ranking = fu.recipes.rank_augmentations(characters.train.images, candidates, validation, minutes=2)
    assert [entry.rounds for entry in ranking] == [2, 2, 1]
    assert ranking[0].name == "useful"
    assert next(ticks) == pytest.approx(120, abs=10)


def make_custom_backbone(*tail):
    return nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), nn.ReLU(), *tail)


BACKBONES = {
    "pooled": lambda: make_custom_backbone(nn.AdaptiveAvgPool2d(1)),
    "only the pool's size": lambda: make_custom_backbone(nn.Flatten(), nn.Linear(4 * 19 * 19, 8)),
    "only 28 pixels": lambda: make_custom_backbone(nn.Flatten(), nn.Linear(4 * 13 * 13, 8)),
    "ResNet12": lambda: fu.ResNet12(3, (2, 3, 4, 6)),
    "frozen ViT": lambda: fu.Pretrained("test_vit", size=32, weights=False),
    "unfrozen ResNet": lambda: fu.Pretrained("test_resnet", size=32, weights=False, frozen=False),
}


@pytest.mark.parametrize("kind", ["handwriting", "photo"])
@pytest.mark.parametrize("name", BACKBONES)
def test_any_backbone_trains_and_classifies(kind, name, tmp_path):
    images = fu.datasets.synthetic_characters((8, 1, 1), drawings=1, size=40).train.images
    backbone = BACKBONES[name]()
    once, twice = (
        fu.recipes.pretrain(images, kind, backbone=copy.deepcopy(backbone), steps=steps, progress=False)
        for steps in (1, 2)
    )
    assert not torch.equal(*(nn.utils.parameters_to_vector(run.method.parameters()) for run in (once, twice)))
    twice.save(tmp_path / "a.fsu")
    loaded = fu.MetaLearner.load(tmp_path / "a.fsu", backbone=BACKBONES[name]())
    assert loaded.adapt(images, range(8)).predict(images).labels == list(range(8))


def test_large_images_are_downscaled_as_uint8():
    pool = load_training_images(torch.zeros(4, 3, 640, 480, dtype=torch.uint8))
    assert (pool.array.shape, pool.array.dtype) == ((4, 3, 84, 84), torch.uint8)


def test_photo_recipe_learns_brightness_invariance():
    # Each class is a grating, whose orientation the augmentation preserves. Each image has its own brightness.
    rows, columns = torch.meshgrid(torch.arange(32), torch.arange(32), indexing="ij")
    labels = torch.arange(192) % 4
    patterns = torch.stack([rows, columns, (rows - 16).abs() + (columns - 16).abs(), (rows // 4 + columns // 4) * 4])
    waves = (patterns[labels] * 0.8 + 6 * torch.rand(192, 1, 1)).sin().unsqueeze(1)
    images = (0.5 + 0.1 * waves) * torch.empty(192, 1, 1, 1).uniform_(0.6, 1.4) + 0.1 * torch.rand(192, 3, 1, 1)
    test_tasks = fu.LabeledTaskSampler(images[128:], labels[128:], ways=4)

    def measure_accuracy(lr):
        torch.manual_seed(0)
        learner, tasks = fu.recipes.photo(images[:128], fu.Conv4(3, 16), ways=16)
        learner.lr = lr or learner.lr
        learner.fit(tasks, steps=80, progress=False)
        return learner.evaluate(test_tasks, 200).accuracy

    assert measure_accuracy(None) > measure_accuracy(1e-12) + 0.1


def test_photo_recipe_accepts_multispectral_images():
    labels = torch.arange(12) % 2
    images = 0.3 * torch.rand(12, 6, 20, 20)
    images[:, 5] += 0.6 * labels.view(-1, 1, 1)
    learner = fu.recipes.pretrain(images, "photo", steps=2, progress=False)
    assert learner.adapt(images[:4], labels[:4]).predict(images).labels == labels.tolist()
