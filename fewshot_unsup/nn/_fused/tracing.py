"""Finds chains of fusible layers in any `forward`, by deferring them until another operation needs their output."""

import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fewshot_unsup._utils.torch_private import create_wrapper_tensor, get_autograd_state, replace_wrapper_tensor
from fewshot_unsup.nn._fused.chain import run_chain
from fewshot_unsup.nn._fused.errors import FusionUnsupported
from fewshot_unsup.nn._fused.layers import Layer, Rectifier, TensorSpec, infer_output_spec, parse_layer
from fewshot_unsup.nn._fused.patches import PatchCache


class LazyTensor(Tensor):
    """The output (n, C, H, W) of a deferred layer. Materializing it turns the object into an ordinary tensor."""

    @staticmethod
    def __new__(cls: type[Self]) -> Self:
        return create_wrapper_tensor(cls)

    def dim(self) -> int:
        return 4  # Batch norm checks the rank of its input, which must not end the chain.

    ndim = property(dim)

    @classmethod
    def __torch_function__(cls, func: Any, *_: Any, **__: Any) -> Any:
        raise FusionUnsupported(f"{func} received a lazy tensor outside the tracer.")

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise FusionUnsupported(f"{func} received a lazy tensor from compiled code.")


class FusionTracer(TorchFunctionMode):
    """Calls a network once on `inputs`, and returns lazy tensors from its fusible layers.

    The call may be under a `vmap` over tasks, but under no other transform.

    One chain is pending at a time, and any other operation runs it first, so no layer reads a later value of its input
    or weights. Layers run eagerly where the network changes the autograd state, as `no_grad` and `checkpoint` do.

    Args:
        inputs: The network's input.
        patch_cache: Stores the patches of `inputs`, for later calls on the same values.
    """

    def __init__(self, inputs: Tensor, patch_cache: PatchCache | None = None) -> None:
        super().__init__()
        self.inputs = inputs
        self.patch_cache = patch_cache
        self.autograd_state = get_autograd_state()
        self.chain_input = inputs
        self.layers: list[Layer] = []
        self.output_spec: TensorSpec | None = None
        # Maps k to the output of `layers[:k]`, for as long as the network references it.
        self.lazy_outputs: weakref.WeakValueDictionary[int, LazyTensor] = weakref.WeakValueDictionary()

    def __call__(self, network: Callable[[Tensor], Tensor]) -> Tensor:
        try:
            with self:
                output = network(self.inputs)
        except Exception:
            self._materialize_outputs()  # The network may have stored them.
            raise
        self._materialize_outputs()
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if get_autograd_state() != self.autograd_state:
            if self.layers:  # For example, an `autograd.Function` has recorded a lazy tensor as a constant.
                raise FusionUnsupported("The autograd state changed while layers were pending.")
            return func(*args, **kwargs)
        layer = parse_layer(func, args, kwargs)
        if layer is not None and (output := self._defer_layer(layer, args[0])) is not None:
            return output
        if not _is_counter_increment(func, args):
            self._materialize_outputs()
        return func(*args, **kwargs)

    def _defer_layer(self, layer: Layer, x: Tensor) -> LazyTensor | None:
        """Return `layer(x)` as a lazy tensor, or None if the call must run eagerly."""
        if not self.layers or x is not self.lazy_outputs.get(len(self.layers)):
            self._materialize_outputs()
            if isinstance(layer, Rectifier) or not _is_feature_map_batch(x):
                return None
            self.chain_input = x
            self.output_spec = TensorSpec(x.shape, x.dtype, x.device)
        assert self.output_spec is not None
        self.output_spec = infer_output_spec(layer, self.output_spec)
        if self.output_spec is None:  # The eager call raises torch's own error, from the layer that causes it.
            return None
        is_in_place = isinstance(layer, Rectifier) and layer.inplace
        output = self.lazy_outputs.pop(len(self.layers)) if is_in_place else LazyTensor()
        self.layers.append(layer)
        self.lazy_outputs[len(self.layers)] = output
        return output

    def _materialize_outputs(self) -> None:
        """Compute the lazy tensors that the network still references, fusing the layers between them."""
        if not self.layers:
            return
        layers, self.layers = self.layers, []
        outputs = dict(self.lazy_outputs)
        self.lazy_outputs.clear()
        x = self.chain_input
        start = 0
        for end in sorted({*outputs, len(layers)}):
            x = run_chain(x, layers[start:end], self.patch_cache if x is self.inputs else None)
            if end in outputs:
                replace_wrapper_tensor(outputs[end], x)
                x = outputs[end]
            start = end


def _is_feature_map_batch(x: object) -> bool:
    return type(x) is Tensor and x.ndim == 4 and x.is_floating_point() and x.numel() > 0 and not x.is_meta


def _is_counter_increment(func: object, args: Any) -> bool:
    """Return whether the call increments a batch norm's `num_batches_tracked`, which no pending layer reads."""
    adds_integer = func is Tensor.add_ and [type(arg) for arg in args] == [Tensor, int]
    return adds_integer and args[0].dtype == torch.long
