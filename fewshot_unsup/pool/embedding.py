"""The self-supervised embedding of a pool: a linear map from encoder features to ones that separate classes better."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.nn.functional import l2_normalize
from fewshot_unsup.pool.duplicates import find_original_indices, mask_originals
from fewshot_unsup.pool.projection import fit_aal_projection, fit_neighbor_lda, fit_randomized_pca, merge_projections

_SUBSAMPLE_SIZE = 10_000
_PCA_COMPONENTS = 384
# The width of one or two views, and of more. The cost of `adapt` is quadratic in the total.
_WIDE_VIEW_WIDTH, _NARROW_VIEW_WIDTH = 256, 128
# With fewer distinct rows, neighbors carry no class information.
_MIN_ROWS = 10
# The number of distinct rows at which the learned projections and the identity have equal weight.
_EQUAL_WEIGHT_ROWS = 500
_BATCH_SIZE = 512


class PoolEmbedding(nn.Module):
    """Maps encoder features (n, ...) to unit-norm views (n, views, width). `fit_embedding` creates it.

    Each view is learned from one slice of the encoder features. The labels later determine the view weights.

    Args:
        features: The number of encoder features per image, flattened.
        views: The number of views.
        width: The number of features per view.
    """

    centre: Tensor
    weight: Tensor

    def __init__(self, features: int, views: int, width: int) -> None:
        super().__init__()
        self.features = features
        self.views = views
        self.width = width
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("weight", torch.zeros(features, views * width))

    def forward(self, features: Tensor) -> Tensor:
        with set_autocast(features.device, None):
            centered = features.flatten(1).to(self.centre.dtype) - self.centre
            return l2_normalize((centered @ self.weight).unflatten(1, (self.views, self.width)))

    def get_view_columns(self) -> list[slice]:
        """Return each view's range of the encoder features, outside of which its weights are zero."""
        is_used = self.weight.unflatten(1, (self.views, -1)).any(2)
        used_rows = [column.nonzero().flatten().tolist() or [0] for column in is_used.T]
        return [slice(rows[0], rows[-1] + 1) for rows in used_rows]

    def embed_in_batches(self, features: Tensor) -> Tensor:
        """Apply `forward` to a whole pool, with no second copy of `features` and no products with zero weights."""
        embedded = self.weight.new_empty(len(features), self.views, self.width)
        weights = self.weight.unflatten(1, (self.views, -1))
        view_columns = self.get_view_columns()
        with set_autocast(embedded.device, None):
            for batch, output in zip(features.split(_BATCH_SIZE), embedded.split(_BATCH_SIZE), strict=True):
                centered = batch.detach().flatten(1).to(self.centre) - self.centre
                for view, columns in enumerate(view_columns):
                    output[:, view] = l2_normalize(centered[:, columns] @ weights[columns, view])
        return embedded


def fit_embedding(
    features: Tensor,
    views: Sequence[slice] | None = None,
    *,
    use_lda: bool = True,
    aal_steps: int = 100,
    seed: int = 0,
) -> PoolEmbedding:
    """Learn an embedding from a pool's features, without labels.

    Each view is standardized and reduced by PCA. A neighbor LDA and an AAL projection are then fitted and merged.

    Args:
        features: (n, d), or (n, parts, d) with the best single part, such as a class token, last.
        views: Slices of the flattened features. By default all features and, if there are several parts, the last
            part. To add an encoder, concatenate its features and give them a slice too.
        use_lda: Whether to fit the neighbor LDA.
        aal_steps: The number of AAL training steps. 0 disables AAL.
        seed: The random seed.

    Returns:
        The embedding, on the device of `features`.

    Raises:
        ValueError: If `features` is empty or not finite.
    """
    check_counts(0, aal_steps=aal_steps, seed=seed)
    if features.ndim not in (2, 3) or features.numel() == 0:
        raise ValueError(f"A pool's features must be (n, d) or (n, parts, d), but got {tuple(features.shape)}.")
    if not torch.stack(features.aminmax()).isfinite().all():
        raise ValueError("The pool's features contain NaN or infinity. Check the encoder and its precision.")
    if views is None:
        views = _get_default_views(features)
    indices = torch.from_numpy(np.random.default_rng(seed).permutation(len(features))[:_SUBSAMPLE_SIZE])
    # The subsample is small, and fitting on the CPU gives every device the same result.
    with torch.inference_mode(False), torch.enable_grad(), set_autocast(torch.device("cpu"), None):
        subsample = features[indices].detach().flatten(1).to("cpu", torch.float32)
        mean = subsample.mean(0)
        scale = _compute_inverse_std(subsample)
        subsample = (subsample - mean).mul_(scale)
        width = _WIDE_VIEW_WIDTH if len(views) <= 2 else _NARROW_VIEW_WIDTH
        projections = [_fit_view(subsample[:, view], width, use_lda, aal_steps, seed) for view in views]
        embedding = PoolEmbedding(len(mean), len(views), max(projection.shape[1] for projection in projections))
        embedding.centre.copy_(mean)
        weights = embedding.weight.unflatten(1, (len(views), -1)).unbind(1)
        for view, projection, weight in zip(views, projections, weights, strict=True):
            weight[view, : projection.shape[1]] = scale[view, None] * projection
        return embedding.to(features.device)


def _get_default_views(features: Tensor) -> list[slice]:
    if features.ndim == 2 or features.shape[1] == 1:
        return [slice(None)]
    return [slice(None), slice(-features.shape[2], None)]


def _compute_inverse_std(features: Tensor) -> Tensor:
    """Return 1 / std for each column, or 0 for a column that is constant up to rounding."""
    std = features.std(0, correction=0)
    return torch.where(std > 1e-6 * features.abs().amax(0), 1 / std, 0)


def _fit_view(features: Tensor, width: int, use_lda: bool, aal_steps: int, seed: int) -> Tensor:
    components = fit_randomized_pca(features, _PCA_COMPONENTS, seed)
    reduced = l2_normalize(features @ components)
    # Near-duplicates would be each other's only neighbors.
    reduced = reduced[mask_originals(find_original_indices(reduced))]
    projections = [torch.eye(components.shape[1])]
    if use_lda and len(reduced) >= _MIN_ROWS:
        projections.append(fit_neighbor_lda(reduced))
    if aal_steps and len(reduced) >= _MIN_ROWS:
        projections.append(fit_aal_projection(reduced, projections[-1], aal_steps, seed))
    # In a small pool the nearest neighbors are often of another class, so the identity gets most of the weight.
    identity_weight = 1 / (1 + (len(reduced) / _EQUAL_WEIGHT_ROWS) ** 2)
    learned_weights = [(1 - identity_weight) / (len(projections) - 1) for _ in projections[1:]]
    return components @ merge_projections(reduced, projections, [identity_weight, *learned_weights], width)
