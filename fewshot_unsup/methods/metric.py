"""Methods that embed every example and compare the embeddings."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup.methods.base import Adapted, Method, compute_cross_entropy
from fewshot_unsup.methods.class_balance import compute_class_offsets, is_imbalanced
from fewshot_unsup.nn.feature_selection.selector import AttentionalFeatureSelector
from fewshot_unsup.nn.features import extract_features
from fewshot_unsup.nn.functional import count_class_sizes
from fewshot_unsup.task import Task


class MetricMethod(Method):
    """A metric-based method. Subclasses implement `compare`, which scores queries against the support.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        selector: Weights the features of each task before the comparison.
        balance_classes: In eval mode, add a logit offset per class that cancels the bias towards classes with more
            support examples. None means no offsets, as published, except in the classifiers of `MetaLearner.adapt`.
    """

    _uses_class_means = False  # Passed to the selector as `by_means`.

    def __init__(
        self,
        backbone: nn.Module,
        selector: AttentionalFeatureSelector | None = None,
        *,
        balance_classes: bool | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.selector = selector
        self.balance_classes = balance_classes

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "adapt" in vars(cls) or "predict" in vars(cls):
            raise TypeError(
                f"{cls.__name__} overrides adapt or predict, which training and evaluation of a metric method bypass. "
                "Override embed, adapt_features, predict_features or compare, or derive from Method."
            )

    @abstractmethod
    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        """Return logits (B, Q, ways) from support features (B, S, d), labels (B, S) and query features (B, Q, d).

        A class may be empty. Its logits are ignored, but must be finite.
        """

    def embed(self, inputs: Tensor) -> Tensor:
        """Map inputs (B, n, ...) to features (B, n, d)."""
        return extract_features(self.backbone, inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])

    def features(self, inputs: Tensor) -> Tensor:
        """Map inputs (n, ...) to features (n, d): `embed` without a task axis."""
        return self.embed(self.as_input(inputs)[None])[0]

    def training_features(self, inputs: Tensor) -> Tensor:
        """Return the features (n, d) that the loss and a sampler's neighbor search use: by default `features`."""
        return self.features(inputs)

    def classify(self, support: Tensor, support_y: Tensor, queries: Tensor, ways: int) -> Tensor:
        """Return logits (B, Q, ways) from precomputed features."""
        return self.predict_features(self.adapt_features(support, support_y, ways), queries)

    def adapt_features(self, support: Tensor, support_y: Tensor, ways: int) -> Adapted:
        """Run `adapt` on precomputed features."""
        adapted = {"features": support, "labels": support_y, "empty": count_class_sizes(support_y, ways) == 0}
        if self.selector is not None:
            adapted["centre"], adapted["scale"] = self.selector.scaling(
                support, support_y, by_means=self._uses_class_means
            )
        if self.balance_classes and not self.training and is_imbalanced(support_y, ways):
            tasks = zip(self._apply_selection(adapted, support), support_y, strict=True)
            with set_autocast(support.device, None):
                adapted["offsets"] = torch.stack([compute_class_offsets(self.compare, *task, ways) for task in tasks])
        return adapted

    def predict_features(self, adapted: Adapted, queries: Tensor) -> Tensor:
        """Run `predict` on precomputed features."""
        is_empty = adapted["empty"]
        with set_autocast(queries.device, None):
            logits = self._compare_adapted(adapted, self._apply_selection(adapted, queries))
        expected_shape = (*queries.shape[:2], is_empty.shape[1])
        if logits.shape != expected_shape:
            raise ValueError(f"compare must return logits (B, Q, ways) = {expected_shape}, got {logits.shape}.")
        if "offsets" in adapted:
            logits = logits + adapted["offsets"].unsqueeze(1)
        return logits.masked_fill(is_empty.unsqueeze(1), -torch.inf)

    def adapt(self, support_x: Tensor, support_y: Tensor) -> Adapted:
        return self.adapt_features(self.embed(support_x), support_y, int(support_y.max()) + 1)

    def predict(self, adapted: Adapted, query_x: Tensor) -> Tensor:
        return self.predict_features(adapted, self.embed(query_x))

    def predict_with_features(self, adapted: Adapted, query_x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embed(query_x)
        return self.predict_features(adapted, features), features

    def solve(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        return self._solve_jointly(support_x, support_y, query_x, int(support_y.max()) + 1)

    def loss(self, task: Task) -> Tensor:
        support_x, support_y, query_x, query_y = task
        support_x, support_y, query_x = self.prepare(support_x, support_y, query_x)
        # Counting classes would synchronize a GPU. Empty classes do not change the loss, so an upper bound suffices.
        ways = int(support_y.max()) + 1 if support_y.is_cpu else support_y.shape[1]
        return compute_cross_entropy(self._solve_jointly(support_x, support_y, query_x, ways), query_y)

    def _apply_selection(self, adapted: Adapted, features: Tensor) -> Tensor:
        return features if self.selector is None else (features - adapted["centre"]) * adapted["scale"]

    def _compare_adapted(self, adapted: Adapted, queries: Tensor) -> Tensor:
        support = self._apply_selection(adapted, adapted["features"])
        return self.compare(support, adapted["labels"], queries, adapted["empty"].shape[1])

    def _solve_jointly(self, support_x: Tensor, support_y: Tensor, query_x: Tensor, ways: int) -> Tensor:
        """Embed support and queries in one pass, so that batch norm in training mode normalizes them alike."""
        features = self.embed(torch.cat([support_x, query_x], dim=1))
        support, queries = features.split([support_x.shape[1], query_x.shape[1]], dim=1)
        return self.classify(support, support_y, queries, ways)
