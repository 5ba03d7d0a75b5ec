"""timm, torchvision and transformers models as backbones."""

from collections.abc import Sequence
from typing import Any, Self, final

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_unsup._utils.pixels import check_image_shape
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.nn.backbones import model_zoos, transformers_models
from fewshot_unsup.nn.layers.resize import Resize
from fewshot_unsup.nn.module_copy import copy_module

_REVISION = 1


@final
class Pretrained(nn.Module):
    """A pretrained network that takes grayscale or RGB images in [0, 1], and returns its features.

    It removes the classifier, and resizes and normalizes its input according to the model's pretrained config. If the
    size is not a multiple of the patch size, images are shrunk to whole patches.

    Args:
        model: A timm name, or a timm, torchvision or transformers model, which is copied. With a name, a saved
            file loads without `backbone=`.
        size: The input side length. For a name, the default is its config's. A model object gets unresized images,
            unless it has a fixed input size.
        frozen: Keep the weights and batch-norm statistics as they are. If False, a partly frozen model object, such as
            one with LoRA adapters, trains only its trainable parameters, and any other model trains all of them.
        weights: For a name: True downloads them, a path reads them from that file, and False leaves them random.
            The file's keys may have a common prefix, such as "backbone.".
        normalisation: The (mean, std) of each channel, overriding the config's. A torchvision model has no config,
            and gets ImageNet's.

    Raises:
        ConnectionError: If the weights are neither cached nor downloadable.
        ValueError: If the `weights` file does not match the architecture.

    Example:
        >>> backbone = fu.Pretrained("vit_small_patch14_dinov2.lvd142m", size=224)
        >>> learner = fu.MetaLearner(fu.ProtoNet(backbone, "cosine"))
    """

    model: Any
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: str | nn.Module,
        *,
        size: int | None = None,
        frozen: bool = True,
        weights: bool | PathLike = True,
        normalisation: tuple[Sequence[float], Sequence[float]] | None = None,
    ) -> None:
        super().__init__()
        check_counts(size=1 if size is None else size)
        self.frozen = frozen
        if isinstance(model, str):
            self.name: str | None = model
            self.model = model_zoos.create_model(model, size, weights)
            config = self.model.pretrained_cfg
            self.size = size or config["input_size"][-1]
            self.resize: nn.Module = Resize(self.size, cubic=config["interpolation"] == "bicubic")
        else:
            self.name = None
            model = model_zoos.unwrap_model(model)
            self.model = model_zoos.remove_classifier(copy_module(model))
            self.size = model_zoos.configure_input_size(self.model, size)
            self.resize = nn.Identity() if self.size is None else Resize(self.size)
        if not all(weight.isfinite().all() for weight in self.model.parameters()):
            raise ValueError(
                "This model has weights that are NaN, as torchvision's IMAGENET1K_FEATURES do after the convolutions. "
                "Pass model.features, with the normalisation= that its weights' transforms() give."
            )
        device = next(self.model.parameters(), torch.empty(0)).device
        self.patch_size = model_zoos.get_patch_size(self.model)
        mean, std, self.is_bgr = (
            (*normalisation, False)
            if normalisation
            else model_zoos.get_normalization(model if self.name is None else self.model)
        )
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32, device=device).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32, device=device).view(-1, 1, 1))
        if frozen or not any(weight.requires_grad for weight in self.model.parameters()):
            self.model.requires_grad_(not frozen)
        # Weights from formats 1 and 2 lack this buffer, and keep the preprocessing and pooling they were fitted with.
        self.register_buffer("revision", torch.tensor(_REVISION, device=device))
        self.is_legacy = False
        self.register_load_state_dict_pre_hook(_restore_revision)
        self.train()

    def get_saved_arguments(self) -> dict[str, object] | None:
        """Return the arguments that rebuild it offline, or None if it wraps a model object."""
        if self.name is None or not model_zoos.is_built_in(self.name):
            return None
        return {"model": self.name, "size": self.size, "frozen": self.frozen, "weights": False}

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, images: Tensor) -> Tensor:
        images = self.preprocess_images(images)
        if transformers_models.is_transformers_model(self.model):
            return transformers_models.compute_features(self.model, images, always_first_token=self.is_legacy)
        output = self.model(images)
        return output[0] if isinstance(output, tuple) else output  # The others are auxiliary logits.

    def preprocess_images(self, images: Tensor) -> Tensor:
        """Resize and normalize `images` for the wrapped model."""
        check_image_shape(images.shape, "Pretrained")
        images = self.resize(images)
        if not self.is_legacy:
            images = _shrink_to_whole_patches(images.flip(1) if self.is_bgr else images, self.patch_size)
        return (images - self.mean) / self.std


def _restore_revision(backbone: Pretrained, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Set `is_legacy` from a state dict, so that `forward` need not read a tensor on the host."""
    if f"{prefix}mean" in state:  # With `strict=False`, the state dict may not include this module.
        backbone.is_legacy = int(state.setdefault(f"{prefix}revision", torch.tensor(0))) < _REVISION


def _shrink_to_whole_patches(images: Tensor, patch_size: tuple[int, int]) -> Tensor:
    """Resize `images` to the area that the patch embedding reads, and pad them back to their size."""
    height, width = images.shape[2:]
    if height < patch_size[0] or width < patch_size[1]:
        raise ValueError(f"Expected images of at least the patch size {patch_size}, got {height}x{width}. Raise size=.")
    extra_rows, extra_columns = height % patch_size[0], width % patch_size[1]
    if not extra_rows and not extra_columns:
        return images
    images = F.interpolate(images, (height - extra_rows, width - extra_columns), mode="bilinear", antialias=True)
    return F.pad(images, (0, extra_columns, 0, extra_rows), mode="replicate")
