"""Matching Networks (Vinyals, Blundell, Lillicrap, Kavukcuoglu and Wierstra 2016), without full context embeddings."""

from typing import final, get_args

from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_choice, check_positive
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.feature_selection.selector import AttentionalFeatureSelector
from fewshot_unsup.nn.functional import Similarity, class_max, similarity, sum_by_class


@final
class MatchingNet(MetricMethod):
    """Each query attends to the support examples. A class's probability is the total attention on its examples.

    Args:
        backbone: Maps a batch of inputs to (n, features).
        attention: Negative squared "euclidean" distance, "cosine" or "dot".
        temperature: Divides the attention logits. By default 0.1 for "cosine", whose range is narrow, else 0.25.
        selector: Weights the features of each task before the comparison.
        balance_classes: Cancel the bias towards larger classes with logit offsets. See `MetricMethod`.

    Example:
        >>> method = fu.MatchingNet(torch.nn.Identity(), selector=fu.AttentionalFeatureSelector())
    """

    replayable = True

    def __init__(
        self,
        backbone: nn.Module,
        attention: Similarity = "euclidean",
        temperature: float | None = None,
        *,
        selector: AttentionalFeatureSelector | None = None,
        balance_classes: bool | None = None,
    ) -> None:
        super().__init__(backbone, selector, balance_classes=balance_classes)
        check_choice("attention", attention, get_args(Similarity))
        self.attention = attention
        self.temperature = (0.1 if attention == "cosine" else 0.25) if temperature is None else temperature
        check_positive(temperature=self.temperature)

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        scores = similarity(queries, support, self.attention) / self.temperature
        # A log-sum-exp shifted by each class's own maximum, so that a distant class keeps its gradient.
        max_scores = class_max(scores.detach(), labels, ways)
        attention = (scores - max_scores.gather(2, labels.unsqueeze(1).expand_as(scores))).exp()
        totals = sum_by_class(attention.mT, labels, ways).mT
        return max_scores + totals.clamp_min(0.5).log()  # Only an empty class is below 1.
