"""Replays an augmentation as one CUDA graph. Launching its many small kernels costs as much as a training step."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fewshot_unsup._utils.cuda_graph import capture_cuda_graph
from fewshot_unsup._utils.torch_private import TorchDispatchMode, tree_leaves
from fewshot_unsup._utils.transforms import Transform

# Eager invocations per input shape before capture. The first fills the ops' caches, and the second is traced.
_WARMUP_CALLS = 2
_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class AugmentationGraphCache:
    """Calls an augmentation, as a CUDA graph if it is `replayable` and does not synchronize with the host.

    A replay uses the current state of the CUDA generator, so seeded views equal those of an eager call.
    """

    def __init__(self) -> None:
        self.call_counts: Counter[object] = Counter()
        self.graphs: dict[object, _CapturedGraph] = {}

    def __call__(self, augmentation: Transform, images: Tensor) -> Any:
        if not (images.is_cuda and getattr(augmentation, "replayable", False)) or images.requires_grad:
            return augmentation(images)
        key = augmentation, images.shape, images.dtype, images.device
        if key in self.graphs:
            return self.graphs[key].replay_views(images)
        self.call_counts[key] += 1
        if self.call_counts[key] != _WARMUP_CALLS:
            return augmentation(images)
        with HostSyncDetector() as detector:
            views = augmentation(images)
        if not detector.needs_host:
            self.graphs[key] = _capture_graph(augmentation, images, detector.tensors)
        return views

    def __reduce__(self) -> tuple[Any, ...]:
        return AugmentationGraphCache, ()  # A graph cannot be copied or pickled.


class HostSyncDetector(TorchDispatchMode):
    """Collects the tensors that operators use, and detects transfers to or from the host."""

    def __init__(self) -> None:
        super().__init__()
        self.needs_host = False
        self.tensors: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor)]
        is_host_op = func is torch.ops.aten.lift_fresh.default or bool(_DATA_DEPENDENT_TAGS & set(func.tags))
        self.needs_host |= is_host_op or any(tensor.is_cpu for tensor in tensors)
        self.tensors += tensors
        return result


@dataclass
class _CapturedGraph:
    graph: torch.cuda.CUDAGraph
    images: Tensor
    views: Tensor
    # The graph reads the ops' cached tables by address, so they must outlive the caches.
    retained_tensors: list[Tensor]

    def replay_views(self, images: Tensor) -> Tensor:
        self.images.copy_(images)
        self.graph.replay()
        return self.views.clone()


@torch.inference_mode(False)
def _capture_graph(augmentation: Transform, images: Tensor, retained_tensors: list[Tensor]) -> _CapturedGraph:
    images = images.clone()
    graph, views = capture_cuda_graph(lambda: augmentation(images), images.device)
    return _CapturedGraph(graph, images, views, retained_tensors)
