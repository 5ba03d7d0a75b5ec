"""Benchmark datasets."""

from fewshot_unsup.datasets.character_runs import omniglot_runs
from fewshot_unsup.datasets.characters import omniglot, omniglot_characters
from fewshot_unsup.datasets.digits import mnist
from fewshot_unsup.datasets.photographs import cifar_fs, mini_imagenet
from fewshot_unsup.datasets.splits import Splits
from fewshot_unsup.datasets.synthetic import synthetic_characters

__all__ = [
    "Splits",
    "cifar_fs",
    "mini_imagenet",
    "mnist",
    "omniglot",
    "omniglot_characters",
    "omniglot_runs",
    "synthetic_characters",
]
