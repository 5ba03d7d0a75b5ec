"""Attributes a prediction to image patches by gradients. `compute_log_odds` maps images (n, C, H, W) to a scalar."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup.nn import Summaries

_MAX_GRID_SIZE = 11
_MIN_PATCH_SIZE = 4
_INTEGRATION_STEPS = 4
# Earlier tokens have noisy gradients, and later ones affect too few of the pooled features.
_TOKEN_DEPTH_FRACTION = 2 / 3


def compute_heat_map(compute_log_odds: Callable[[Tensor], Tensor], image: Tensor, backbone: nn.Module | None) -> Tensor:
    """Return (rows, columns), the estimated contribution of each patch of `image` (C, H, W), on the CPU."""
    with torch.enable_grad():
        if isinstance(backbone, Summaries) and backbone.has_class_token:
            heat_map = _attribute_tokens(compute_log_odds, image, backbone)
        else:
            heat_map = _integrate_gradients(compute_log_odds, image)
    return heat_map.float().cpu()


def _attribute_tokens(compute_log_odds: Callable[[Tensor], Tensor], image: Tensor, backbone: Summaries) -> Tensor:
    """Return gradient times activation at a late ViT block, with the mean patch token as the baseline."""
    model: Any = backbone.vit.model
    block = model.blocks[int(_TOKEN_DEPTH_FRACTION * max(depth for _, depth in backbone.wanted))]
    captured = []

    def capture_tokens(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        captured.append(args[0].detach().requires_grad_())
        return captured[0], *args[1:]

    with block.register_forward_pre_hook(capture_tokens):
        [gradients] = torch.autograd.grad(compute_log_odds(image[None]), captured)
    rows, columns = model.patch_embed.dynamic_feat_size(backbone.vit.preprocess_images(image[None]).shape[2:])
    patches = captured[0].detach()[0, -rows * columns :]
    return (gradients[0, -rows * columns :] * (patches - patches.mean(0))).sum(1).view(rows, columns)


def _integrate_gradients(compute_log_odds: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
    """Return integrated gradients (Sundararajan et al. 2017) from the image's mean color, by the midpoint rule."""
    grid_shape = [min(_MAX_GRID_SIZE, max(1, side // _MIN_PATCH_SIZE)) for side in image.shape[1:]]
    baseline = image.mean((1, 2), keepdim=True)
    steps = (torch.arange(_INTEGRATION_STEPS).to(image) + 0.5) / _INTEGRATION_STEPS
    opacities = steps[:, None, None, None].repeat(1, 1, *grid_shape).requires_grad_()
    blends = baseline + F.interpolate(opacities, image.shape[1:], mode="nearest-exact") * (image - baseline)
    [gradients] = torch.autograd.grad(compute_log_odds(blends), opacities)
    return gradients.mean((0, 1))
