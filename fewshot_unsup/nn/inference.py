"""Batched inference on users' images, in eval mode and at a given precision."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import get_inference_batch_size, set_autocast, use_full_precision
from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup.images import Images
from fewshot_unsup.images.io.errors import DecodeErrors, report_decode_errors

# Serializes threads, which share a module's mode and torch's precision flags. One forward pass uses every core anyway.
_LOCK = threading.RLock()


@dataclass(frozen=True)
class InferenceRunner:
    """A module, its device and its `autocast` dtype, which is None for full precision."""

    module: nn.Module
    device: torch.device
    autocast: torch.dtype | None = None

    @contextmanager
    def use_eval_mode(self) -> Iterator[None]:
        """Enter eval mode without gradients, whatever the caller's context, and restore that context on exit."""
        precision = set_autocast(self.device, self.autocast) if self.autocast else use_full_precision(self.device)
        with _LOCK, preserve_training_modes(self.module), torch.inference_mode(False), torch.no_grad(), precision:
            self.module.eval()
            yield

    def map_images(
        self,
        function: Callable[[Tensor], Tensor],
        images: Images,
        indices: np.ndarray | None = None,
        unreadable: DecodeErrors | None = None,
        progress: bool = False,
    ) -> Tensor:
        """Apply `function`, which maps a float batch (n, ...) to (n, d), to all `images` or to those at `indices`.

        Files that fail to decode are added to `unreadable` and have no output row. If it is None, they raise an error.
        """
        errors: DecodeErrors = {} if unreadable is None else unreadable
        count = len(images if indices is None else indices)
        max_side = images.form.largest or 0
        image_size = max(images.form.shape[-2:], (max_side, max_side), key=math.prod)
        batch_size = get_inference_batch_size(image_size, self.device)
        results = torch.empty(0, device=self.device)
        offset = 0
        for chunk in images.iter_batches(errors, indices, progress):
            with self.use_eval_mode():
                for x in chunk.to(self.device).split(batch_size):
                    result = function(convert_to_float(x))
                    if offset == 0:  # One allocation, since a small tensor per batch would fragment the heap.
                        results = result.new_empty(count, result.shape[1])
                    results[offset : offset + len(x)] = result
                    offset += len(x)
        if unreadable is None:
            report_decode_errors(images.paths or (), errors)
        return results[:offset]


@contextmanager
def preserve_training_modes(module: nn.Module) -> Iterator[None]:
    """Restore the `training` flag of every submodule on exit."""
    modes = [(submodule, submodule.training) for submodule in module.modules()]
    try:
        yield
    finally:
        for submodule, mode in modes:
            submodule.training = mode
