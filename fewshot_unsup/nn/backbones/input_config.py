"""The preprocessing config that a backbone's architecture implies."""

from dataclasses import replace

from torch import nn

from fewshot_unsup.images import InputForm
from fewshot_unsup.images.preprocessing import UNIT_RANGE
from fewshot_unsup.nn.backbones.conv4 import Conv4
from fewshot_unsup.nn.backbones.intermediate_features import Summaries
from fewshot_unsup.nn.backbones.pretrained import Pretrained
from fewshot_unsup.nn.backbones.resnet12 import ResNet12
from fewshot_unsup.nn.backbones.wrappers import TestTimeExtractor
from fewshot_unsup.nn.layers.foreground import Ink
from fewshot_unsup.nn.layers.moment_normalization import Framing
from fewshot_unsup.nn.layers.resize import Resize


def get_declared_config(backbone: nn.Module | None) -> InputForm:
    """Return the channels, value range and maximum size that the first layers require, for known layer types."""
    if isinstance(backbone, Summaries):
        return get_declared_config(backbone.vit)
    if isinstance(backbone, TestTimeExtractor):
        return get_declared_config(backbone.network)
    if isinstance(backbone, Pretrained):
        return InputForm(3, values=UNIT_RANGE, largest=backbone.size)
    if isinstance(backbone, Conv4 | ResNet12):
        return InputForm(backbone.channels)
    if isinstance(backbone, nn.Conv2d):
        return InputForm(backbone.in_channels or None)
    if isinstance(backbone, Resize):
        return InputForm(largest=backbone.size)
    if not isinstance(backbone, nn.Sequential) or len(backbone) == 0:
        return InputForm()
    first, *rest = backbone
    config = get_declared_config(first)
    if not isinstance(first, Resize | Ink | Framing | nn.Identity):
        return config
    later_config = get_declared_config(nn.Sequential(*rest))
    return replace(later_config, largest=config.largest or later_config.largest)
