"""Networks and the tensor operations that methods are built from."""

from fewshot_unsup.nn.backbones.conv4 import Conv4
from fewshot_unsup.nn.backbones.intermediate_features import Summaries
from fewshot_unsup.nn.backbones.pretrained import Pretrained
from fewshot_unsup.nn.backbones.region_pooling import Regions
from fewshot_unsup.nn.backbones.resnet12 import ResNet12
from fewshot_unsup.nn.backbones.wrappers import Joined, QuarterTurns
from fewshot_unsup.nn.feature_selection.selector import AttentionalFeatureSelector
from fewshot_unsup.nn.functional import class_max, class_means, similarity
from fewshot_unsup.nn.layers.foreground import Ink
from fewshot_unsup.nn.layers.moment_normalization import Framing
from fewshot_unsup.nn.layers.resize import Resize
from fewshot_unsup.nn.optim import Muon

__all__ = [
    "AttentionalFeatureSelector",
    "Conv4",
    "Framing",
    "Ink",
    "Joined",
    "Muon",
    "Pretrained",
    "QuarterTurns",
    "Regions",
    "ResNet12",
    "Resize",
    "Summaries",
    "class_max",
    "class_means",
    "similarity",
]
