"""Runs any backbone with separate weights and batch norm statistics for each task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap

from fewshot_unsup._utils.device import get_autocast_dtype, set_autocast
from fewshot_unsup._utils.torch_private import BatchNormBase, has_backward_hooks, has_spectral_norm, is_transform_active
from fewshot_unsup.nn._fused import FusionTracer, LowRankWeight, PatchCache, run_with_fallback, supports_fused_path
from fewshot_unsup.nn.features import ViewAsReshape, flatten_features, raise_malloc_threshold, to_channels_last
from fewshot_unsup.nn.layers.batch_norm import Moments, StatelessBatchNorm, Statistics, get_batch_norms, is_frozen
from fewshot_unsup.nn.module_copy import TensorSubstitution, make_shallow_copy
from fewshot_unsup.nn.stateless.errors import annotate_layer_errors, is_operator_error
from fewshot_unsup.nn.stateless.second_order import TwiceDifferentiable

Weights = dict[str, Any]
"""Tensors by name. In a training step's inner loop, some may be a `LowRankWeight`."""

BoundBackbone = Callable[[Weights, Statistics | None], tuple[Tensor, Statistics]]


def bind_backbone(backbone: nn.Module, inputs: Tensor) -> BoundBackbone:
    """Return a pure function `(weights, statistics) -> (features, statistics)` for fixed `inputs` (B, n, ...).

    Weights, statistics and the features (B, n, d) all have a leading task axis. If `statistics` is None, batch norm
    uses each task's own. The function keeps the autocast setting of this call, and never modifies `backbone`.
    """
    if inputs.is_cpu:
        raise_malloc_threshold()
    return _BoundModule(backbone, inputs)


def is_fusible(backbone: nn.Module) -> bool:
    """Return whether a bound `backbone` takes the fused path now. That has no rules for a caller's own transforms."""
    return supports_fused_path(backbone) and not is_transform_active()


def update_running_state(backbone: nn.Module, inputs: Tensor) -> None:
    """Update the buffers of spectral norms and instance norms on `inputs` (n, ...), which `bind_backbone` does not."""
    layers = [layer for layer in backbone.modules() if not isinstance(layer, BatchNormBase)]
    buffers = [pair for layer in layers for pair in layer.named_buffers(recurse=False)]
    state_ids = {id(buffer) for name, buffer in buffers if name.startswith("running_") or name.endswith(("_u", "_v"))}
    if state_ids:
        clones = {id(buffer): buffer.clone() for buffer in backbone.buffers() if id(buffer) not in state_ids}
        with torch.no_grad(), ViewAsReshape():
            make_shallow_copy(backbone, clones)(inputs)


class _BoundModule:
    def __init__(self, backbone: nn.Module, inputs: Tensor) -> None:
        self.backbone = backbone
        self.inputs = inputs
        self.autocast_dtype = get_autocast_dtype(inputs)
        self.parameters = dict(backbone.named_parameters())
        self.frozen_names = {name for name, layer in get_batch_norms(backbone).items() if is_frozen(layer)}
        # For one task, vmap would fix the batch size of an export. On the fused path, it is what rejects the layers
        # that `torch.func.grad` would. Under vmap, backward hooks would silently be skipped.
        needs_vmap = len(inputs) > 1 or is_fusible(backbone)
        self.is_batched = needs_vmap and not any(map(has_backward_hooks, backbone.modules()))
        self.batch_patch_cache: PatchCache = {}
        self.task_patch_caches: list[PatchCache] = [{} for _ in range(len(inputs))]

    def __call__(self, weights: Weights, statistics: Statistics | None) -> tuple[Tensor, Statistics]:
        run_tasks = partial(self._run_tasks, weights, statistics or {})
        return run_with_fallback(self.backbone, run_tasks) if is_fusible(self.backbone) else run_tasks(False)

    def _run_tasks(self, weights: Weights, statistics: Statistics, is_fused: bool) -> tuple[Tensor, Statistics]:
        if self.is_batched:
            run_task = partial(self._run_task, patch_cache=self.batch_patch_cache if is_fused else None)
            task_axes = {name: 0 if isinstance(weight, Tensor) else None for name, weight in weights.items()}
            try:
                return vmap(run_task, (task_axes, 0, 0), randomness="different")(weights, self.inputs, statistics)
            except RuntimeError as error:
                # Some operators, such as recurrent ones, fail only under vmap. Any other fails again in the loop.
                if not is_operator_error(error):
                    raise
                self.is_batched = False
        return self._run_task_loop(weights, statistics, is_fused)

    def _run_task_loop(self, weights: Weights, statistics: Statistics, is_fused: bool) -> tuple[Tensor, Statistics]:
        results = []
        unbound_weights = {name: _unbind_tasks(weight) for name, weight in weights.items()}
        for index, x in enumerate(self.inputs):
            task_weights = {name: tensors[index] for name, tensors in unbound_weights.items()}
            task_statistics = {name: Moments(mean[index], var[index]) for name, (mean, var) in statistics.items()}
            patch_cache = self.task_patch_caches[index] if is_fused else None
            results.append(self._run_task(task_weights, to_channels_last(x), task_statistics, patch_cache))
        features, used_statistics = zip(*results, strict=True)
        stacked = {name: _stack_moments([task[name] for task in used_statistics]) for name in used_statistics[0]}
        return torch.stack(features), stacked

    def _run_task(
        self, weights: Weights, x: Tensor, statistics: Statistics, patch_cache: PatchCache | None
    ) -> tuple[Tensor, Statistics]:
        """Run one task: on the fused path, or eagerly if `patch_cache` is None."""
        tensors = {id(self.parameters[name]): weight for name, weight in weights.items()}
        # Layers may write to their buffers, which `torch.func` allows only for tensors created inside it.
        tensors |= {id(buffer): buffer.clone() for buffer in self.backbone.buffers()}
        network = make_shallow_copy(self.backbone, tensors)
        for layer in network.modules():
            _disable_side_effects(layer)
        trainable_weights = [weight for name, weight in weights.items() if self.parameters[name].requires_grad]
        batch_norm = StatelessBatchNorm(network, self.frozen_names, trainable_weights, statistics)

        def run_forward(x: Tensor) -> Tensor:
            with ViewAsReshape(), TwiceDifferentiable(), batch_norm, TensorSubstitution(tensors):
                return network(x)

        with set_autocast(x.device, self.autocast_dtype), annotate_layer_errors(network):
            features = run_forward(x) if patch_cache is None else FusionTracer(x, patch_cache)(run_forward)
        return flatten_features(features, x.shape[0]), batch_norm.used_statistics


def _unbind_tasks(weight: Tensor | LowRankWeight) -> Sequence[Tensor | LowRankWeight]:
    if isinstance(weight, LowRankWeight):
        return weight.split_tasks()
    # Not by indexing, whose backward pass fills a tensor of zeros for every task.
    return (weight.squeeze(0),) if len(weight) == 1 else weight.unbind()


def _disable_side_effects(layer: nn.Module) -> None:
    """Disable the updates that are hidden from autograd, in a layer of a shallow copy."""
    if has_spectral_norm(layer):  # Its power iteration would depend on the weights, but have no gradient.
        layer.training = False
    if isinstance(layer, nn.RNNBase):
        vars(layer)["flatten_parameters"] = lambda: None  # It would move the weights in GPU memory.


def _stack_moments(moments: list[Moments]) -> Moments:
    means, variances = zip(*moments, strict=True)
    return Moments(torch.stack(means), torch.stack(variances))
