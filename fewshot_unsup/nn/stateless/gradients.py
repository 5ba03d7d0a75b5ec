"""`torch.func.grad` on plain autograd, where the fused path's `autograd.Function` calls have far less overhead."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import disable_saved_tensors_hooks

from fewshot_unsup._utils.torch_private import tree_flatten, tree_map, tree_unflatten


def compute_autograd_gradients[Aux](
    compute_loss: Callable[[Any], tuple[Tensor, Aux]], variables: Any, create_graph: bool
) -> tuple[Any, Aux]:
    """Return `torch.func.grad(compute_loss, has_aux=True)(variables)`, as constants unless `create_graph`."""
    leaves, structure = tree_flatten(variables)
    # Checkpointing would recompute layers after the backbone's call has ended, so without its substitutions.
    with torch.enable_grad(), disable_saved_tensors_hooks("The inner loop does not support saved tensor hooks."):
        # New graph nodes, since one variable may have been computed from another.
        leaves = [x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in leaves]
        loss, aux = compute_loss(tree_unflatten(leaves, structure))
        gradients = torch.autograd.grad(loss, leaves, create_graph=create_graph, materialize_grads=True)
    results = tree_unflatten(gradients, structure), aux
    return results if create_graph else tree_map(Tensor.detach, results)
