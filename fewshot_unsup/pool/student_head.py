"""Fits a student's head in closed form, by ridge regression from its features to its teacher's outputs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup.nn.functional import l2_normalize
from fewshot_unsup.pool.adaptation import LinearHead
from fewshot_unsup.pool.embedding import PoolEmbedding

_RIDGE_PENALTY = 0.4
# The Gram matrix is quadratic in the width, so wider features are first projected at random.
_MAX_WIDTH = 5120
# Small, so that the teacher's embedding dominates the norm by which the outputs are divided.
_PROBABILITY_SCALE = 0.25
_MIN_PROBABILITY_STD = 1e-3
_CALIBRATION_STEPS = 60


class Regression(NamedTuple):
    """The result of `fit_regression`.

    Attributes:
        embedding: Maps the student's features to one view: its estimate of the teacher's embedding and probabilities.
        held_out: (k, width) that view for each of the last k images, from a fit without any view of that image.
    """

    embedding: PoolEmbedding
    held_out: Tensor


def fit_regression(views: list[Tensor], embedded: Tensor, teacher: LinearHead, held_out_count: int) -> Regression:
    """Regress the teacher's embedding (n, e) and probabilities on the student's features.

    Args:
        views: The features (n, d) of the images, then those of augmented copies of the first ones, each (at most n, d).
        embedded: (n, e).
        teacher: Maps `embedded` to logits.
        held_out_count: The number of last images that get leave-one-out estimates.
    """
    targets = torch.cat([embedded, _PROBABILITY_SCALE * teacher(embedded).softmax(1)], dim=1)
    targets -= targets.mean(0)
    std, center = torch.std_mean(views[0], dim=0)
    scale = torch.where(std > 1e-6 * center.abs(), 1 / std, 0) / len(std) ** 0.5
    views = [(view - center).mul_(scale) for view in views]
    basis = None
    if len(std) > _MAX_WIDTH:
        basis = torch.randn(len(std), _MAX_WIDTH, generator=torch.Generator().manual_seed(0)) / _MAX_WIDTH**0.5
        views = [view @ basis for view in views]

    gram = _RIDGE_PENALTY * torch.eye(views[0].shape[1])
    for view in views:
        gram.addmm_(view.T, view)
    factor = torch.linalg.cholesky(gram)
    weight = torch.cholesky_solve(torch.stack([view.T @ targets[: len(view)] for view in views]).sum(0), factor)
    held_out = _predict_leave_one_out(views, targets, weight, factor, len(targets) - held_out_count)

    embedding = PoolEmbedding(len(std), 1, targets.shape[1])
    embedding.centre.copy_(center)
    embedding.weight.copy_(scale[:, None] * (weight if basis is None else basis @ weight))
    return Regression(embedding, l2_normalize(held_out))


def _predict_leave_one_out(views: list[Tensor], targets: Tensor, weight: Tensor, factor: Tensor, start: int) -> Tensor:
    """Return the estimates for the images from index `start`. `factor` is the Gram matrix's Cholesky factor."""
    # (k, views, d). A missing view is a row of zeros, which affects nothing.
    rows = views[0].new_zeros(len(targets) - start, len(views), len(weight))
    for index, view in enumerate(views):
        rows[: len(view[start:]), index] = view[start:]
    residuals = targets[start:, None] - rows @ weight
    whitened = torch.linalg.solve_triangular(factor.T, rows.flatten(0, 1), upper=True, left=False).reshape(rows.shape)
    leverages = whitened @ whitened.mT
    return targets[start:] - torch.linalg.solve(torch.eye(len(views)) - leverages, residuals)[:, 0]


def calibrate_head(held_out: Tensor, embedded: Tensor, teacher: LinearHead) -> LinearHead:
    """Return the head whose probabilities for `held_out` (k, width) best match the teacher's for `embedded` (k, e).

    It weights three estimates of the logits: the teacher's head on the estimated embedding, the estimated
    probabilities, and those divided by each class's std, which undoes the ridge's bias against rare classes.
    """
    logits = teacher(embedded)
    probabilities = logits.softmax(1)
    class_count = logits.shape[1]
    inverse_std = 1 / probabilities.std(0).clamp_min(_MIN_PROBABILITY_STD)
    heads = torch.stack(
        [
            F.pad(teacher.weight, (0, class_count)),
            F.pad(torch.eye(class_count) / _PROBABILITY_SCALE, (embedded.shape[1], 0)),
            F.pad(torch.diag(inverse_std) / _PROBABILITY_SCALE, (embedded.shape[1], 0)),
        ]
    )
    estimates = held_out @ heads.mT
    mixture = torch.tensor([1.0, 0.0, 0.0], requires_grad=True)
    offsets = torch.zeros(class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([mixture, offsets], max_iter=_CALIBRATION_STEPS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        student_logits = torch.tensordot(mixture, estimates, 1) + logits.mean(0) + offsets
        loss = F.cross_entropy(student_logits, probabilities) + offsets.square().sum() / (8 * len(logits))
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return LinearHead(torch.tensordot(mixture.detach(), heads, 1), logits.mean(0) + offsets.detach())
