"""Cross-validation on the labeled examples."""

from typing import NamedTuple

import torch
from torch import Tensor

from fewshot_unsup.methods import Method, MetricMethod

# A fold costs a feature comparison for a metric method, and a whole adaptation for any other.
_MAX_METRIC_FOLDS, _DEFAULT_FOLDS = 200, 10
# Above `_DEFAULT_FOLDS`, the fold count times the example count is at most this.
_MAX_FOLD_EXAMPLES = 100_000


class CrossValidation(NamedTuple):
    """The held-out predictions for m examples, on the CPU.

    Attributes:
        logits: (m, classes), each row from a model that saw neither the example's label nor a near-duplicate's.
        is_validated: (m,) whether the row tests the label. It cannot if that model had no example of its class.
        fold_count: The number of folds.
    """

    logits: Tensor
    is_validated: Tensor
    fold_count: int


def assign_stratified_folds(targets: Tensor, indices: Tensor, original_indices: Tensor, fold_count: int) -> Tensor:
    """Return each example's fold (m,), distributing each class evenly.

    Args:
        targets: (m,) class indices.
        indices: The examples to assign, in order. The others get -1.
        original_indices: (m,) each example's first near-duplicate, whose fold it inherits.
        fold_count: The maximum number of folds.
    """
    sorted_indices = indices[targets[indices].argsort(stable=True)]
    folds = torch.full((len(targets),), -1)
    folds[sorted_indices] = torch.arange(len(indices)) % fold_count
    return folds[original_indices]


def cross_validate_method(method: Method, inputs: Tensor, targets: Tensor, groups: Tensor) -> CrossValidation:
    """Cross-validate `method`, with leave-one-out where that is cheap. Each duplicate group is validated once.

    Args:
        method: In eval mode.
        inputs: The examples' pixels (m, ...) or, for a metric method, their features (m, d).
        targets: (m,) consecutive class indices, on the CPU.
        groups: (m,) the duplicate group of each example.
    """
    class_count = int(targets.max()) + 1
    first_indices: dict[int, int] = {}
    originals = torch.tensor([first_indices.setdefault(group, index) for index, group in enumerate(groups.tolist())])
    is_validated = _mask_testable_examples(targets, originals)
    max_folds = _MAX_METRIC_FOLDS if isinstance(method, MetricMethod) else _DEFAULT_FOLDS
    fold_count = min(int(is_validated.sum()), max_folds, max(_DEFAULT_FOLDS, _MAX_FOLD_EXAMPLES // len(targets)))
    folds = assign_stratified_folds(targets, is_validated.nonzero()[:, 0], originals, fold_count).to(inputs.device)
    targets = targets.to(inputs.device)
    logits = inputs.new_zeros(len(targets), class_count)
    for fold in range(fold_count):
        is_query = folds == fold
        support, support_y, queries = inputs[~is_query], targets[~is_query], inputs[is_query]
        if isinstance(method, MetricMethod):
            logits[is_query] = method.classify(support[None], support_y[None], queries[None], class_count)[0]
        else:
            logits[is_query] = method(support, support_y, queries)
    check_finite(logits)
    return CrossValidation(logits.cpu().double(), is_validated, fold_count)


def check_finite(logits: Tensor) -> None:
    if not logits.isfinite().all():
        raise FloatingPointError(
            "The method's logits are NaN or infinite. For MAML, the inner loop has diverged: lower inner_lr, or "
            "scale the inputs to a magnitude of about 1."
        )


def _mask_testable_examples(targets: Tensor, originals: Tensor) -> Tensor:
    """Return a mask (m,) of the first example of each duplicate group whose class has another group."""
    # A group with conflicting labels has no correct prediction.
    has_conflict = torch.isin(originals, originals[targets[originals] != targets])
    is_distinct = (originals == torch.arange(len(targets))) & ~has_conflict
    class_sizes = torch.bincount(targets[is_distinct], minlength=int(targets.max()) + 1)
    return is_distinct & (class_sizes[targets] > 1)
