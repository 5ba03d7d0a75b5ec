"""Corrects the bias towards classes with more support examples.

A larger class has examples, and a mean, nearer to any query. Dividing by the class size does not undo that, since the
bias depends on the features and on the method. Both corrections here use subsamples of the support in which the
larger classes are reduced.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.nn.functional import class_means, count_class_sizes, get_class_masks

Compare = Callable[[Tensor, Tensor, Tensor, int], Tensor]

_MAX_SUBSAMPLES = 16
_MIN_SAMPLED_EXAMPLES = 256
_MAX_QUERIES = 64
_NEGATIVE_COUNT = 16


def is_imbalanced(labels: Tensor, ways: int) -> bool:
    """Return whether any task in labels (B, S) has classes of different sizes. Empty classes do not count."""
    sizes = count_class_sizes(labels, ways)
    return bool(((sizes > 0) & (sizes < sizes.amax(1, keepdim=True))).any())


def compute_class_offsets(compare: Compare, support: Tensor, labels: Tensor, ways: int) -> Tensor:
    """Return one task's logit offsets (ways,), from its support features (S, d) and labels (S,).

    A class's offset is the decrease of its logit in balanced subsamples, for the nearest examples of other classes.
    """
    if not is_imbalanced(labels[None], ways):
        return support.new_zeros(ways)
    subsampler = _BalancedSubsampler(support, labels, ways)
    # Large subsamples have low variance, so a few suffice if they cover the largest class.
    required_count = math.ceil(max(subsampler.max_size, _MIN_SAMPLED_EXAMPLES) / subsampler.min_size)
    count = min(subsampler.max_size, required_count, _MAX_SUBSAMPLES)
    indices = subsampler.draw_subsamples(count, subsampler.sizes.clamp_max(subsampler.min_size))
    query_indices = subsampler.interleave_classes()[:_MAX_QUERIES]
    full_logits = compare(support[None], labels[None], support[None, query_indices], ways)[0]
    queries = support[query_indices].expand(len(indices), -1, -1)
    balanced_logits = compare(support[indices], labels[indices], queries, ways).mean(0)

    same_class = get_class_masks(labels[query_indices], ways).T
    negative_logits = balanced_logits.masked_fill(same_class, -torch.inf)
    nearest_indices = negative_logits.topk(min(_NEGATIVE_COUNT, len(query_indices)), dim=0).indices
    is_negative = ~same_class.gather(0, nearest_indices)
    offsets = ((balanced_logits - full_logits).gather(0, nearest_indices) * is_negative).sum(0) / is_negative.sum(0)
    # Classes of equal size get the same offset, which preserves the decision boundaries between them.
    unique_sizes, size_indices = subsampler.sizes.unique(return_inverse=True)
    size_offsets = class_means(offsets[:, None], size_indices, len(unique_sizes))
    return size_offsets[size_indices, 0] * (subsampler.sizes > subsampler.min_size)


def average_adaptations(
    adapt: Callable[[Tensor, Tensor], Adapted], support: Tensor, labels: Tensor, ways: int
) -> Adapted:
    """Average the results of `adapt` over subsamples of one task's support (S, ...). The task axis is 1."""
    subsampler = _BalancedSubsampler(support, labels, ways)
    balanced_size = subsampler.min_size * int(subsampler.sizes.count_nonzero())
    # With this count, the cost is proportional to the support's size.
    count = min(len(labels) // balanced_size, _MAX_SUBSAMPLES)
    # Each class is split over the subsamples, so all its examples are used unless `_MAX_SUBSAMPLES` limits the count.
    window_sizes = (subsampler.sizes / count).ceil().long().clamp(subsampler.min_size, 2 * balanced_size)
    subsamples = subsampler.draw_subsamples(count, window_sizes.minimum(subsampler.sizes))
    totals: Adapted = {}
    for indices in subsamples.split(1):
        for name, tensor in adapt(support[indices], labels[indices]).items():
            totals[name] = totals.get(name, 0) + tensor
    return {name: total / len(subsamples) for name, total in totals.items()}


class _BalancedSubsampler:
    """Orders one task's examples by class, and within a class pseudo-randomly by value, whatever the input order."""

    def __init__(self, support: Tensor, labels: Tensor, ways: int) -> None:
        values = support.detach().reshape(len(support), -1)
        generator = torch.Generator().manual_seed(0)
        projection = torch.randn(values.shape[1], generator=generator, dtype=torch.float32).to(values)
        permutation = torch.randperm(len(values), generator=generator).to(values.device)
        shuffled = (values * projection).sum(1).argsort()[permutation]
        self.labels, class_order = labels[shuffled].long().sort(stable=True)
        self.indices = shuffled[class_order]
        self.sizes = count_class_sizes(labels, ways)
        self.starts = self.sizes.cumsum(0) - self.sizes
        self.min_size = int(self.sizes[self.sizes > 0].min())
        self.max_size = int(self.sizes.max())

    def interleave_classes(self) -> Tensor:
        """Return the index of every class's first example, then of every second example, and so on."""
        ranks = torch.arange(len(self.indices), device=self.indices.device) - self.starts[self.labels]
        return self.indices[ranks.argsort(stable=True)]

    def draw_subsamples(self, count: int, window_sizes: Tensor) -> Tensor:
        """Return indices (count, sum(window_sizes)): evenly spaced circular windows of each class's `window_sizes`."""
        labels = torch.repeat_interleave(window_sizes)
        sizes = self.sizes[labels]
        positions = torch.arange(len(labels), device=labels.device) - (window_sizes.cumsum(0) - window_sizes)[labels]
        window_starts = torch.arange(count, device=labels.device).unsqueeze(1) * sizes // count
        return self.indices[self.starts[labels] + (window_starts + positions) % sizes]
