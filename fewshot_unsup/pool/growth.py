"""Schedules a pool that is usable before all of its images are embedded."""

import os
import time
from collections.abc import Iterator

import numpy as np

from fewshot_unsup.images import LabelTable, read_labels
from fewshot_unsup.pool.extraction import FeatureExtractor

_FIRST_STAGE_SECONDS = 4.0
_MIN_STAGE_SIZE = 64
# Each stage takes this many times as long as the last, so that refitting is a small fraction of the total.
_STAGE_GROWTH = 2


def iter_stages(extractor: FeatureExtractor, labels: LabelTable | None, seed: int, progress: bool) -> Iterator[None]:
    """Embed every image, the labeled ones first and the others in random order. Yield at each intermediate stage."""
    order = np.random.default_rng(seed).permutation(len(extractor.images))
    is_labeled = _find_labeled_images(extractor, labels)[order]
    order = np.concatenate([order[is_labeled], order[~is_labeled]])
    min_size = is_labeled.sum() + _MIN_STAGE_SIZE
    stage_seconds = _FIRST_STAGE_SECONDS
    start_time = time.monotonic()
    for _ in extractor.iter_chunks(order, progress):
        if time.monotonic() - start_time < stage_seconds:
            continue
        # A stage past two thirds is not worth its fit, since the final one follows soon.
        if min_size <= extractor.is_embedded.sum() < 2 * len(order) / 3:
            yield
            stage_seconds *= _STAGE_GROWTH
            start_time = time.monotonic()


def _find_labeled_images(extractor: FeatureExtractor, labels: LabelTable | None) -> np.ndarray:
    """Return a mask (n,) of the files at the labeled paths. Matching by content would have to read every file."""
    paths = extractor.images.paths
    if labels is None or paths is None:
        return np.zeros(len(extractor.images), dtype=bool)
    table = read_labels(labels)
    images = [image for image, label in table.items() if label is not None]
    labeled_paths = {os.path.abspath(table.directory / str(image)) for image in images}  # noqa: PTH100
    return np.array([os.path.abspath(path) in labeled_paths for path in paths])  # noqa: PTH100 (pathlib is slower)
