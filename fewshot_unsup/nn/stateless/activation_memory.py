"""Estimates the memory of a backbone's activations."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fewshot_unsup._utils.torch_private import is_view
from fewshot_unsup.nn.features import ViewAsReshape
from fewshot_unsup.nn.module_copy import make_shallow_copy

# Activations saved for the backward pass of one chunk of tasks: about 2 GB on a CPU and 10 GB on a GPU, in float32.
_MAX_CPU_ACTIVATIONS = 5e8
_MAX_GPU_ACTIVATIONS = 2.5e9
# Without a backward pass, a CPU is fastest on chunks that are far smaller than its memory.
_MAX_CPU_INFERENCE_ACTIVATIONS = 5e7
# The transformed tiles of Winograd convolutions, which only a CPU uses, multiply the saved activations by up to this.
_CPU_TILE_FACTOR = 1.8


def estimate_tasks_per_pass(
    support_x: Tensor, query_x: Tensor, per_input: float, weight_count: int, step_count: int, loss_count: int
) -> int:
    """Return the number of tasks whose inner loops fit in the memory budget, in the current grad mode.

    Args:
        support_x: (B, n, ...).
        query_x: (B, m, ...).
        per_input: The result of `count_activations_per_input`.
        weight_count: The size of the weights that each task has a copy of.
        step_count: Inner steps.
        loss_count: Steps that have a query loss.
    """
    budget = _MAX_CPU_ACTIVATIONS if support_x.is_cpu else _MAX_GPU_ACTIVATIONS
    if not torch.is_grad_enabled():  # No step outlives the next.
        step_count = loss_count = 1
        budget = _MAX_CPU_INFERENCE_ACTIVATIONS if support_x.is_cpu else budget
    elif support_x.is_cpu:
        per_input *= _CPU_TILE_FACTOR
    # Measured proportions. Queries have no second derivative.
    per_step = per_input * support_x.shape[1] + 3 * weight_count
    per_loss = per_input * query_x.shape[1] / 2
    return max(1, int(budget / (step_count * per_step + loss_count * per_loss)))


def count_activations_per_input(backbone: nn.Module, inputs: Tensor) -> float:
    """Return the number of values that a forward pass allocates per row of `inputs` (n, ...), without side effects."""
    network = make_shallow_copy(backbone, {id(buffer): buffer.clone() for buffer in backbone.buffers()})
    for layer in network.modules():
        layer.training = False
    forked_rng = torch.random.fork_rng(devices=[inputs.device] if inputs.is_cuda else [])
    inputs = inputs.clone()
    counter = _ActivationCounter()
    with torch.no_grad(), forked_rng, ViewAsReshape(), counter:
        network(inputs)
    return (inputs.numel() + counter.value_count) / len(inputs)


class _ActivationCounter(TorchFunctionMode):
    """Sums the sizes of the outputs that are neither views nor computed in place."""

    value_count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for output in result if isinstance(result, tuple) else [result]:
            if isinstance(output, Tensor) and not is_view(output) and not any(output is arg for arg in args):
                self.value_count += output.numel()
        return result
