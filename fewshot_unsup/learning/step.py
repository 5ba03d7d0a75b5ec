"""One optimizer step, which is skipped if the loss or a gradient is not finite."""

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.device import set_autocast
from fewshot_unsup._utils.torch_private import set_skip_flag
from fewshot_unsup.learning.cuda_graph import CudaGraphRunner
from fewshot_unsup.methods import Method
from fewshot_unsup.nn.layers.batch_norm import get_batch_norms, is_frozen
from fewshot_unsup.task import Task


class TrainingStep:
    """Takes steps until a loss or gradient is not finite. Every later step leaves the method unchanged.

    The check stays on the device, so it never synchronizes with a GPU.
    """

    def __init__(
        self, method: Method, optimizer: torch.optim.Optimizer, device: torch.device, autocast: torch.dtype | None
    ) -> None:
        self.method = method
        self.optimizer = optimizer
        self.device = device
        self.autocast = autocast
        self.has_diverged = torch.zeros((), dtype=torch.bool, device=device)
        can_use_graph = device.type == "cuda" and distributed.get_world_size() == 1
        self.graph = CudaGraphRunner(method, device) if can_use_graph else None

    def __call__(self, batch: Task) -> Tensor:
        """Return the batch's loss, or NaN if the step was skipped."""
        loss = self.graph(self._compute_gradients, batch) if self.graph else self._compute_gradients(batch)
        if not self.has_diverged.is_cpu and self.optimizer.defaults.get("fused"):
            set_skip_flag(self.optimizer, self.has_diverged)
            self.optimizer.step()
        elif not self.has_diverged:
            self.optimizer.step()
        return loss

    def _compute_gradients(self, batch: Task) -> Tensor:
        buffers = [(buffer, buffer.clone()) for buffer in self.method.buffers()]
        self.optimizer.zero_grad()
        try:
            loss = self._accumulate_gradients(batch)
        except BaseException:
            for buffer, previous in buffers:
                buffer.copy_(previous)
            raise
        gradients = [weight.grad for weight in self.method.parameters() if weight.grad is not None]
        distributed.average_tensors(
            [loss, *gradients, *(buffer for buffer, _ in buffers if buffer.is_floating_point())]
        )
        self.has_diverged |= ~(loss + get_total_norm(gradients)).isfinite()
        if not self.has_diverged.is_cpu or self.has_diverged:
            for buffer, previous in buffers:
                torch.where(self.has_diverged, previous, buffer, out=buffer)
        return loss.masked_fill(self.has_diverged, torch.nan)

    def _accumulate_gradients(self, batch: Task) -> Tensor:
        total_loss = torch.zeros((), device=self.device)
        for task in batch.split(self.method.tasks_per_pass(batch)):
            with set_autocast(self.device, self.autocast):
                loss = self.method.loss(task) * (len(task.query_y) / len(batch.query_y))
            loss.backward()
            total_loss += loss.detach()
        return total_loss


def set_training_mode(method: nn.Module) -> None:
    """Enter training mode, except in frozen batch norm layers, which keep their running statistics."""
    method.train()
    for norm in filter(is_frozen, get_batch_norms(method).values()):
        norm.eval()


def copy_weights(method: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in method.state_dict().items()}
