"""The pool pipeline as a transductive few-shot method."""

from typing import final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.pool.adaptation import fit_pool_head
from fewshot_unsup.pool.embedding import fit_embedding


@final
class TransductivePool(MetricMethod):
    """Learns and adapts as `Pool` does, with each task's queries as its pool. It assumes nothing about class sizes.

    Use it with `evaluate` and a trained backbone.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        aal_steps: The number of AAL steps on each task's features, which take most of the time. 0 disables AAL.
        seed: The random seed.

    Example:
        >>> method = fu.TransductivePool(learner.method.backbone, aal_steps=0)
        >>> fu.MetaLearner(method).evaluate(test_tasks, tasks=100).transductive
        True
    """

    transductive = True

    def __init__(self, backbone: nn.Module, aal_steps: int = 100, seed: int = 0) -> None:
        super().__init__(backbone)
        check_counts(0, aal_steps=aal_steps, seed=seed)
        self.aal_steps = aal_steps
        self.seed = seed

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        tasks = zip(support, labels, queries, strict=True)
        return torch.stack([self._classify_task(*task, ways) for task in tasks])

    def _classify_task(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        # A `Classifier` disables `transductive`, so that its predictions are independent of the batch.
        pool = torch.cat([support, queries]) if self.transductive else support
        pool = pool.detach().unique(dim=0)  # Sorts the rows, so the result is permutation invariant.
        embedding = fit_embedding(pool, aal_steps=self.aal_steps, seed=self.seed)
        classes, labels = labels.unique(return_inverse=True)
        head = fit_pool_head(embedding(pool), embedding(support), labels, cross_validate=False, seed=self.seed).head
        logits = head(embedding(queries))
        return logits.new_zeros(len(queries), ways).index_copy(1, classes, logits)
