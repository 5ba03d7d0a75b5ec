"""A backbone and a linear head as a pure function of each task's own weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import grad

from fewshot_unsup.nn._fused import LowRankWeight
from fewshot_unsup.nn.functional import class_means, compute_balanced_weights, count_class_sizes
from fewshot_unsup.nn.layers.batch_norm import Statistics
from fewshot_unsup.nn.stateless.functional_call import Weights, bind_backbone, is_fusible
from fewshot_unsup.nn.stateless.gradients import compute_autograd_gradients


class TaskNetwork:
    """The network on fixed inputs (B, n, ...). Weights are named "backbone.*" and "head.*", and have a task axis."""

    def __init__(self, backbone: nn.Module, feature_count: int, inputs: Tensor) -> None:
        self.backbone = bind_backbone(backbone, inputs)
        self.module = backbone
        self.feature_count = feature_count
        self.inputs = inputs

    def compute_features(self, weights: Weights, statistics: Statistics | None = None) -> tuple[Tensor, Statistics]:
        """Return features (B, n, d), and the batch norm statistics used: `statistics`, or else the inputs' own."""
        features, statistics = self.backbone(select_by_prefix("backbone.", weights), statistics)
        if features.shape[2] != self.feature_count:
            raise ValueError(
                f"The backbone returns {features.shape[2]} features for these inputs, but the method was built with "
                f"features={self.feature_count}. Build it with features={features.shape[2]}."
            )
        return features, statistics

    def compute_gradients(self, adapting: Weights, fixed: Weights, labels: Tensor) -> tuple[Weights, Statistics]:
        """Return the gradient of each task's class-balanced loss for `adapting`, and the inputs' statistics."""
        sample_weights = compute_balanced_weights(labels, (adapting | fixed)["head.bias"].dtype)
        low_rank = {name: weight for name, weight in adapting.items() if isinstance(weight, LowRankWeight)}

        def compute_loss(variables: Weights) -> tuple[Tensor, Statistics]:
            weights = variables | fixed | {name: w.bind_placeholder(variables[name]) for name, w in low_rank.items()}
            features, statistics = self.compute_features(weights)
            logits = apply_head(features, weights)
            losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten().long(), reduction="none")
            # Tasks have no weights in common, so the gradient of their sum is each task's own.
            return (sample_weights.flatten() * losses).sum(), statistics

        variables = adapting | {name: weight.placeholder for name, weight in low_rank.items()}
        if not low_rank and not is_fusible(self.module):
            return grad(compute_loss, has_aux=True)(variables)
        requires_grad = any(x.requires_grad for x in [self.inputs, *adapting.values(), *fixed.values()])
        return compute_autograd_gradients(compute_loss, variables, torch.is_grad_enabled() and requires_grad)

    def make_prototype_head(self, weights: Weights, labels: Tensor, ways: int) -> Weights:
        """Return a head for any number of classes, which ranks them by distance to their means."""
        features, _ = self.compute_features(weights)
        center = features.mean(1, keepdim=True)
        prototypes = class_means(features - center, labels, ways)
        # Logits get about the magnitude of a trained head's, whatever the scale of the features.
        total_variance = (features - center).square().sum(2).mean(1).unsqueeze(1) + 1e-8
        weight = 8 * prototypes / total_variance.unsqueeze(2)
        bias = -(weight * (prototypes / 2 + center)).sum(2)
        excess_distances = _estimate_excess_distances(features - center, prototypes, labels)
        return {"head.weight": weight, "head.bias": bias + 4 * excess_distances / total_variance}


def _estimate_excess_distances(features: Tensor, prototypes: Tensor, labels: Tensor) -> Tensor:
    """Return the squared distance (B, ways) that sampling noise adds to each prototype, beyond the largest class's."""
    sizes = count_class_sizes(labels, prototypes.shape[1]).to(features.dtype)
    residuals = features - prototypes.take_along_dim(labels.long().unsqueeze(2), 1)
    degrees_of_freedom = (sizes - 1).relu().sum(1, keepdim=True).clamp_min(1)
    within_class_variance = residuals.square().sum(2).sum(1, keepdim=True) / degrees_of_freedom
    return within_class_variance * torch.where(sizes > 0, 1 / sizes - 1 / sizes.amax(1, keepdim=True), 0)


def select_by_prefix(prefix: str, tensors: Weights) -> Weights:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def apply_head(features: Tensor, weights: Weights) -> Tensor:
    """Map features (B, n, d) to logits (B, n, ways)."""
    return weights["head.bias"].unsqueeze(1).baddbmm(features, weights["head.weight"].mT)
