"""A linear head on a backbone's features, or on a projection of them."""

from typing import final

from torch import Tensor, nn

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.nn.functional import class_means, l2_normalize


@final
class LinearProbe(MetricMethod):
    """The method of a `Pool`'s classifiers. The pool fits the head and the projection that precedes it.

    Given only a support set, the head is the nearest-class-mean classifier.

    Args:
        backbone: Maps a batch of inputs to (n, features).
    """

    replayable = True

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__(backbone)

    def compare(self, support: Tensor, labels: Tensor, queries: Tensor, ways: int) -> Tensor:
        return self.classify(support, labels, queries, ways)

    def adapt_features(self, support: Tensor, support_y: Tensor, ways: int) -> Adapted:
        means = class_means(support, support_y, ways)
        return {"weight": means, "bias": -means.square().sum(2) / 2}

    def predict_features(self, adapted: Adapted, queries: Tensor) -> Tensor:
        features = self.project_features(adapted, queries)
        with set_autocast(queries.device, None):
            return features @ adapted["weight"].mT + adapted["bias"].unsqueeze(1)

    @staticmethod
    def project_features(adapted: Adapted, features: Tensor) -> Tensor:
        """Map features (B, n, d) to the head's input (B, n, views * width), with each view L2-normalized.

        `adapted` holds the "centre" (B, d) and "projection" (B, d, views, width). Without them this is the identity.
        """
        if "projection" not in adapted:
            return features
        with set_autocast(features.device, None):
            projected = (features - adapted["centre"].unsqueeze(1)) @ adapted["projection"].flatten(2)
            return l2_normalize(projected.unflatten(2, adapted["projection"].shape[2:])).flatten(2)
