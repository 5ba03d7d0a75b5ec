"""The label-independent statistics of a pool from which its classifiers reject images and detect drift."""

from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup.classify.drift import DriftDetector, compute_mean_cosines
from fewshot_unsup.classify.ood import MAX_REFERENCES
from fewshot_unsup.nn.functional import l2_normalize
from fewshot_unsup.pool.duplicates import find_original_indices, mask_originals
from fewshot_unsup.pool.projection import fit_randomized_pca

_MAX_CLUSTERS = 100
# Every stored cluster mean or principal component stands for at least this many images.
_MIN_CLUSTER_SIZE = 5
_MEAN_CLUSTER_SIZE = 20
_KMEANS_TOLERANCE = 1e-3
_MIN_DRIFT_IMAGES = 20
_MAX_COMPONENTS = 100
_MAX_RESIDUAL_WIDTH = 256
_NEIGHBORHOOD_COUNT = 100
# A class can be more uniform than a neighborhood, so this is added to the neighborhoods' shift.
_TOLERANCE_MARGIN = 0.02
# A small pool has few images of each class, so its margin is this divided by the number of images.
_SMALL_POOL_MARGIN = 6


class PoolSummary(NamedTuple):
    """A clustered random sample of a pool, without near-duplicates. It is never saved.

    Attributes:
        start: The index of the first of the `width` features in `features`.
        features: (n, width).
        embedded: (n, views * width) the pool's embedding.
        clusters: (n,) indices from 0, with none unused.
        drift_detector: None if the pool is too small.
    """

    start: int
    features: Tensor
    embedded: Tensor
    clusters: Tensor
    drift_detector: DriftDetector | None


def summarize_pool(features: Tensor, embedded: Tensor, columns: slice, seed: int) -> PoolSummary:
    """Summarize the `columns` of `features` (n, d), and their embedding (n, views, width)."""
    indices = torch.from_numpy(np.random.default_rng(seed).permutation(len(features))[:MAX_REFERENCES])
    with set_autocast(torch.device("cpu"), None):
        embedded = embedded[indices].flatten(1).cpu()
        is_distinct = mask_originals(find_original_indices(l2_normalize(embedded)))
        embedded = embedded[is_distinct]
        features = features[:, columns][indices[is_distinct]].float().cpu()
        unit_embedded = l2_normalize(embedded)
        detector = None
        if len(features) >= _MIN_DRIFT_IMAGES:
            detector = _fit_drift_detector(features, unit_embedded, columns.start, seed)
    return PoolSummary(columns.start, features, embedded, _assign_clusters(unit_embedded.numpy()), detector)


def _assign_clusters(rows: np.ndarray) -> Tensor:
    """Run k-means on `rows`, which are in random order, and merge each undersized cluster into its neighbors."""
    cluster_count = np.clip(len(rows) // _MEAN_CLUSTER_SIZE, 1, _MAX_CLUSTERS)
    if cluster_count == 1:
        return torch.zeros(len(rows), dtype=torch.int64)
    centers = scipy.cluster.vq.kmeans(rows, rows[:cluster_count], thresh=_KMEANS_TOLERANCE)[0]
    sizes = np.bincount(scipy.cluster.vq.vq(rows, centers)[0], minlength=len(centers))
    return torch.from_numpy(scipy.cluster.vq.vq(rows, centers[sizes >= _MIN_CLUSTER_SIZE])[0]).long()


def _fit_drift_detector(features: Tensor, embedded: Tensor, start: int, seed: int) -> DriftDetector:
    """Fit the projection on half of the rows, and the null distribution on the other half."""
    training, held_out = features[::2], features[1::2]
    center = training.mean(0)
    std = features.std(0)
    scale = torch.where(std > 1e-6 * features.abs().amax(0), 1 / std, 0)
    width = features.shape[1]
    component_count = min(_MAX_COMPONENTS, width // 2, len(training) // _MIN_CLUSTER_SIZE)
    components = fit_randomized_pca((training - center) * scale, component_count, seed)
    # A random subspace of the residual space keeps the cosines, and bounds the memory for each image.
    generator = torch.Generator().manual_seed(seed + 1)
    basis = torch.randn(width, min(_MAX_RESIDUAL_WIDTH, width - component_count), generator=generator)
    projection = scale[:, None] * torch.linalg.qr(basis - components @ (components.T @ basis)).Q
    residuals = l2_normalize((held_out - center) @ projection)

    # A neighborhood in the embedding imitates the largest change in proportions: a batch of one class.
    neighborhood_size = max(_MIN_CLUSTER_SIZE, len(held_out) // 20)
    similarities = embedded[::2][:_NEIGHBORHOOD_COUNT] @ embedded[1::2].T
    shifts = compute_mean_cosines(residuals[similarities.topk(neighborhood_size).indices]).mean(1)
    margin = max(_TOLERANCE_MARGIN, _SMALL_POOL_MARGIN / len(features))
    tolerance = float(shifts.quantile(0.75).clamp_min(0)) + margin
    eigenvalues = torch.linalg.eigvalsh(torch.atleast_2d(residuals.T.cov()))
    return DriftDetector(start, center, projection, tolerance, eigenvalues)
