"""Adapts a recipe's input size, layers and optimizer to any backbone."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from fewshot_unsup.images import Images
from fewshot_unsup.learning import MetaLearner
from fewshot_unsup.methods import Method
from fewshot_unsup.nn import Conv4, Pretrained, ResNet12
from fewshot_unsup.nn.backbones.input_config import get_declared_config
from fewshot_unsup.nn.features import extract_features
from fewshot_unsup.nn.inference import InferenceRunner


def select_input_sizes(backbone: nn.Module, pool: Images, preferred_size: int) -> tuple[int, int | None]:
    """Return the side length of the training views, and the backbone's fixed input size, or None if it has none."""
    declared_size = get_declared_config(backbone).largest
    if declared_size:
        return declared_size, declared_size
    native_size = min(84, max(pool.shape[2:]))
    sizes = [side for side in (preferred_size, native_size) if _accepts_size(backbone, pool, side)]
    if not sizes:
        sizes = [side for side in (max(pool.shape[2:]), 28, 64, 84, 224) if _accepts_size(backbone, pool, side)]
    if not sizes:
        _run_backbone(backbone, pool, preferred_size)  # Raises the backbone's own error.
    accepts_any_size = _accepts_size(backbone, pool, native_size) and _accepts_size(backbone, pool, 2 * sizes[0])
    return sizes[0], None if accepts_any_size else sizes[0]


def count_features(backbone: nn.Module, pool: Images, side: int) -> int:
    return _run_backbone(backbone, pool, side)[0].numel()


def build_trainable_layers(backbone: nn.Module, pool: Images, side: int) -> list[nn.Module]:
    """Return layers that output (n, features). A frozen backbone is followed by a trainable linear layer."""
    output = _run_backbone(backbone, pool, side)
    layers = [backbone] if output.ndim == 2 else [backbone, nn.Flatten()]
    if any(weight.requires_grad for weight in backbone.parameters()):
        return layers
    linear = nn.Linear(output[0].numel(), output[0].numel(), bias=False)
    nn.init.eye_(linear.weight)
    return [*layers, linear]


def is_fully_trainable(backbone: nn.Module) -> bool:
    return all(weight.requires_grad for weight in backbone.parameters())


def create_learner(method: Method, backbone: nn.Module, weight_decay: float) -> MetaLearner:
    """Return a learner with the optimizer and learning rate that suit the `backbone` inside `method`."""
    if isinstance(backbone, Conv4 | ResNet12) and is_fully_trainable(backbone):
        return MetaLearner(method, lr=0.025, weight_decay=0.01, optimizer="muon")
    # The learning rate for random weights would destroy pretrained features.
    is_pretrained = any(isinstance(module, Pretrained) for module in backbone.modules())
    return MetaLearner(method, lr=1e-4 if is_pretrained else 6e-3, weight_decay=weight_decay)


def _accepts_size(backbone: nn.Module, pool: Images, side: int) -> bool:
    with suppress(RuntimeError, ValueError, AssertionError):
        _run_backbone(backbone, pool, side)
        return True
    return False


def _run_backbone(backbone: nn.Module, pool: Images, side: int) -> Tensor:
    weight = next(backbone.parameters(), torch.empty(0))
    zeros = weight.new_zeros(2, get_declared_config(backbone).channels or pool.shape[1], side, side)
    with InferenceRunner(backbone, weight.device).use_eval_mode():
        extract_features(backbone, zeros)  # Raises if the output is not a feature tensor.
        return backbone(zeros)
