"""Replays a step's GPU function as one CUDA graph. With small networks, kernel launches take most of the time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.cuda_graph import capture_cuda_graph
from fewshot_unsup._utils.torch_private import has_hooks
from fewshot_unsup.methods import Method
from fewshot_unsup.task import Task

# Eager steps with equal settings before a capture. A capture costs about two steps, so a short run loses little.
_WARMUP_STEPS = 2

_SCALAR_TYPES = (bool, int, float, str)
_REPLAYABLE_LAYERS = (
    *(nn.Sequential, nn.ModuleList, nn.ParameterList, nn.Identity, nn.Flatten),
    *(nn.Linear, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.AvgPool2d),
)


def is_replayable(method: Method) -> bool:
    """Return whether every submodule supports replay, which runs no Python and so fixes all control flow."""
    return method.replay_key() is not None and all(map(_is_module_replayable, method.modules()))


def _is_module_replayable(module: nn.Module) -> bool:
    # Subclasses do not inherit the flag.
    is_declared = type(module) in _REPLAYABLE_LAYERS or vars(type(module)).get("replayable", False)
    # Batch norm's cumulative average reads its counter on the host.
    reads_on_host = getattr(module, "momentum", 0) is None
    is_patched = any(map(callable, vars(module).values()))
    return is_declared and not (reads_on_host or is_patched or has_hooks(module))


@dataclass
class _CapturedStep:
    """A graph, and the tensors that it reads and writes by address."""

    graph: torch.cuda.CUDAGraph
    batch: Task
    output: Tensor
    gradients: list[tuple[nn.Parameter, Tensor | None]]

    def replay_step(self, batch: Task) -> Tensor:
        for static_input, tensor in zip(self.batch, batch, strict=True):
            static_input.copy_(tensor)
        self.graph.replay()
        for weight, gradient in self.gradients:  # zero_grad may have cleared them.
            weight.grad = gradient
        return self.output.clone()


class CudaGraphRunner:
    """Calls `function(batch)`, and replays its CUDA graph while the shapes and settings are unchanged."""

    def __init__(self, method: Method, device: torch.device) -> None:
        self.method = method
        self.device = device
        self.settings: list[object] = []
        self.repeat_count = 0
        self.captured: _CapturedStep | None = None

    def __call__(self, function: Callable[[Task], Tensor], batch: Task) -> Tensor:
        settings = _get_settings(self.method, batch)
        self.repeat_count = self.repeat_count + 1 if settings == self.settings and is_replayable(self.method) else 0
        self.settings = settings
        if self.repeat_count < _WARMUP_STEPS:
            self.captured = None  # Releases its memory pool.
            return function(batch)
        if self.captured is None:
            self.captured = self._capture_step(function, batch)
        return self.captured.replay_step(batch)

    def _capture_step(self, function: Callable[[Task], Tensor], batch: Task) -> _CapturedStep:
        static_batch = Task(*(tensor.clone() for tensor in batch))
        graph, output = capture_cuda_graph(partial(function, static_batch), self.device)
        gradients = [(weight, weight.grad) for weight in self.method.parameters()]
        return _CapturedStep(graph, static_batch, output, gradients)


def _get_settings(method: Method, batch: Task) -> list[object]:
    """Return everything that a captured graph depends on, except tensor values."""
    settings: list[object] = [(tensor.shape, tensor.dtype) for tensor in batch]
    settings += [(weight.data_ptr(), weight.requires_grad) for weight in method.parameters()]
    for module in method.modules():
        settings += [
            value for name, value in vars(module).items() if type(value) in _SCALAR_TYPES and name != "progress"
        ]
    return [*settings, method.replay_key()]
