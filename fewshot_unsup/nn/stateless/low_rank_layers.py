"""Selects the convolutions of a backbone whose per-task weights are faster in low-rank form."""

import math
from collections import Counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fewshot_unsup._utils.torch_private import is_transform_active, tree_leaves
from fewshot_unsup.nn._fused.low_rank import Factors, parse_low_rank_conv
from fewshot_unsup.nn.features import ViewAsReshape
from fewshot_unsup.nn.module_copy import make_shallow_copy
from fewshot_unsup.nn.stateless.functional_call import is_fusible

# For a smaller weight, the additional operator calls take more time than they save.
_MIN_WEIGHT_SIZE = 2**17
# The highest estimated time, as a fraction of that with materialized weights, at which the low-rank form is used.
_MAX_RELATIVE_COST = 0.8


def make_low_rank_placeholders(backbone: nn.Module, inputs: Tensor, step_count: int) -> dict[str, Factors]:
    """Return a placeholder for each weight to keep low-rank over `step_count` steps on `inputs` (B, n, ...)."""
    weights = {name: w for name, w in backbone.named_parameters() if w.ndim == 4 and w.numel() >= _MIN_WEIGHT_SIZE}
    if not weights or not inputs.is_cpu or not is_fusible(backbone):
        return {}
    placeholders = {}
    sample = inputs[0, :2]
    trace = _trace_weight_uses(backbone, sample)
    for name, weight in weights.items():
        shapes = trace.conv_shapes.get(id(weight))
        if shapes and trace.use_counts[id(weight)] == 1 and shapes[0][0] == len(sample):
            # Expanded, so they take no memory.
            zeros = [weight.new_zeros(()).expand(*inputs.shape[:2], *size, channels) for _, channels, *size in shapes]
            placeholders[name] = Factors(*zeros)
    return {
        name: placeholder
        for name, placeholder in placeholders.items()
        if _estimate_relative_cost(placeholder, weights[name], step_count) <= _MAX_RELATIVE_COST
    }


def _estimate_relative_cost(factors: Factors, weight: Tensor, step_count: int) -> float:
    """Return the time of a second-order step as a fraction of that with materialized weights."""
    input_pixels, output_pixels = (math.prod(part.shape[1:4]) for part in factors)
    # Reading and writing a weight takes about as long as multiplying it by this many pixels.
    memory_cost = 50
    # With the mean number of earlier steps. The last term is the sum over each patch.
    products = input_pixels**2 * (weight.shape[1] + 4 * math.prod(factors.inputs.shape[2:4]))
    update_cost = step_count / 2 * (products + output_pixels**2 * len(weight)) / weight.numel()
    # Of the nine convolutions in a step, three compute or apply a per-task weight gradient.
    return 6 * (output_pixels + update_cost + memory_cost / 2) / (9 * (output_pixels + memory_cost))


class _WeightUseTrace(TorchFunctionMode):
    """Counts the uses of each argument by its `id`, and records the input and output shapes of each convolution."""

    def __init__(self) -> None:
        super().__init__()
        self.use_counts: Counter[int] = Counter()
        self.conv_shapes: dict[int, tuple[torch.Size, torch.Size]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.use_counts.update(map(id, tree_leaves((args, kwargs))))
        if func is F.conv2d and not is_transform_active() and parse_low_rank_conv(args, kwargs or {}):
            self.conv_shapes[id(args[1])] = args[0].shape, result.shape
        return result


def _trace_weight_uses(backbone: nn.Module, inputs: Tensor) -> _WeightUseTrace:
    """Run `backbone` on `inputs` (n, ...), without side effects."""
    buffers = {id(buffer): buffer.clone() for buffer in backbone.buffers()}
    network = make_shallow_copy(backbone, buffers)
    trace = _WeightUseTrace()
    with torch.no_grad(), torch.random.fork_rng(devices=[]), ViewAsReshape(), trace:
        network(inputs.clone())
    return trace
