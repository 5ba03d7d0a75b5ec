"""The steps from a source of images to the parts of a `Pool`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.device import Precision, resolve_autocast_dtype
from fewshot_unsup.images import Images, ImageSource, as_images
from fewshot_unsup.images.containers import unify_dtypes
from fewshot_unsup.images.identity import hash_files
from fewshot_unsup.images.io.errors import report_decode_errors
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.methods import LinearProbe
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.pool.extraction import FeatureExtractor


class Collection(NamedTuple):
    """Embedded images. The fields are those of `Pool`."""

    features: Tensor
    paths: tuple[Path, ...] | None
    hashes: tuple[str, ...]
    skipped: tuple[Path, ...]
    images: Images | None


def create_extractor(
    method: LinearProbe, images: Images, cache: PathLike | None, device: torch.device, precision: Precision = "auto"
) -> FeatureExtractor:
    runner = InferenceRunner(method.to(device), device, resolve_autocast_dtype(precision, device))
    distributed.join_process_group(method, device)
    return FeatureExtractor(method, runner, images, None if cache is None else Path(cache).expanduser())


def collect_embedded_images(extractor: FeatureExtractor, skipped: tuple[Path, ...] = ()) -> Collection:
    """Return the images that `extractor` has embedded so far, in their original order."""
    images = extractor.images
    features = extractor.features
    indices = np.flatnonzero(extractor.is_embedded).tolist()
    if images.paths and len(indices) < len(images):
        skipped += tuple(images.paths[index] for index in sorted(extractor.errors))
        images = as_images([images.paths[index] for index in indices], images.form)
        features = features[indices]
    paths = images.paths and tuple(path.absolute() for path in images.paths)
    return Collection(features, paths, tuple(extractor.hashes[index] for index in indices), skipped, images)


def extend_collection(
    collection: Collection,
    source: ImageSource,
    method: LinearProbe,
    device: torch.device,
    cache: PathLike | None,
    skip_unreadable: bool,
    progress: bool,
) -> Collection:
    """Return `collection`, followed by the images of `source` that it does not hold."""
    images = as_images(source, method.input_form())
    if (images.paths is None) != (collection.paths is None):
        kinds = ("in-memory images", "files") if collection.paths is None else ("files", "in-memory images")
        raise ValueError("This pool holds {}, but images are {}. Pass the same kind.".format(*kinds))
    if images.paths and collection.paths:
        new_paths = _list_new_paths(images.paths, collection.paths, collection.hashes)
        if not new_paths:
            return collection
        images = images if len(new_paths) == len(images) else as_images(new_paths, images.form)
    extractor = create_extractor(method, images, cache, device)
    extractor.embed_all(progress)
    report_decode_errors(images.paths or (), extractor.errors, skip_unreadable)
    added = collect_embedded_images(extractor)
    paths = collection.paths and added.paths and collection.paths + added.paths
    joined_images = None
    if paths:
        joined_images = as_images(paths, images.form)
    elif collection.images:
        pixels = torch.cat(unify_dtypes([collection.images.read_all(), images.read_all()]))
        joined_images = as_images(pixels, images.form)
    features = torch.cat([collection.features, added.features])
    skipped = tuple(dict.fromkeys(collection.skipped + added.skipped))
    return Collection(features, paths, collection.hashes + added.hashes, skipped, joined_images)


def _list_new_paths(paths: tuple[Path, ...], pool_paths: tuple[Path, ...], pool_hashes: tuple[str, ...]) -> list[Path]:
    hashes_by_path = {path.resolve(): content_hash for path, content_hash in zip(pool_paths, pool_hashes, strict=True)}
    new_paths = []
    for path in paths:
        pool_hash = hashes_by_path.get(path.resolve())
        if pool_hash is None:
            new_paths.append(path)
        elif pool_hash not in (*hash_files([path]), ""):
            raise ValueError(f"{path} is in the pool, but its content has changed. Learn the pool again, with cache=.")
    return new_paths
