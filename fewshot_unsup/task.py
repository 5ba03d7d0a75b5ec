"""The batch of few-shot tasks that samplers make and methods solve."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Task(NamedTuple):
    """B tasks, each with S labeled support examples and Q queries. Labels run from 0 to ways - 1.

    Attributes:
        support_x: (B, S, C, H, W) images, or (B, S, d) feature vectors.
        support_y: (B, S) int64.
        query_x: (B, Q, C, H, W) or (B, Q, d).
        query_y: (B, Q) int64.

    Example:
        >>> support_x, support_y, query_x, query_y = tasks.draw(0).to("cpu")
        >>> support_x.shape
        torch.Size([8, 5, 1, 28, 28])
    """

    support_x: Tensor
    support_y: Tensor
    query_x: Tensor
    query_y: Tensor

    def to(self, device: torch.device | str) -> "Task":
        """Return the same tasks on `device`."""
        # A device-to-host copy must block, or it could be read before it completes.
        non_blocking = torch.device(device).type == "cuda"
        return Task(*(tensor.to(device, non_blocking=non_blocking) for tensor in self))

    def split(self, size: int) -> list["Task"]:
        """Return batches of at most `size` tasks, in order."""
        return [Task(*tensors) for tensors in zip(*(tensor.split(size) for tensor in self), strict=True)]

    @staticmethod
    def join(batches: Sequence["Task"]) -> "Task":
        """Return one batch with the tasks of all `batches`."""
        return Task(*(torch.cat(tensors) for tensors in zip(*batches, strict=True)))

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}={tuple(tensor.shape)}" for name, tensor in zip(self._fields, self, strict=True))
        return f"Task({shapes})"
