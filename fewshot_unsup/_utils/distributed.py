"""Data-parallel training under `torchrun`. In a single process every function here is a no-op."""

import atexit
import os
from collections.abc import Iterable
from importlib import import_module

import torch
import torch.distributed as dist
from torch import Tensor, nn


def is_initialized() -> bool:
    """Return whether this process is in a process group. Some builds of torch have no distributed support."""
    return dist.is_available() and dist.is_initialized()


def get_rank() -> int:
    """Return the rank in the process group, or 0 outside one, whatever the environment variables say."""
    return dist.get_rank() if is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if is_initialized() else 1


def join_process_group(module: nn.Module, device: torch.device) -> None:
    """Join the process group that `torchrun` describes, and broadcast rank 0's weights into `module`."""
    if can_join_process_group() and not is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Optimizers import this module. If a group exists by then, its default arguments keep that group's threads
        # alive past `destroy_process_group`, and they can abort the process as it exits.
        import_module("torch.distributed.nn")
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: dist.destroy_process_group() if is_initialized() else None)
    if get_world_size() == 1:
        return
    for tensor in module.state_dict().values():
        contiguous = tensor.contiguous()
        dist.broadcast(contiguous, 0)
        tensor.copy_(contiguous)


def average_tensors(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, in one all-reduce."""
    if get_world_size() == 1:
        return
    tensors = list(tensors)
    flat = torch.cat([tensor.flatten() for tensor in tensors]) / get_world_size()
    dist.all_reduce(flat)
    for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view(tensor.shape))


def gather_objects[T](value: T) -> list[T]:
    """Return every rank's `value`, in rank order."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def get_rank_and_world_size() -> tuple[int, int]:
    """Return (rank, world size) from the process group, or from the environment before the group is joined."""
    if is_initialized():
        return dist.get_rank(), dist.get_world_size()
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def can_join_process_group() -> bool:
    """Return whether all of `torchrun`'s environment variables are set. Lightning and SLURM set only some."""
    has_address = {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return dist.is_available() and has_address and get_rank_and_world_size()[1] > 1
