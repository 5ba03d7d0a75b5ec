"""Device and precision selection."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from fewshot_unsup._utils.validation import check_choice

Precision = Literal["auto", "bfloat16", "float32"]


def resolve_device(device: torch.device | str | None) -> torch.device:
    """Return `device`, else this process's GPU, else the CPU."""
    if device is not None:
        return torch.device(device)
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    return torch.device("cpu")


def resolve_autocast_dtype(precision: Precision, device: torch.device) -> torch.dtype | None:
    """Return the dtype to autocast backbones to. "auto" avoids emulated bfloat16, which is slower than float32."""
    check_choice("precision", precision, get_args(Precision))
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else None
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else None
    return torch.bfloat16 if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else None


def get_inference_batch_size(shape: Sequence[int], device: torch.device) -> int:
    """Return a batch size for inputs of this `shape` that saturates a GPU, or that fits in a CPU's cache."""
    pixel_count = math.prod(shape[-2:])
    min_batch_size = 16 if pixel_count <= 2**16 else 4  # A ViT's matrix products are slower on smaller batches.
    return max(min_batch_size, (2**17 if device.type == "cpu" else 2**22) // pixel_count)


def get_autocast_dtype(x: Tensor) -> torch.dtype | None:
    """Return the dtype that autocast would now give to a convolution of `x`, or None where it does not apply."""
    is_enabled = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if is_enabled else None


def set_autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    """Return a context that autocasts to `dtype`, or that turns autocast off for None."""
    # Autocast's weight cache lasts until the outermost context exits, so inside a user's context it would go stale.
    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)


@contextmanager
def use_full_precision(device: torch.device) -> Iterator[None]:
    """Disable autocast, and the TF32 rounding that cuDNN's convolutions use by default."""
    with ExitStack() as stack, set_autocast(device, None):
        if device.type == "cuda":
            backends: Any = torch.backends
            convolutions = backends.cudnn.conv
            # A flag inherits from its parent until it is set, and its initial state cannot be restored. So go from
            # the root down, and set a child only if it overrides its parent already.
            for flags in (backends, backends.cudnn, convolutions):
                if convolutions.fp32_precision != "ieee" and flags.fp32_precision != "ieee":
                    stack.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
                    flags.fp32_precision = "ieee"
        yield


@contextmanager
def enable_training_context(device: torch.device) -> Iterator[None]:
    """Enable gradients and disable autocast, whatever the caller's context."""
    with torch.inference_mode(False), torch.enable_grad(), set_autocast(device, None):
        yield


def promote_to_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
