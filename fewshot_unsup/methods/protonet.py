"""Prototypical Networks (Snell, Swersky and Zemel 2017)."""

from typing import Literal, final

from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_choice, check_positive
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.feature_selection.selector import AttentionalFeatureSelector
from fewshot_unsup.nn.functional import class_means, similarity


@final
class ProtoNet(MetricMethod):
    """Classifies a query by its distance to each class's mean embedding.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        distance: Squared "euclidean", as in the paper, or "cosine".
        temperature: Divides the logits. By default 1 for "euclidean", and 0.1 for "cosine", whose range is narrow.
        selector: Weights the features of each task before the comparison.
        balance_classes: Cancel the bias towards larger classes with logit offsets. See `MetricMethod`.

    Example:
        >>> batch = tasks.draw(0)
        >>> fu.ProtoNet(fu.Conv4(channels=1))(batch.support_x, batch.support_y, batch.query_x).shape
        torch.Size([8, 5, 5])
    """

    arguments = ("backbone", "distance", "temperature", "selector", "balance_classes")
    replayable = True
    _uses_class_means = True

    def __init__(
        self,
        backbone: nn.Module,
        distance: Literal["euclidean", "cosine"] = "euclidean",
        temperature: float | None = None,
        *,
        selector: AttentionalFeatureSelector | None = None,
        balance_classes: bool | None = None,
    ) -> None:
        super().__init__(backbone, selector, balance_classes=balance_classes)
        check_choice("distance", distance, ("euclidean", "cosine"))
        self.distance = distance
        self.temperature = (0.1 if distance == "cosine" else 1.0) if temperature is None else temperature
        check_positive(temperature=self.temperature)

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        return similarity(queries, class_means(support, labels, ways), self.distance) / self.temperature
