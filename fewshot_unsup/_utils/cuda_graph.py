"""CUDA graph capture."""

import gc
from collections.abc import Callable
from contextlib import ExitStack

import torch


def capture_cuda_graph[Output](
    function: Callable[[], Output], device: torch.device
) -> tuple[torch.cuda.CUDAGraph, Output]:
    """Capture the kernels of `function` without running them. Return the graph, and the output that replays fill."""
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)
    with ExitStack() as stack, torch.cuda.device(device):
        # Destroying another graph invalidates the capture, and a reference cycle may hold an unused one.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        # Only this thread is restricted, because a DataLoader's thread may be pinning memory.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            return graph, function()
