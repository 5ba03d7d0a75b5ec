"""Pooled intermediate features of a timm model."""

from collections.abc import Sequence
from typing import Any, final

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.device import promote_to_float32, set_autocast
from fewshot_unsup.nn.backbones.pretrained import Pretrained
from fewshot_unsup.nn.backbones.spatial_weights import (
    compute_center_weights,
    compute_foreground_weights,
    compute_saliency,
)

_POOLINGS = ("class", "mean", "std", "center", "foreground")
# Earlier blocks respond to texture rather than to objects.
_SALIENCY_BLOCK_COUNT = 2


@final
class Summaries(nn.Module):
    """Maps images to the concatenated, pooled feature maps of several blocks. A ViT's are taken after its final norm.

    Args:
        vit: A timm model: a ViT, or a convolutional network, whose stages count as blocks.
        wanted: (pooling, block) pairs, with blocks counted from 1. The poolings are:

            - "class": the class token or, if there is none, the model's own output.
            - "mean" and "std": over all positions.
            - "center": a Gaussian-weighted mean around the middle of the image.
            - "foreground": a mean that favors the positions least like the image's border, wherever they are.
    """

    def __init__(self, vit: Pretrained, wanted: Sequence[Sequence[Any]]) -> None:
        super().__init__()
        depth = self.get_depth(vit)
        if any(pooling not in _POOLINGS or not 1 <= block <= depth for pooling, block in wanted):
            raise ValueError(f"wanted must pair one of {_POOLINGS} with a block from 1 to {depth}, but got {wanted}.")
        self.vit = vit
        self.wanted = [list(pair) for pair in wanted]

    @staticmethod
    def get_depth(backbone: nn.Module) -> int:
        """Return the number of blocks, or 0 if `backbone` is not a timm model that returns intermediate features."""
        model: Any = backbone.model if isinstance(backbone, Pretrained) else None
        return len(getattr(model, "feature_info", ())) if hasattr(model, "forward_intermediates") else 0

    @property
    def has_class_token(self) -> bool:
        return getattr(self.vit.model, "has_class_token", False)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.compute_parts(images), dim=1)

    def compute_parts(self, images: Tensor) -> list[Tensor]:
        """Return one tensor (n, width) for each pair in `wanted`."""
        return self.pool_maps(*self._compute_maps(images))

    def pool_maps(self, maps: dict[int, Tensor], class_features: dict[int, Tensor]) -> list[Tensor]:
        """Pool each block's feature map (n, width, H, W) and class features (n, width), given by block number."""
        with set_autocast(next(iter(maps.values())).device, None):
            maps = {block: promote_to_float32(feature_map) for block, feature_map in maps.items()}
            foreground_blocks = sorted(block for pooling, block in self.wanted if pooling == "foreground")
            saliency_maps = [maps[block] for block in foreground_blocks[-_SALIENCY_BLOCK_COUNT:]]
            saliency = compute_saliency(saliency_maps) if saliency_maps else None
            return [
                promote_to_float32(class_features[block])
                if pooling == "class"
                else _pool_map(pooling, maps[block], saliency)
                for pooling, block in self.wanted
            ]

    def _compute_maps(self, images: Tensor) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
        blocks = sorted({block for _, block in self.wanted})
        indices = [block - 1 for block in blocks]
        model: Any = self.vit.model
        images = self.vit.preprocess_images(images)
        if not self.has_class_token:
            final_map, maps = model.forward_intermediates(images, indices=indices)
            return dict(zip(blocks, maps, strict=True)), dict.fromkeys(blocks, model.forward_head(final_map))
        outputs = model.forward_intermediates(
            images, indices=indices, return_prefix_tokens=True, norm=True, stop_early=True, intermediates_only=True
        )
        maps = {block: feature_map for block, (feature_map, _) in zip(blocks, outputs, strict=True)}
        return maps, {block: prefix_tokens[:, 0] for block, (_, prefix_tokens) in zip(blocks, outputs, strict=True)}


def _pool_map(pooling: str, maps: Tensor, saliency: Tensor | None) -> Tensor:
    features = maps.flatten(2)
    if pooling == "mean":
        return features.mean(2)
    if pooling == "std":
        # The norm has a gradient where the features are constant, as after a ReLU, and a square root has none.
        return torch.linalg.vector_norm(features - features.mean(2, keepdim=True), dim=2) / features.shape[2] ** 0.5
    if pooling == "center":
        weights = compute_center_weights(maps)
    else:
        assert saliency is not None
        weights = compute_foreground_weights(saliency, maps)
    return (features * weights[:, None]).sum(2)
