"""Bounds the memory that a file's header can make constructors allocate."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FACTORIES = {
    *(torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye, torch.arange),
    *(Tensor.new_empty, Tensor.new_zeros, Tensor.new_ones, Tensor.new_full),
}
# Constructors also allocate temporaries and buffers that are not saved. BEiT at 1,024 pixels needs a factor of 5.4.
_OVERHEAD_FACTOR = 8
_OVERHEAD_ELEMENTS = 2**23
# Even an empty tensor costs memory, in the module that holds it.
_MIN_ELEMENTS = 1024


class AllocationLimit(TorchFunctionMode):
    """A context that raises `ValueError` before this thread creates far more tensor data than `weights` holds."""

    def __init__(self, weights: Mapping[str, object]) -> None:
        super().__init__()
        saved_count = sum(max(x.numel(), _MIN_ELEMENTS) for x in weights.values() if isinstance(x, Tensor))
        self.remaining_count = _OVERHEAD_FACTOR * saved_count + _OVERHEAD_ELEMENTS

    def __torch_function__(self, function: Callable, types: object, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _FACTORIES and "out" not in kwargs:
            placeholder = function(*args, **kwargs | {"device": "meta"})
            self.remaining_count -= max(placeholder.numel(), _MIN_ELEMENTS)
            if self.remaining_count < 0:
                raise ValueError(f"a tensor of shape {tuple(placeholder.shape)} makes it larger than its saved weights")
        return function(*args, **kwargs)
