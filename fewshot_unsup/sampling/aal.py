"""Self-supervised tasks from unlabeled images: Assume, Augment and Learn (Antoniou and Storkey 2019)."""

from typing import final

import numpy as np

from fewshot_unsup._utils.transforms import Transform
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.images import ImageSource
from fewshot_unsup.sampling.pool_sampler import PoolSampler, draw_distinct


@final
class TaskSampler(PoolSampler):
    """Self-supervised tasks: random images are assumed to be of different classes, and their views are the queries.

    The support is `ways * shots` different images with random labels, `shots` of each. The queries are augmented
    copies of the support. The defaults are the paper's algorithm.

    Args:
        images: Any source of images, or (n, d) vectors. Its labels are never read.
        augmentation: Any callable from a float batch to a batch of views. The sampler seeds the global generators.
        ways: Classes in a task.
        shots: Support images in a class.
        views: Queries made from each support image.
        queries: Queries in a class, instead of `shots * views`. They are views of its support images in turn.
        augment_support: Augment the support as well.
        batch_size: Tasks in a batch.
        seed: Fixes the whole stream.
        length: Batches in one pass. None is endless.

    Raises:
        ValueError: If there are fewer than `ways * shots` images, or both `views` and `queries` are given.

    Example:
        >>> tasks = fu.TaskSampler(train.images, fu.Augmentation.aal("CHVW", "omniglot"), ways=5, shots=1)
        >>> next(iter(tasks)).query_x.shape
        torch.Size([8, 5, 1, 28, 28])
    """

    made_up = True
    arguments = ("ways", "shots", "views", "queries", "augment_support")

    def __init__(
        self,
        images: ImageSource,
        augmentation: Transform,
        *,
        ways: int = 5,
        shots: int = 1,
        views: int = 1,
        queries: int | None = None,
        augment_support: bool = False,
        batch_size: int = 8,
        seed: int = 0,
        length: int | None = None,
    ) -> None:
        if augmentation is None:
            raise TypeError("TaskSampler needs an augmentation, but got None: each query would equal a support image.")
        super().__init__(images, augmentation, augment_support, batch_size, seed, length)
        check_counts(2, ways=ways)
        check_counts(shots=shots, views=views, queries=1 if queries is None else queries)
        if queries is not None and views != 1:
            raise ValueError(f"Pass either views or queries, but got views={views} and queries={queries}.")
        if len(self.pool) < ways * shots:
            raise ValueError(
                f"A {ways}-way {shots}-shot task needs {ways * shots} different images, but there are only "
                f"{len(self.pool)}. Add images, or lower ways or shots."
            )
        self.ways = ways
        self.shots = shots
        self.views = views
        self.queries = queries

    def choose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        indices = draw_distinct(rng, np.full(self.batch_size, len(self.pool)), self.ways * self.shots)
        support = indices.reshape(self.batch_size, self.ways, self.shots)
        query_count = self.queries or self.shots * self.views
        return support, support[..., np.arange(query_count) % self.shots]
