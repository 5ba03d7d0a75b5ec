"""Adapters for the vision models of Hugging Face transformers."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

_CLASS_TOKEN_NAMES = ("cls_token", "class_token", "class_embedding")


def is_transformers_model(model: nn.Module) -> bool:
    return hasattr(model, "base_model_prefix")


def get_encoder(model: Any) -> nn.Module:
    """Return `model` without its task head, and disable the random masking of a masked autoencoder in place."""
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0
    return model.base_model


def measure_normalization(name_or_path: str) -> tuple[Sequence[float], Sequence[float], bool]:
    """Return the mean and std that a model's image processor applies to pixels in [0, 1], and whether it outputs BGR.

    They are measured on constant images, because each processor class has its own rescaling and normalization flags.
    """
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(name_or_path)
    except OSError as error:
        raise ValueError(
            f"The image processor of {name_or_path} cannot be loaded, so its normalization is unknown. Pass "
            "normalisation=(mean, std)."
        ) from error
    images = [Image.new("RGB", (64, 64), color) for color in ("black", "white", "red")]
    pixels = processor(images, return_tensors="pt")["pixel_values"].double()
    black, white, red = pixels[..., pixels.shape[-2] // 2, pixels.shape[-1] // 2]
    std = 1 / (white - black)
    is_bgr = bool(((red - black) * std).argmax() == 2)
    return (-black * std).tolist(), std.tolist(), is_bgr


def compute_features(model: Any, images: Tensor, always_first_token: bool) -> Tensor:
    """Return features (n, d): the pooler's output, else the class token, else the mean over positions.

    With `always_first_token`, index 0 of the hidden state replaces that mean.
    """
    options: dict[str, Any] = {}
    inner_model = getattr(model, "model", model) if hasattr(model, "peft_config") else model
    if "interpolate_pos_encoding" in inspect.signature(inner_model.forward).parameters:
        options["interpolate_pos_encoding"] = True
    if model.config.model_type == "vit_mae":  # It sorts the patches by `noise`, which is random by default.
        patch_count = (images.shape[2] // model.config.patch_size) * (images.shape[3] // model.config.patch_size)
        options["noise"] = torch.arange(patch_count, device=images.device).expand(images.shape[0], -1)
    output = model(pixel_values=images, **options)
    # A pooler with a dense layer is left untrained by most checkpoints.
    if output.get("pooler_output") is not None and not hasattr(getattr(model, "pooler", None), "dense"):
        return output.pooler_output.flatten(1)
    hidden_state = output.last_hidden_state
    has_class_token = any(name.endswith(_CLASS_TOKEN_NAMES) for name, _ in model.named_parameters())
    if always_first_token or (has_class_token and hidden_state.ndim == 3):
        return hidden_state[:, 0]
    return hidden_state.mean((2, 3) if hidden_state.ndim == 4 else 1)
