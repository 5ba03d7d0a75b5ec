"""Few-shot methods: plain modules that turn a support set and queries into logits."""

from fewshot_unsup.methods.base import Method
from fewshot_unsup.methods.contrastive_protonet import ContrastiveProtoNet
from fewshot_unsup.methods.fine_tune import FineTune
from fewshot_unsup.methods.gradient_based import GradientBasedMethod
from fewshot_unsup.methods.infinite_mixture_prototypes import InfiniteMixturePrototypes
from fewshot_unsup.methods.linear_probe import LinearProbe
from fewshot_unsup.methods.maml import MAML
from fewshot_unsup.methods.maml_plus_plus import MAMLPlusPlus
from fewshot_unsup.methods.matching_net import MatchingNet
from fewshot_unsup.methods.metric import MetricMethod
from fewshot_unsup.methods.nearest_neighbour import NearestNeighbour
from fewshot_unsup.methods.protonet import ProtoNet
from fewshot_unsup.methods.ridge_regression import RidgeRegression
from fewshot_unsup.methods.tim import TIM

__all__ = [
    "MAML",
    "TIM",
    "ContrastiveProtoNet",
    "FineTune",
    "GradientBasedMethod",
    "InfiniteMixturePrototypes",
    "LinearProbe",
    "MAMLPlusPlus",
    "MatchingNet",
    "Method",
    "MetricMethod",
    "NearestNeighbour",
    "ProtoNet",
    "RidgeRegression",
]
