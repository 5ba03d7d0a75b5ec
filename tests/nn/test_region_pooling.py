import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import WAYS, assert_equal, make_random_task

import fewshot_unsup as fu
from fewshot_unsup.nn.layers.whitening import Whitening


def test_whitening_matches_fractional_power_of_covariance():
    rows = torch.randn(40, 9, 5) @ torch.randn(5, 5) + 3
    layer = Whitening(5)
    assert_equal(layer(rows), rows)
    layer.measure(lambda: [layer(batch) for batch in rows.split(16)])
    flat = rows.flatten(0, 1).double().numpy()
    covariance = np.cov(flat.T)
    matrix = scipy.linalg.fractional_matrix_power(covariance + 0.01 * np.trace(covariance) / 5 * np.eye(5), -0.35)
    np.testing.assert_allclose(layer(rows).flatten(0, 1), (flat - flat.mean(0)) @ matrix, atol=1e-4)


def test_region_features_are_local_and_flip_invariant():
    regions = fu.nn.Regions(fu.Conv4(1, 4), mirror=True).eval()
    images = torch.zeros(2, 1, 192, 160)
    images[1, :, 32:48, 24:40] = torch.randn(16, 16)
    blank, marked = regions(images).view(2, 3, 3, 12)
    change = (marked - blank).norm(dim=2)
    assert change[0, 0] > 20 * change[2, 0]
    assert change[0, 2] > 2 * change[0, 1]
    torch.testing.assert_close(regions(images.flip(3)), regions(images))


@pytest.mark.parametrize("use_iterator", [False, True])
def test_fit_refits_whitening_for_final_weights(use_iterator):
    images = torch.rand(24, 3, 16, 16) * torch.rand(24, 3, 1, 1)
    learner, tasks = fu.recipes.photo(images, fu.Conv4(3, 4), side=16)
    fitted_images = tasks.draw(0).support_x[0] if use_iterator else images
    learner.fit(iter(tasks) if use_iterator else tasks, steps=3, progress=False)
    features = learner.embed(fitted_images).view(-1, 12)
    assert features.mean(0).abs().max() < 0.01 * features.std()


def test_photo_recipe_with_custom_augmentation_is_not_flip_invariant():
    images = torch.rand(4, 3, 16, 16)
    learner, _ = fu.recipes.photo(images, augmentation=fu.augment.Crop(2))
    assert not torch.allclose(learner.embed(images), learner.embed(images.flip(3)), atol=1e-4)


def test_small_images_are_upsampled_only_at_inference():
    images, backbone, sides = torch.rand(4, 3, 32, 32), fu.Conv4(3, 4), []
    backbone.convs[0].register_forward_pre_hook(lambda layer, inputs: sides.append(inputs[0].shape[2]))
    learner, tasks = fu.recipes.photo(images, backbone)
    sides.clear()
    learner.method.loss(tasks.draw(0).to(learner.device))
    learner.embed(images)
    assert sides == [32, 64, 64]


def test_maml_trains_on_regions_and_keeps_their_whitening():
    regions = fu.nn.Regions(fu.Conv4(1, 4))
    learner = fu.MetaLearner(fu.MAML(regions, 27 * 4, WAYS, inner_steps=1))
    assert learner.fit([make_random_task()], steps=1, progress=False).steps == 1
    assert_equal(regions.whitening.matrix.cpu(), torch.eye(12))
