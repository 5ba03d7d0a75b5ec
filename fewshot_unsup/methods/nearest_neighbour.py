"""The nearest-neighbour rule."""

from typing import Literal, final

from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_choice
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.feature_selection.selector import AttentionalFeatureSelector
from fewshot_unsup.nn.functional import class_max, similarity


@final
class NearestNeighbour(MetricMethod):
    """Assigns a query the class of its nearest support example. A class's logit is its maximum similarity.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        distance: Squared "euclidean" or "cosine".
        selector: Weights the features of each task before the comparison.
        balance_classes: Cancel the bias towards larger classes with logit offsets. See `MetricMethod`.

    Example:
        >>> result = fu.MetaLearner(fu.NearestNeighbour(learner.method.backbone, "cosine")).evaluate(test_tasks)
    """

    replayable = True

    def __init__(
        self,
        backbone: nn.Module,
        distance: Literal["euclidean", "cosine"] = "euclidean",
        *,
        selector: AttentionalFeatureSelector | None = None,
        balance_classes: bool | None = None,
    ) -> None:
        super().__init__(backbone, selector, balance_classes=balance_classes)
        check_choice("distance", distance, ("euclidean", "cosine"))
        self.distance = distance

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        return class_max(similarity(queries, support, self.distance), labels, ways)
