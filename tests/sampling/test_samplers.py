import random
from itertools import islice

import kornia
import numpy as np
import pytest
import torch
from helpers import assert_equal, every_device, make_aal_sampler
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import v2

import fewshot_unsup as fu
from fewshot_unsup.sampling.pool_sampler import draw_distinct


def make_indexed_images(count):
    return torch.arange(float(count)).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)


def get_image_indices(x):
    return x[:, :, 0, 0, 0].long()


@given(st.integers(2, 5), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_aal_queries_are_views_of_distinct_support_images(ways, shots, views, augment_support, index):
    options = {"ways": ways, "shots": shots, "views": views, "augment_support": augment_support}
    sampler = fu.TaskSampler(make_indexed_images(15), lambda x: x + 100, batch_size=3, **options)
    task, sources = sampler.draw(index), sampler.sources(index)
    assert_equal(get_image_indices(task.support_x), sources.support_x + 100 * augment_support)
    assert_equal(get_image_indices(task.query_x), sources.query_x + 100)
    for support, support_y, queries, query_y in zip(*(part.tolist() for part in sources), strict=True):
        assert len(set(support)) == ways * shots
        assert sorted(support_y) == sorted([*range(ways)] * shots)
        assert sorted(zip(queries, query_y, strict=True)) == sorted([*zip(support, support_y, strict=True)] * views)


@given(st.integers(2, 6), st.integers(1, 3), st.integers(1, 3), st.integers(1, 8), st.integers(0, 99))
def test_labeled_tasks_match_classes_and_have_distinct_images(ways, shots, queries, batch_size, seed):
    labels = np.random.default_rng(seed).permutation([*"abcdef"] * 6 + [*"aab"])
    options = {"ways": ways, "shots": shots, "queries": queries, "batch_size": batch_size, "seed": seed}
    sampler = fu.LabeledTaskSampler(make_indexed_images(len(labels)), labels, **options)
    task = next(iter(sampler))
    assert_equal(get_image_indices(task.query_x), sampler.sources(0).query_x)
    indices, task_labels = get_image_indices(torch.cat(task[::2], 1)).tolist(), torch.cat(task[1::2], 1).tolist()
    for images, y in zip(indices, task_labels, strict=True):
        assert len(set(images)) == ways * (shots + queries)
        assert len(set(zip(labels[images], y, strict=True))) == len(set(labels[images])) == ways


@pytest.mark.parametrize("rows", [2, 6000])
def test_draw_distinct_is_uniform_over_ordered_samples(rows):
    rng = np.random.default_rng(0)
    indices = np.concatenate([draw_distinct(rng, np.full(rows, 4), 2) for _ in range(6000 // rows)])
    _, counts = np.unique(indices, axis=0, return_counts=True)
    assert counts.tolist() == pytest.approx([500] * 12, abs=80)


@pytest.mark.parametrize(
    "augmentation",
    [
        fu.Augmentation.aal("CHVRW+DROP+CUT", "omniglot"),
        kornia.augmentation.RandomAffine(30, p=1),
        v2.RandomRotation(30),
        lambda x: x + random.random() + np.random.rand(),
    ],
)
def test_seed_determines_views_and_preserves_global_state(augmentation):
    images = torch.rand(20, 1, 16, 16)

    def draw_with_global_seed(global_seed, seed, sample=True):
        torch.manual_seed(global_seed), random.seed(global_seed), np.random.seed(global_seed)
        task = next(iter(fu.TaskSampler(images, augmentation, seed=seed))) if sample else None
        return task, (torch.rand(1).item(), random.random(), np.random.rand())

    first, state = draw_with_global_seed(1, seed=0)
    assert_equal(first, draw_with_global_seed(2, seed=0)[0])
    assert state == draw_with_global_seed(1, seed=0, sample=False)[1]
    assert not torch.equal(first.query_x, draw_with_global_seed(1, seed=1)[0].query_x)


def test_views_differ_across_batches_and_passes():
    sampler = fu.TaskSampler(torch.rand(1, 1, 16, 16).expand(9, -1, -1, -1), v2.RandomRotation(90, 2), batch_size=2)
    views = torch.cat([task.query_x.flatten(0, 1) for _ in range(2) for task in islice(sampler, 2)])
    assert len(views.unique(dim=0)) == 40


def test_all_image_sources_give_equal_tasks(tmp_path):
    images = torch.randint(256, (12, 3, 8, 9), dtype=torch.uint8)
    np.save(tmp_path / "pool.npy", images.numpy())
    pools = [
        images / 255,
        images.double() / 255,
        images.numpy(),
        np.load(tmp_path / "pool.npy", mmap_mode="r"),
        torch.utils.data.TensorDataset(images, torch.arange(12)),
        [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in images],
    ]
    for pool in pools:
        torch.testing.assert_close(make_aal_sampler(pool).draw(0), make_aal_sampler(images).draw(0))


def test_draw_reads_only_sampled_images():
    pool = torch.zeros(1, 1, 8, 8, dtype=torch.uint8).expand(10**12, -1, -1, -1)
    assert make_aal_sampler(pool).sources(0).support_x.max() > 10**11
    assert make_aal_sampler(pool).draw(0).query_x.shape == (4, 3, 1, 8, 8)


@every_device
def test_tasks_are_created_on_sampler_device(device):
    task = make_aal_sampler(torch.rand(9, 1, 8, 8)).to(device).draw(0)
    assert {part.device.type for part in task} == {device}


@pytest.mark.parametrize(
    ("build_sampler", "message"),
    [
        (
            lambda: make_aal_sampler(make_indexed_images(5), shots=2),
            "needs 6 different images, but there are only 5. Add images",
        ),
        (
            lambda: fu.LabeledTaskSampler(make_indexed_images(8), ["oak"] * 6 + ["elm"] * 2, ways=2),
            "needs 6 examples from each class, but class 'elm' has 2. Lower shots",
        ),
        (
            lambda: fu.LabeledTaskSampler(make_indexed_images(12), [0, 1] * 6),
            "5-way task needs 5 class labels, but there are 2",
        ),
        (
            lambda: fu.LabeledTaskSampler(make_indexed_images(12), [0, 1]),
            r"each of the 12 examples, but got shape \(2,\)",
        ),
        (lambda: make_aal_sampler(torch.rand(9, 2, 1, 8, 8)), r"\(n, C, H, W\)"),
        (lambda: make_aal_sampler(torch.full((9, 1, 8, 8), torch.nan)), "NaN"),
        (lambda: make_aal_sampler(make_indexed_images(9), ways=1), "ways must be"),
        (lambda: fu.TaskSampler(make_indexed_images(9), torch.arange(9)), "must be callable"),
    ],
)
def test_constructor_raises_for_invalid_arguments(build_sampler, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build_sampler()


def test_large_images_are_augmented_in_chunks():
    input_bytes = []

    def crop_corner(images):
        input_bytes.append(images.nbytes)
        return images[..., :8, :8]

    images = torch.arange(64, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 640, 640)
    sampler = fu.TaskSampler(images, crop_corner, ways=32, augment_support=True, batch_size=1)
    assert_equal(get_image_indices((255 * sampler.draw(0).query_x).round()), sampler.sources(0).query_x)
    assert max(input_bytes) <= 64 * 2**20


def test_within_draws_all_classes_from_one_group():
    labels = torch.randperm(60) // 3
    groups = (labels % 3).tolist()
    tasks = fu.LabeledTaskSampler(labels[:, None].float(), labels, ways=4, queries=2, within=groups, batch_size=200)
    classes = tasks.draw(0).support_x.squeeze(2).long()
    assert all(len(set(task.tolist())) == 4 and len(set((task % 3).tolist())) == 1 for task in classes)
    assert len(classes.unique()) == 20
    with pytest.raises(ValueError, match="needs 8 classes from each group, but group 0 has 7"):
        fu.LabeledTaskSampler(labels[:, None].float(), labels, ways=8, queries=2, within=groups)
