"""Derives a student's encoder from its teacher's: the same weights at a lower resolution, and fewer ViT blocks."""

from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor, nn

from fewshot_unsup.methods import LinearProbe, Method
from fewshot_unsup.nn import Joined, Pretrained, Summaries
from fewshot_unsup.nn.features import extract_features
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.nn.module_copy import copy_module
from fewshot_unsup.pool.encoder import Encoder, EncoderSource, compute_part_offsets, make_encoder

# Five patches a side in place of the default encoder's eleven.
_SIZE_RATIO = 5 / 11
# Of twelve. At equal cost, depth keeps more accuracy than resolution does.
_VIT_BLOCKS = (5, 7, 9)
_POOLINGS = ("mean", "std", "center", "foreground")
_SIZE_MULTIPLE_WITHOUT_PATCHES = 16
_MAX_COST_RATIO = 0.9
_REMEDY = "Pass another size=, or a smaller network as encoder=."


def make_student_encoder(teacher: Method, device: torch.device, network: EncoderSource, size: int | None) -> Encoder:
    """Return an encoder of `network` or, if that is None, a reduced copy of the teacher's. Its form may be partial.

    Raises:
        ValueError: If the teacher's backbone does not run at the smaller size, or is no cheaper there.
    """
    config = teacher.input_form()
    if network is not None:
        encoder = make_encoder(network, size)
        encoder.method.form = replace(encoder.method.input_form(), levels=config.levels)
        return encoder
    backbone = teacher.get_submodule("backbone")
    while isinstance(backbone, Joined):  # Of several encoders, only the first is kept.
        backbone = backbone.first
    pretrained = backbone.vit if isinstance(backbone, Summaries) else backbone
    image_side = max(config.shape[1:])
    teacher_side = (isinstance(pretrained, Pretrained) and pretrained.size) or image_side
    side = size or _choose_side(pretrained, teacher_side)
    # Smaller images stay as they are, and the backbone enlarges them.
    scale = min(1, side / image_side)
    student_size = tuple(max(1, round(length * scale)) for length in config.shape[1:])
    student_config = replace(config, size=student_size, largest=config.largest and side)
    try:
        method = LinearProbe(_reduce_backbone(backbone, side)).to(device).eval()
        method.form = student_config
        cost = _count_operations(method, device)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise ValueError(f"The pool's encoder fails on images of {side} pixels ({error}). {_REMEDY}") from error
    if cost > _MAX_COST_RATIO * _count_operations(teacher, device):
        raise ValueError(f"The pool's encoder is no cheaper at {side} pixels than at {teacher_side}. {_REMEDY}")
    return Encoder(method, [slice(0, None)], _get_ood_columns(method.backbone))


def _choose_side(backbone: nn.Module, teacher_side: int) -> int:
    multiple = 1
    if isinstance(backbone, Pretrained):
        multiple = backbone.patch_size[0] if backbone.patch_size[0] > 1 else _SIZE_MULTIPLE_WITHOUT_PATCHES
    return multiple * max(2, round(teacher_side * _SIZE_RATIO / multiple))


def _reduce_backbone(backbone: nn.Module, side: int) -> nn.Module:
    if isinstance(backbone, Pretrained):
        return _resize_pretrained(backbone, side)
    if not isinstance(backbone, Summaries):
        return copy_module(backbone)
    blocks = sorted({block for _, block in backbone.wanted})
    if backbone.has_class_token:  # A convolutional network's last stage is cheap, and it always runs.
        blocks = sorted({max(1, round(block * blocks[-1] / 12)) for block in _VIT_BLOCKS})
    pairs = [(pooling, block) for block in blocks for pooling in _POOLINGS]
    return Summaries(_resize_pretrained(backbone.vit, side), [*pairs, ("class", blocks[-1])])


def _resize_pretrained(teacher: Pretrained, side: int) -> Pretrained:
    normalization = teacher.mean.flatten().tolist(), teacher.std.flatten().tolist()
    with torch.random.fork_rng(devices=[]):
        resized = Pretrained(teacher.model, size=side, normalisation=normalization)  # It resamples position embeddings.
        resized.is_bgr = teacher.is_bgr
        if teacher.name is None or teacher.get_saved_arguments() is None:
            return resized
        named = Pretrained(teacher.name, size=side, weights=False)  # With a name, a saved file needs no `backbone=`.
    if named.model.pretrained_cfg.get("fixed_input_size") and hasattr(resized.model, "set_input_size"):
        resized.model.set_input_size(img_size=(side, side))  # Even one that takes any size is rebuilt for `side`.
    named.load_state_dict(resized.state_dict())
    return named


def _count_operations(method: Method, device: torch.device) -> int:
    """Return the multiply-adds of the linear and convolutional layers, for one image."""
    counts = []

    def count_layer(layer: nn.Linear | nn.Conv2d, _: object, output: Tensor) -> None:
        counts.append(output.numel() * layer.weight[0].numel())

    with InferenceRunner(method, device).use_eval_mode(), ExitStack() as hooks:
        for layer in method.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(count_layer))
        extract_features(method.get_submodule("backbone"), torch.zeros(1, *method.input_form().shape, device=device))
    return sum(counts)


def _get_ood_columns(backbone: nn.Module) -> slice:
    """Return the range of the last block's mean and std."""
    if not isinstance(backbone, Summaries):
        return slice(0, None)
    offsets = compute_part_offsets(backbone)
    mean_index = len(backbone.wanted) - 1 - len(_POOLINGS)
    return slice(offsets[mean_index], offsets[mean_index + 2])
