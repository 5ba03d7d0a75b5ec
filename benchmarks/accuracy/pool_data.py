"""The features of `Pool` and of the baseline, for each set. Run this module to cache them before the benchmarks."""

import argparse
from functools import cache
from typing import NamedTuple

import numpy as np
import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets.folder import default_loader
from torchvision.transforms import v2

import fewshot_unsup as fu
from benchmarks.accuracy.pool_sets import ALL_SETS, get_class_indices, list_files
from fewshot_unsup._utils.device import resolve_device
from fewshot_unsup.classify.classifier import EmbeddedImages
from fewshot_unsup.datasets.locations import get_decoded_directory
from fewshot_unsup.pool.encoder import DEFAULT_ENCODER, make_encoder
from fewshot_unsup.pool.pool import make_pool_from_features

CACHE_DIRECTORY = get_decoded_directory() / "pools"


class PrecomputedFeatures(EmbeddedImages):
    """Images given by their features, so that `predict` does not embed them."""

    paths, hashes, skipped = None, None, ()

    def __init__(self, features):
        self.features = features

    def get_cached_features(self, method):
        return self.features

    def get_source(self):
        raise NotImplementedError


class FeatureSet(NamedTuple):
    """A set's classes (n,), and its features (n, d) from `Pool.learn` and from the baseline."""

    classes: np.ndarray
    pool_features: torch.Tensor
    baseline_features: np.ndarray


@cache
def get_encoder():
    return make_encoder(None, None)


def get_class_token_columns():
    return get_encoder().views[1]


def make_pool(features, seed=0):
    """Return what `Pool.learn` returns for images with these `features`."""
    return make_pool_from_features(features, get_encoder(), seed=seed)


def compute_baseline_features(paths):
    """Return the baseline's features: the class token at 224 pixels, in float32."""
    device = resolve_device(None)
    model = timm.create_model(DEFAULT_ENCODER, pretrained=True, img_size=224).eval().to(device)
    resize = v2.Resize((224, 224), v2.InterpolationMode.BICUBIC)
    normalize = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    transform = v2.Compose([resize, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalize])
    batches = DataLoader(
        paths, batch_size=8, collate_fn=lambda part: torch.stack([transform(default_loader(path)) for path in part])
    )
    with torch.inference_mode():
        return np.concatenate([model(batch.to(device)).cpu().numpy().copy() for batch in batches])


def load_cached_features(name, side):
    path = CACHE_DIRECTORY / f"{name}-{side}.npy"
    if not path.exists():
        paths = list_files(name)
        if side == "script":
            features = compute_baseline_features(paths)
        else:
            features = fu.Pool.learn(paths, cache=CACHE_DIRECTORY).features.numpy()
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.save(path, features)
    return np.load(path)


@cache
def load_feature_set(name):
    return FeatureSet(
        get_class_indices(list_files(name)),
        torch.from_numpy(load_cached_features(name, "ours")),
        load_cached_features(name, "script"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=ALL_SETS)
    parser.add_argument("--sides", nargs="+", default=["ours", "script"], choices=["ours", "script"])
    args = parser.parse_args()
    for name in args.sets:
        for side in args.sides:
            print(name, side, load_cached_features(name, side).shape, flush=True)
