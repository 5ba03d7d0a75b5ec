"""The published ways to divide Omniglot's characters into training, validation and test classes."""

import numpy as np
import torch

from fewshot_unsup.datasets.splits import Splits, split_by_class
from fewshot_unsup.images import ImageSet

# The numbers of training and validation characters. The rest are test characters in every split.
SPLIT_SIZES = (1150, 50)
VINYALS_VALIDATION_ALPHABETS = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")


def split_sorted(characters: ImageSet) -> Splits:
    """Split the characters in their given order."""
    return split_by_class(characters, *SPLIT_SIZES)


def split_shuffled(characters: ImageSet) -> Splits:
    """Split as the MAML++ authors' code does with its `val_seed` of 0: sort by name, then shuffle."""
    # The legacy generator, whose stream NumPy keeps fixed, reproduces their permutation.
    seed = np.random.RandomState(0).randint(1, 999_999)
    order = np.random.RandomState(seed).permutation(np.argsort(characters.classes))
    return split_by_class(characters, *SPLIT_SIZES, class_order=order)


def split_vinyals(characters: ImageSet) -> Splits:
    """Split as Vinyals et al. 2016, by the class lists of Snell et al. 2017, with each rotation as a class."""
    non_test_count = sum(SPLIT_SIZES)
    is_validation = [name.split("/")[0] in VINYALS_VALIDATION_ALPHABETS for name in characters.classes[:non_test_count]]
    order = np.arange(len(characters.classes))
    order[:non_test_count] = np.argsort(is_validation, kind="stable")
    splits = split_by_class(characters, is_validation.count(False), is_validation.count(True), class_order=order)
    return Splits(*map(_add_rotated_classes, splits))


def _add_rotated_classes(characters: ImageSet) -> ImageSet:
    """Return four classes per character, rotated counterclockwise by 0, 90, 180 and 270 degrees, sorted by label."""
    assert characters.labels is not None and characters.groups is not None
    images = torch.cat([characters.images.rot90(rotation, (2, 3)) for rotation in range(4)])
    labels = torch.cat([4 * characters.labels + rotation for rotation in range(4)])
    classes = tuple(f"{name}/rot{degrees:03}" for name in characters.classes for degrees in (0, 90, 180, 270))
    rotated = ImageSet(images, labels, classes, characters.groups.repeat(4), characters.group_names)
    return rotated.subset(labels.argsort(stable=True))
