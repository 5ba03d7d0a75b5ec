"""Runs a chain of fusible layers for all tasks at once, one block at a time.

In the kernels, feature maps are *packed*: channels-last (n, B * C, H, W), with the B tasks along the channel axis.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.torch_private import VmapLevel, suspend_vmap
from fewshot_unsup.nn._fused.blocks import BatchMoments, group_into_blocks, run_block
from fewshot_unsup.nn._fused.layers import Layer, Norm
from fewshot_unsup.nn._fused.patches import PatchCache
from fewshot_unsup.nn.layers.batch_norm import Moments


def run_chain(x: Tensor, layers: Sequence[Layer], patch_cache: PatchCache | None) -> Tensor:
    """Apply `layers` to one task's feature maps (n, C, H, W). The call may be under a `vmap` over tasks."""
    with set_autocast(x.device, None), suspend_vmap() as tasks:
        task_layers = [_add_task_axes(layer, tasks) for layer in layers]
        output, moments = _run_blocks(tasks.unwrap(x), task_layers, patch_cache)
    callbacks = [layer.on_moments for layer in layers if isinstance(layer, Norm) and layer.on_moments]
    for callback, (mean, variance, count) in zip(callbacks, moments, strict=True):
        callback(Moments(tasks.wrap(mean), tasks.wrap(variance)), count)
    return tasks.wrap(output, axis=1)


def _add_task_axes(layer: Any, tasks: VmapLevel) -> Layer:
    return layer._make(tasks.unwrap(field) if isinstance(field, Tensor) else field for field in layer)


def _run_blocks(x: Tensor, layers: Sequence[Layer], cache: PatchCache | None) -> tuple[Tensor, list[BatchMoments]]:
    """Map (B, n, C, H, W) to (n, B, C, H, W), and return each norm's moments. The weights have a leading task axis."""
    task_count = len(x)
    x = _pack_tasks(x)
    all_moments = []
    for block in group_into_blocks(layers):
        x, moments = run_block(x, block, task_count, cache)
        cache = None
        if moments is not None:
            all_moments.append(moments)
    if torch.is_grad_enabled() and block.negative_slope is not None and (block.negative_slope or block.pool):
        # The block saves its output for backward. The eager layers do not, so the backbone may modify it in place.
        x = x.clone()
    return x.unflatten(1, (task_count, -1)), all_moments


def _pack_tasks(x: Tensor) -> Tensor:
    _, count, _, height, width = x.shape
    # Through a flat tensor, since with one channel torch would interpret the strides as channels-first.
    flat = x.permute(1, 3, 4, 0, 2).contiguous().view(-1)
    return flat.view(count, height, width, -1).permute(0, 3, 1, 2)
