"""Adapters for timm, torchvision and transformers models. These libraries load slowly, so imports are lazy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from fewshot_unsup._utils.torch_private import unwrap_compiled_module
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.nn.backbones import transformers_models
from fewshot_unsup.nn.backbones.transformers_models import is_transformers_model
from fewshot_unsup.nn.backbones.weights_file import load_weights_file

_IMAGENET_NORMALIZATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TIMEOUT_SECONDS = 8


def is_built_in(name: str) -> bool:
    """Return whether timm builds this model from its name alone."""
    import timm

    return timm.is_model(name)


def create_model(name: str, size: int | None, weights: bool | PathLike) -> Any:
    """Create a timm model without its classifier."""
    import timm

    if not is_built_in(name) and (":" not in name or not weights):
        raise ValueError(f"timm has no model called {name!r}. timm.list_pretrained('*dinov2*') lists some.")
    options: dict[str, Any] = {"num_classes": 0, "pretrained": weights is True}
    config = timm.get_pretrained_cfg(name) if is_built_in(name) else None
    if size and config and config.fixed_input_size:
        options["img_size"] = size
    if weights is True:
        _check_reachable(name, size, config)
    model: Any = timm.create_model(name, **options)
    if not isinstance(weights, bool):
        load_weights_file(model, Path(weights).expanduser().resolve(strict=True))
    _enable_patch_padding(model)
    return model


def _enable_patch_padding(model: Any) -> None:
    """Let a timm model that takes any size accept those that are not a multiple of its patch size."""
    if getattr(model, "dynamic_img_size", False):
        model.patch_embed.dynamic_img_pad = True


def _check_reachable(name: str, size: int | None, config: Any) -> None:
    """Raise early if the weights cannot be downloaded. Offline, the hub client would retry for a minute."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    repository = config and config.hf_hub_id
    files = [config.hf_hub_filename or "model.safetensors", "pytorch_model.bin"] if repository else []
    if not files or any(isinstance(try_to_load_from_cache(repository, file), str) for file in files):
        return
    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json"), timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # The hub client raises exceptions from several libraries.
        raise ConnectionError(
            f"The weights of {name} are not cached, and cannot be downloaded ({type(error).__name__}). Copy "
            f"{hf_hub_url(repository, files[0])} from another machine, and use Pretrained({name!r}, "
            f"size={size}, weights=that_file), which a Pool takes as encoder=. Or train from scratch "
            "with recipes.pretrain."
        ) from error


def unwrap_model(model: Any) -> nn.Module:
    """Remove the wrappers of `torch.compile`, data parallelism and peft, which hide the classifier."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap_model(model.module)
    if is_transformers_model(model) and hasattr(type(model), "get_base_model"):
        inner = model.get_base_model()  # peft's adapters stay in the layers.
        return model if inner.base_model is inner else inner
    inner = unwrap_compiled_module(model)
    return model if inner is model else unwrap_model(inner)


def remove_classifier(model: Any) -> nn.Module:
    if is_transformers_model(model):
        return transformers_models.get_encoder(model)
    if hasattr(model, "reset_classifier"):
        model.reset_classifier(0)
        return model
    for name, layer in reversed(list(model.named_modules())):
        if isinstance(layer, nn.Linear | nn.Conv2d) and name.split(".")[0] in ("fc", "classifier", "head", "heads"):
            model.set_submodule(name, nn.Identity())
            break
    return model


def configure_input_size(model: Any, size: int | None) -> int | None:
    """Return the input size for a model object (None for any), and reconfigure the model if it needs that."""
    if is_transformers_model(model):
        return size or getattr(model.config, "image_size", None)
    _enable_patch_padding(model)
    embedding = getattr(model, "patch_embed", None)
    if hasattr(model, "set_input_size") and getattr(embedding, "strict_img_size", False):
        native_size = model.patch_embed.img_size[0]
        if size not in (None, native_size):
            model.set_input_size(img_size=(size, size))
        return size or native_size
    config = getattr(model, "pretrained_cfg", {})
    if config.get("fixed_input_size") and not getattr(model, "dynamic_img_size", False):
        return size or config["input_size"][-1]
    fixed_size = getattr(model, "image_size", None)  # torchvision's ViTs.
    if fixed_size and size not in (None, fixed_size):
        raise ValueError(f"This model takes only size={fixed_size}, but got {size}. A timm ViT takes any size.")
    return size or fixed_size


def get_patch_size(model: Any) -> tuple[int, int]:
    """Return the size of the unpadded, disjoint patches that the first convolution reads, or else (1, 1)."""
    conv = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    is_padded = getattr(getattr(model, "patch_embed", None), "dynamic_img_pad", False)
    if conv is None or is_padded or conv.kernel_size != conv.stride or conv.padding not in ((0, 0), "valid"):
        return 1, 1
    return conv.stride[0], conv.stride[1]


def get_normalization(model: Any) -> tuple[Sequence[float], Sequence[float], bool]:
    """Return the mean and standard deviation of each input channel, and whether the channel order is BGR."""
    if is_transformers_model(model) and model.name_or_path:
        return transformers_models.measure_normalization(model.name_or_path)
    mean, std = _IMAGENET_NORMALIZATION
    config = getattr(model, "pretrained_cfg", {})
    return config.get("mean", mean), config.get("std", std), False
