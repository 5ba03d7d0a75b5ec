"""Third-party transforms draw parameters per image, and follow the sampler's seed."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from helpers import assert_equal
from torchvision import transforms as v1
from torchvision.transforms import v2

import fewshot_unsup as fu
from fewshot_unsup.sampling.seeding import seed_global_generators

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Disables its version check on import.
A = pytest.importorskip("albumentations")

TRANSFORMS = {
    "kornia-rand-augment": lambda: K.auto.RandAugment(2, 10),
    "kornia-trivial-augment": K.auto.TrivialAugment,
    "kornia-auto-augment": K.auto.AutoAugment,
    "kornia-one-of": lambda: K.ImageSequential(
        K.RandomInvert(p=1), K.RandomHorizontalFlip(p=1), K.RandomVerticalFlip(p=1), random_apply=2
    ),
    "kornia-jigsaw": lambda: K.RandomJigsaw((2, 2), p=1),
    "v1-rand-augment": v1.RandAugment,
    "v1-trivial-augment": v1.TrivialAugmentWide,
    "v1-auto-augment": v1.AutoAugment,
    "v1-aug-mix": v1.AugMix,
    "v2-rand-augment": v2.RandAugment,
    "v2-jpeg": lambda: v2.Compose([v2.RandomHorizontalFlip(), v2.JPEG((5, 95))]),
    "albumentations": lambda: A.Compose([A.Rotate(40, p=1), A.HorizontalFlip(), A.CLAHE()]),
    "albumentations-alone": lambda: A.GaussNoise(p=1),
    "albumentations-to-tensor": lambda: A.Compose([A.Rotate(40, p=1), A.ToTensorV2()]),
}


def make_identical_images(count, channels=3):
    return torch.randint(30, 200, (1, channels, 16, 16), dtype=torch.uint8).repeat(count, 1, 1, 1)


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("is_unwrapped", [True, False])
def test_transform_draws_seeded_parameters_per_image(name, is_unwrapped):
    images = make_identical_images(16)

    def draw_views(seed):
        transform = TRANSFORMS[name]() if is_unwrapped else fu.Augmentation(TRANSFORMS[name]())
        return fu.TaskSampler(images, transform, ways=16, batch_size=1, seed=seed).draw(0).query_x[0]

    first = draw_views(0)
    assert len(first.unique(dim=0)) >= 3
    assert first.shape == images.shape
    assert not first.requires_grad
    assert 0 <= first.min() < 0.3 < first.max() <= 1
    assert_equal(first, draw_views(0))
    assert not torch.equal(first, draw_views(1))


def test_uint8_only_transform_keeps_its_probability():
    images = make_identical_images(400)
    views = fu.Augmentation(v1.RandomPosterize(2, p=0.5))(images)
    is_posterized = (views == images & 0b11000000).flatten(1).all(1)
    assert is_posterized.float().mean() == pytest.approx(0.5, abs=0.07)
    assert_equal(views[~is_posterized], images[~is_posterized])


def test_error_unrelated_to_dtype_propagates():
    with pytest.raises(ValueError, match="crop size"):
        fu.Augmentation(v2.Compose([v2.Normalize([0.5], [0.5]), v2.RandomCrop(99)]))(make_identical_images(2))


def test_float_capable_transform_keeps_precision():
    images = torch.randn(4, 3, 8, 8)
    assert_equal(fu.Augmentation(v2.RandomHorizontalFlip(1))(images), images.flip(3))


@pytest.mark.parametrize("transform", [v2.JPEG(50), A.HorizontalFlip()], ids=["JPEG", "HorizontalFlip"])
def test_uint8_only_transform_raises_value_error_outside_unit_range(transform):
    with pytest.raises(ValueError, match=f"{type(transform).__name__} needs uint8 images or floats in"):
        fu.Augmentation(transform)(255 * torch.rand(2, 3, 8, 8))


@pytest.mark.parametrize("channels", [1, 3])
def test_albumentations_pipeline_steps_are_independent(channels):
    images = make_identical_images(40, channels)
    views = fu.Augmentation(A.Compose([A.HorizontalFlip(), A.VerticalFlip()]))(images)
    expected = torch.cat([images[:1].flip(axes) for axes in [(), (2,), (3,), (2, 3)]])
    assert_equal(views.unique(dim=0), expected.unique(dim=0))


@pytest.mark.parametrize(
    ("transform", "name"),
    [
        (K.RandomMixUpV2(p=0.5), "RandomMixUpV2"),
        (K.RandomMosaic(), "RandomMosaic"),
        (K.AugmentationSequential(K.RandomInvert(), K.RandomMixUpV2()), "RandomMixUpV2"),
        (v2.RandomChoice([v2.CutMix(num_classes=2)]), "CutMix"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_mixing_transform_raises_value_error(transform, name):
    with pytest.raises(ValueError, match=f"{name} blends different images"):
        fu.Augmentation(transform)
    with pytest.raises(ValueError, match=f"{name} blends different images"):
        fu.TaskSampler(make_identical_images(8), transform)


def test_multithreaded_draws_match_single_threaded():
    def add_noise_with_delay(images):
        time.sleep(0.002)  # Yields to another thread between the seeding and the draw.
        return images + torch.rand_like(images) + np.random.rand()

    sampler = fu.TaskSampler(make_identical_images(8), add_noise_with_delay)
    state = torch.get_rng_state()
    with ThreadPoolExecutor(4) as threads:
        assert_equal(list(threads.map(sampler.draw, range(12))), [sampler.draw(index) for index in range(12)])
    assert_equal(torch.get_rng_state(), state)


def test_accelerator_generator_is_seeded_and_restored(monkeypatch):
    # A CPU generator replaces the device's.
    generator = torch.Generator()
    backend = Mock(get_rng_state=lambda device: generator.get_state())
    backend.set_rng_state = lambda state, device: generator.set_state(state)
    monkeypatch.setattr(torch, "get_device_module", lambda device: backend)
    monkeypatch.setattr(torch, "Generator", lambda device: type(generator)())
    state = generator.get_state()

    def draw_number(seed):
        with seed_global_generators(np.random.default_rng(seed), torch.device("mps")):
            return float(torch.rand((), generator=generator))

    assert draw_number(0) == draw_number(0) != draw_number(1)
    assert_equal(generator.get_state(), state)
