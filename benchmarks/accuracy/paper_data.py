"""The data and training tasks for a cell of the AAL paper's tables."""

from dataclasses import replace
from functools import cache

import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2

import fewshot_unsup as fu
from benchmarks.accuracy.omniglot_splits import add_rotated_classes

TASKS_PER_STEP = {"omniglot": 8, "mini_imagenet": 2}
OMNIGLOT_FILE_SIZE = 105


@cache
def load_splits(dataset: str, variants: frozenset[str]) -> list[fu.ImageSet]:
    """Return the training, validation and test classes, with the split and pixels that `variants` select."""
    if dataset == "mini_imagenet":
        return list(fu.datasets.mini_imagenet())
    size = OMNIGLOT_FILE_SIZE if "binary" in variants else 28
    splits = fu.datasets.omniglot(size=size, split="shuffled" if "shuffled" in variants else "sorted")
    return [replace(split, images=convert_pixels(split.images, variants)) for split in splits]


def convert_pixels(images, variants):
    if "binary" in variants:  # Pillow resizes a 1-bit file by nearest neighbor, whatever filter is requested.
        images = F.interpolate(images, size=28, mode="nearest-exact")
    if "inverted" in variants:  # Black on white, as in the files. Padding, dropout and cutout then add black pixels.
        images = 255 - images
    return images


def make_training_tasks(cell, train):
    ways, shots = cell.shape
    images = train.images
    options = {"ways": ways, "batch_size": TASKS_PER_STEP[cell.dataset], "seed": cell.seed}
    if "rotated" in cell.variants:
        images, _ = add_rotated_classes(train)
    if "one wide task" in cell.variants:  # As many images in a step, but each is contrasted with all the others.
        options |= {"ways": ways * options["batch_size"], "batch_size": 1}
    if "60 ways and turns" in cell.variants:  # As ProtoNet's authors train it, with rotated characters as classes.
        images, labels = add_rotated_classes(train)
        return fu.LabeledTaskSampler(images, labels, ways=60, shots=shots, queries=5, batch_size=1, seed=cell.seed)
    if cell.row == "supervised":
        return fu.LabeledTaskSampler(train.images, train.labels, shots=shots, queries=shots, **options)
    if cell.row == "UMTRA":  # One image for each class, whatever the test has.
        codes = "C+DROP" if cell.dataset == "omniglot" else "CHG"
        return fu.TaskSampler(images, fu.Augmentation.aal(codes, cell.dataset), **options)
    if cell.row == "CACTUs":
        clusters = cluster_images(images, cell)
        is_eligible = clusters.bincount()[clusters] >= 2 * shots
        return fu.LabeledTaskSampler(images[is_eligible], clusters[is_eligible], shots=shots, queries=shots, **options)
    return fu.TaskSampler(images, fu.Augmentation.aal(cell.row, cell.dataset), shots=shots, **options)


def cluster_images(images, cell):
    """Return 500 k-means clusters of an unsupervised embedding. Ours is from `pretrain`, unlike that of CACTUs."""
    encoder = fu.recipes.pretrain(images, "handwriting" if cell.dataset == "omniglot" else "photo", steps=500)
    features = F.normalize(encoder.embed(images)).cpu().numpy()
    return torch.from_numpy(kmeans2(features, 500, minit="points", seed=cell.seed)[1]).long()
