"""Self-supervised tasks whose queries are nearest neighbors in the embedding that is being trained."""

import copy
from typing import Any, final

import numpy as np
import torch

from fewshot_unsup._utils.transforms import Transform
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.images import ImageSource
from fewshot_unsup.sampling.base import Embed
from fewshot_unsup.sampling.class_size import estimate_class_size
from fewshot_unsup.sampling.knn import MAX_NEIGHBORS_PER_SEARCH, sample_mutual_neighbors
from fewshot_unsup.sampling.pool_sampler import PoolSampler, draw_distinct
from fewshot_unsup.task import Task

# The steps before the first search. Even in early features, most neighbors are of the same class.
_FIRST_REFRESH_STEP = 100
# No search starts after this fraction of the training budget.
_LAST_REFRESH_PROGRESS = 0.9


@final
class NeighbourTaskSampler(PoolSampler):
    """One-shot tasks in which a query is a view of one of the support image's mutual nearest neighbors.

    Neighbors vary in ways that no augmentation reproduces. An image without a mutual neighbor is its own query, as all
    are until the first `refresh`. It takes no labels. `MetaLearner.fit` refreshes it from the model being trained.

    Args:
        images: Any source of images.
        augmentation: Applied to support and queries.
        ways: Classes in a task.
        views: Queries in a class.
        neighbours: The k of the k-nearest-neighbor search. About the number of images per class is best. By default
            each search estimates that from the features.
        smoothing: Rounds in which each image's features are averaged with its closest neighbors' before the search.
        working_set: The maximum number of images per search. A larger pool is subsampled again at each refresh, and
            tasks come from the subsample, so the cost does not grow with the pool.
        refreshes: The maximum number of searches during `fit`. 0 keeps the current neighbors.
        quarter_turns: Rotate each class by a multiple of 90 degrees, which gives four classes per character.
        mirror: Flip half of the classes horizontally, which gives two classes per character.
        batch_size: Tasks in a batch.
        seed: Fixes the stream, given the same refreshes.
        length: Batches in one pass. None is endless.

    Raises:
        ValueError: If there are too few images for `ways` or `neighbours`.

    Example:
        >>> neighbor_tasks = fu.NeighbourTaskSampler(train.images, fu.Augmentation.handwriting(gentle=True))
        >>> neighbor_tasks.refresh(learner.embed)
    """

    made_up = True
    arguments = ("ways", "views", "neighbours", "smoothing", "working_set", "refreshes", "quarter_turns", "mirror")

    def __init__(
        self,
        images: ImageSource,
        augmentation: Transform,
        *,
        ways: int = 128,
        views: int = 1,
        neighbours: int | None = None,
        smoothing: int = 2,
        working_set: int = 30_000,
        refreshes: int = 15,
        quarter_turns: bool = False,
        mirror: bool = False,
        batch_size: int = 1,
        seed: int = 0,
        length: int | None = None,
    ) -> None:
        super().__init__(images, augmentation, True, batch_size, seed, length)
        check_counts(2, ways=ways)
        self.working_set = min(working_set, len(self.pool))
        check_counts(views=views, neighbours=1 if neighbours is None else neighbours)
        check_counts(0, smoothing=smoothing, refreshes=refreshes)
        min_image_count = max(ways, (neighbours or 0) + 1)
        if self.working_set < min_image_count:
            raise ValueError(
                f"ways={ways} and neighbours={neighbours} need {min_image_count} images, but there are "
                f"{len(self.pool)} and working_set={working_set}. Add images, or change those arguments."
            )
        self.ways = ways
        self.views = views
        self.neighbours = neighbours
        self.smoothing = smoothing
        self.refreshes = refreshes
        self.quarter_turns = quarter_turns
        self.mirror = mirror
        # The minimum step and progress of the next search. Shallow copies share it.
        self._next_refresh = {"step": _FIRST_REFRESH_STEP, "progress": 0.0}
        # Each row is an image index and its neighbors. In shared memory, so that copies and workers see each refresh.
        self._table = torch.full((self.working_set, 1 + (neighbours or MAX_NEIGHBORS_PER_SEARCH)), -1).share_memory_()

    def refresh(self, embed: Embed) -> None:
        """Repeat the neighbor search. `embed` maps a batch of images to features, as `MetaLearner.embed` does."""
        rng = np.random.default_rng([self.seed, self.position, 1])
        subsample = np.sort(rng.choice(len(self.pool), self.working_set, replace=False))
        chunk_size = 8 * self.pool.read_batch_size
        chunks = np.split(subsample, range(chunk_size, len(subsample), chunk_size))
        features = torch.cat([embed(self.pool.take(chunk, self.device)) for chunk in chunks])
        count = self.neighbours or estimate_class_size(features, rng)
        nearest = sample_mutual_neighbors(features, count, self.smoothing, self._table.shape[1] - 1, rng)
        self._table.copy_(torch.from_numpy(np.column_stack([subsample, subsample[nearest]])))

    def follow(self, embed: Embed | None, step: int, progress: float) -> None:
        if embed is None and self.refreshes and not self._is_refreshed():
            raise TypeError(
                "The neighbor search needs a metric method's features. For any other method, first call "
                "refresh(embedder.embed) with a trained metric learner."
            )
        if step == 0:
            self._next_refresh.update(step=_FIRST_REFRESH_STEP, progress=0.0)
        is_due = step >= self._next_refresh["step"] and progress >= self._next_refresh["progress"]
        if embed and self.refreshes and is_due and progress < _LAST_REFRESH_PROGRESS:
            self.refresh(embed)
            self._next_refresh["step"] = step + self.get_min_refresh_interval()
            self._next_refresh["progress"] = progress + _LAST_REFRESH_PROGRESS / self.refreshes

    def get_min_refresh_interval(self) -> int:
        """Return the minimum interval: two epochs over the pool, or ten over the subsample if that is shorter."""
        return max(_FIRST_REFRESH_STEP, min(2 * len(self.pool), 10 * self.working_set) // self.ways)

    def fingerprint(self) -> dict[str, object]:
        # The neighbor table changes during a run, so it must not affect the fingerprint.
        unrefreshed = copy.copy(self)
        unrefreshed._table = torch.full_like(self._table, -1)
        return PoolSampler.fingerprint(unrefreshed)

    def state_dict(self) -> dict[str, Any]:
        """Return the seed, the position in the stream, the neighbor table and the time of the next search."""
        due = {"step": self._next_refresh["step"], "progress": self._next_refresh["progress"]}
        return super().state_dict() | {"neighbours": self._table.clone(), "due": due}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._table.copy_(state["neighbours"])
        self._next_refresh.update(step=state["due"]["step"], progress=state["due"]["progress"])

    def choose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        table = self._table.numpy()
        refreshed = self._is_refreshed()
        count = len(table if refreshed else self.pool)
        rows = draw_distinct(rng, np.full(self.batch_size, count), self.ways)[..., None]
        if not refreshed:
            return rows, np.tile(rows, self.views)
        return table[rows, 0], table[rows, rng.integers(1, table.shape[1], size=(*rows.shape[:2], self.views))]

    def make(self, rng: np.random.Generator) -> Task:
        task = super().make(rng)
        if self.quarter_turns and (task.query_x.ndim != 5 or task.query_x.shape[3] != task.query_x.shape[4]):
            raise ValueError(f"quarter_turns needs square images, but got {tuple(task.query_x.shape[2:])}.")
        for images in (task.support_x, task.query_x):
            by_class = images.unflatten(1, (self.ways, -1))
            if self.quarter_turns:
                for rotation_count in (1, 2, 3):
                    by_class[:, rotation_count::4] = by_class[:, rotation_count::4].rot90(rotation_count, (-2, -1))
            if self.mirror:
                by_class[:, self.ways // 2 :] = by_class[:, self.ways // 2 :].flip(-1)
        return task

    def _is_refreshed(self) -> bool:
        return bool(self._table[0, 0] >= 0)
