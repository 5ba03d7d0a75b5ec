"""Unsupervised linear projections. Each public function returns a matrix that right-multiplies the features."""

import torch
from torch import Tensor, nn

from fewshot_unsup.methods.protonet import ProtoNet
from fewshot_unsup.nn.functional import l2_normalize
from fewshot_unsup.sampling.knn import find_mutual_neighbors
from fewshot_unsup.sampling.neighbors import NeighbourTaskSampler

_EPSILON = 1e-12
# Added to the within-neighborhood variances, as a fraction of their mean.
_LDA_SHRINKAGE = 0.3
_LDA_ITERATIONS = 2
_MAX_NEIGHBORS = 10
_SMOOTHING = 1
_AAL_WAYS = 256
_AAL_TEMPERATURE = 0.45
_AAL_LEARNING_RATE = 0.01


def fit_randomized_pca(features: Tensor, max_components: int, seed: int) -> Tensor:
    """Return an orthonormal basis (d, <= `max_components`) of the principal subspace of centered `features` (n, d)."""
    generator = torch.Generator().manual_seed(seed)
    component_count = min(max_components, *features.shape)
    basis = features.T @ torch.randn(len(features), component_count, generator=generator)
    basis = torch.linalg.qr(basis).Q
    return torch.linalg.qr(features.T @ (features @ basis)).Q


def fit_pca(features: Tensor, max_components: int) -> Tensor:
    """Return the uncentered PCA components (d, <= `max_components`) of `features` (n, d), the largest first."""
    return torch.linalg.eigh(features.T @ features).eigenvectors.flip(1)[:, :max_components]


def fit_neighbor_lda(features: Tensor) -> Tensor:
    """Return an LDA projection (d, d) that treats each row and its neighbors as a class.

    Each iteration searches for the neighbors in the previous iteration's projection.
    """
    projection = torch.eye(features.shape[1])
    total_scatter = features.T @ features / len(features)
    for _ in range(_LDA_ITERATIONS):
        neighbors = find_mutual_neighbors(features @ projection, _get_neighbor_count(len(features)), _SMOOTHING)
        between_scatter = features.T @ nn.functional.embedding_bag(neighbors, features) / len(features)
        between_scatter = (between_scatter + between_scatter.T) / 2
        variances, eigenvectors = torch.linalg.eigh(total_scatter - between_scatter)
        variances = variances.clamp_min(0)
        whitening = eigenvectors * (variances + _LDA_SHRINKAGE * variances.mean() + _EPSILON).rsqrt()
        signal, eigenvectors = torch.linalg.eigh(whitening.T @ between_scatter @ whitening)
        signal = signal.clamp_min(_EPSILON)
        projection = whitening @ eigenvectors * (signal / (1 + signal)).sqrt()
    return projection


def fit_aal_projection(features: Tensor, search_projection: Tensor, steps: int, seed: int) -> Tensor:
    """Return a projection (d, d) trained from the identity on one-shot tasks whose query is a neighbor of the support.

    Vectors have no class-preserving augmentation, so neighbors in `features @ search_projection` replace it.
    """
    row_count, width = features.shape
    sampler = NeighbourTaskSampler(
        features,
        nn.Identity(),
        ways=min(_AAL_WAYS, row_count),
        neighbours=_get_neighbor_count(row_count),
        smoothing=_SMOOTHING,
        seed=seed,
    )
    sampler.refresh(lambda rows: rows @ search_projection)
    layer = nn.Linear(width, width, bias=False, device="meta")  # The meta device consumes no random numbers.
    layer.weight = nn.Parameter(torch.eye(width))
    method = ProtoNet(layer, "cosine", _AAL_TEMPERATURE)
    optimizer = torch.optim.Adam(method.parameters(), _AAL_LEARNING_RATE, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / steps)))
    for step in range(steps):
        optimizer.zero_grad()
        method.loss(sampler.draw(step)).backward()
        optimizer.step()
        scheduler.step()
    return layer.weight.detach().T


def merge_projections(features: Tensor, projections: list[Tensor], weights: list[float], max_width: int) -> Tensor:
    """Concatenate `projections`, each with its weight's fraction of the variance, and reduce to (d, <= `max_width`)."""
    scaled = [
        projection * weight**0.5 / (features @ projection).norm().clamp_min(_EPSILON)
        for projection, weight in zip(projections, weights, strict=True)
    ]
    # The outputs have rank d at most, so a square matrix gives the same dot products.
    basis, singular_values, _ = torch.linalg.svd(torch.cat(scaled, 1), full_matrices=False)
    merged = basis * singular_values
    return merged @ fit_pca(l2_normalize(features @ merged), max_width)


def _get_neighbor_count(row_count: int) -> int:
    """Return k for the search. Only mutual neighbors count, so a row in a small class gets fewer."""
    return min(_MAX_NEIGHBORS, 2 + row_count // 50)
