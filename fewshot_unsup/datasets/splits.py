"""The training, validation and test splits of a benchmark."""

from typing import NamedTuple

import numpy as np
import torch

from fewshot_unsup.images import ImageSet


class Splits(NamedTuple):
    """Three sets with no class in common."""

    train: ImageSet
    validation: ImageSet
    test: ImageSet


def split_by_class(
    images: ImageSet, train_count: int, validation_count: int, class_order: np.ndarray | None = None
) -> Splits:
    """Split into the first `train_count` labels of `class_order`, the next `validation_count`, and the rest."""
    assert images.labels is not None
    ranks = images.labels if class_order is None else torch.from_numpy(class_order).argsort()[images.labels]
    split_ids = (ranks >= train_count).int() + (ranks >= train_count + validation_count).int()
    return Splits(*(images.subset(split_ids == index).renumbered() for index in range(3)))
