"""The network that gives a pool its features."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.images import Images, ImageSource, InputForm, as_images
from fewshot_unsup.images.containers import get_spaced_indices
from fewshot_unsup.images.sources import wrap_source
from fewshot_unsup.learning import MetaLearner
from fewshot_unsup.methods import LinearProbe, Method, MetricMethod
from fewshot_unsup.nn import Joined, Pretrained, Summaries
from fewshot_unsup.nn.features import extract_features
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.nn.module_copy import copy_module
from fewshot_unsup.storage.architecture import serialize_structure
from fewshot_unsup.storage.archive import compute_checksum

DEFAULT_ENCODER = "vit_small_patch14_dinov2.lvd142m"
# Eleven patches a side. It takes under half the time of the usual sixteen.
DEFAULT_SIZE = 154
# The (pooling, block) pairs of each view, for twelve blocks: the middle ones see texture, and the last ones objects.
_GLOBAL_VIEW = [("mean", 6), ("std", 6), ("mean", 9), ("std", 9), ("mean", 12), ("std", 12), ("class", 12)]
_CENTER_VIEW = [("center", 6), ("center", 9), ("center", 12)]
_FOREGROUND_VIEW = [("foreground", 6), ("foreground", 9), ("foreground", 12)]
# The ninth block's mean and std tell best whether an image is from another field.
_OOD_PARTS = (2, 4)
_PROBE_SIZE = 224

Network = str | nn.Module | MetaLearner | None
EncoderSource = Network | Sequence[str | Pretrained]


class Encoder(NamedTuple):
    """A method whose features the pool uses.

    Attributes:
        views: Ranges of those features. Each gets an embedding of its own, and the labels later weight them.
        ood_columns: The range from which OOD scores are computed.
    """

    method: LinearProbe
    views: list[slice]
    ood_columns: slice


def resolve_encoder(source: ImageSource, network: EncoderSource, size: int | None) -> tuple[Encoder, Images]:
    """Return the encoder, and the images with its preprocessing config. Feature vectors get the identity."""
    if network is None or isinstance(network, Sequence):  # A mistyped directory should not wait for a download.
        is_path = isinstance(source, str | os.PathLike)  # Listing is enough to check it, and reads no file header.
        source = wrap_source(source, InputForm()) if is_path else as_images(source)
        network = nn.Identity() if network is None and not is_path and len(source.shape) == 2 else network
    encoder = make_encoder(network, size)
    images = as_images(source, encoder.method.input_form())
    check_counts(2, **{"The number of images": len(images)})
    encoder.method.form = images.form
    return encoder, images


def make_encoder(network: EncoderSource, size: int | None) -> Encoder:
    """Return a copy of `network` in eval mode. None is the default encoder, and a string is a timm name."""
    if isinstance(network, str) or not isinstance(network, Sequence):
        return _make_single_encoder(network, size)
    if not network or not all(isinstance(member, str | Pretrained) for member in network):
        kinds = [type(member).__name__ for member in network]
        raise TypeError(f"A list of encoders must hold timm names or Pretrained models, but got {kinds}.")
    return reduce(_join_pretrained_encoders, [_make_single_encoder(member, size) for member in network])


def _make_single_encoder(network: Network, size: int | None) -> Encoder:
    if isinstance(network, nn.Module | MetaLearner) and size is not None:
        raise ValueError("size= is for an encoder that is given by name. Set it where you build yours.")
    if network is None or isinstance(network, str):
        name = network or DEFAULT_ENCODER
        network = Pretrained(name, size=size or (DEFAULT_SIZE if "dinov2" in name else None))
    else:
        network = copy_module(network.method if isinstance(network, MetaLearner) else network)
    if isinstance(network, Method) and not isinstance(network, MetricMethod):
        raise TypeError(f"An encoder needs fixed features, as a ProtoNet has, but this is a {type(network).__name__}.")
    if not isinstance(network, nn.Module):
        raise TypeError(f"encoder must be a timm name, a module or a MetaLearner, but got a {type(network).__name__}.")
    method = LinearProbe(network.backbone if isinstance(network, MetricMethod) else network).eval()
    method.form = network.form if isinstance(network, Method) else None
    return _add_views(method)


def _add_views(method: LinearProbe) -> Encoder:
    """Give a timm model four views: the whole image, the class features, the center and the foreground."""
    backbone = method.backbone
    depth = Summaries.get_depth(backbone)
    if not (depth and isinstance(backbone, Pretrained)):
        return Encoder(method, [slice(0, None)], slice(0, None))
    pairs = [*_GLOBAL_VIEW, *_CENTER_VIEW, *_FOREGROUND_VIEW]
    summaries = Summaries(backbone, [(pooling, max(1, round(block * depth / 12))) for pooling, block in pairs]).eval()
    method.backbone = summaries
    offsets = compute_part_offsets(summaries)
    center = len(_GLOBAL_VIEW)
    foreground = center + len(_CENTER_VIEW)
    ranges = [(0, center), (center - 1, center), (center, foreground), (foreground, len(pairs)), _OOD_PARTS]
    *views, ood_columns = (slice(offsets[start], offsets[stop]) for start, stop in ranges)
    return Encoder(method, views, ood_columns)


def compute_part_offsets(summaries: Summaries) -> list[int]:
    """Return the first feature index of each (pooling, block) pair, followed by the feature count."""
    parts = _run_on_blank_image(summaries, summaries.compute_parts)
    return list(accumulate((part.shape[1] for part in parts), initial=0))


def append_trained_network(
    encoder: Encoder, features: Tensor, images: Images, train: Callable[..., MetaLearner]
) -> tuple[Encoder, Tensor]:
    """Return the encoder and its features (n, d), extended by the backbone from `train(images, kind)`."""
    learner = train(images, _infer_recipe_kind(images))
    trained = learner.method.get_submodule("backbone")
    trained_features = InferenceRunner(trained, learner.device, learner.autocast).map_images(
        partial(extract_features, trained), images
    )
    joined = _join_encoders(encoder, Encoder(LinearProbe(trained), [slice(0, None)], slice(0, None)), features.shape[1])
    joined.method.form = images.form
    return joined, torch.cat([features, trained_features.cpu()], dim=1)


def compute_encoder_checksum(method: Method) -> str:
    """Return a checksum of the backbone's structure, weights and preprocessing config."""
    backbone = method.get_submodule("backbone")
    # The repr covers third-party layers, whose arguments the schema does not list.
    return compute_checksum(f"{serialize_structure(backbone)} {backbone} {method.form}", backbone.state_dict())


def _join_encoders(first: Encoder, second: Encoder, first_width: int) -> Encoder:
    """Return an encoder with the features and views of both. `first` has `first_width` features."""
    *views, ood_columns = (slice(part.start, part.stop or first_width) for part in [*first.views, first.ood_columns])
    views += [slice(first_width + part.start, part.stop and first_width + part.stop) for part in second.views]
    return Encoder(LinearProbe(Joined(first.method.backbone, second.method.backbone)).eval(), views, ood_columns)


def _join_pretrained_encoders(first: Encoder, second: Encoder) -> Encoder:
    first_width = _run_on_blank_image(first.method.backbone, first.method.features).shape[1]
    joined = _join_encoders(first, second, first_width)
    # Each model shrinks the images for itself, so they are read at the size of the larger.
    sizes = [encoder.method.input_form().largest for encoder in (first, second)]
    joined.method.form = replace(first.method.input_form(), largest=None if None in sizes else max(filter(None, sizes)))
    return joined


def _run_on_blank_image[T](backbone: nn.Module, function: Callable[[Tensor], T]) -> T:
    """Return `function` of one image that suits `backbone`, which contains a `Pretrained` model."""
    pretrained = next(module for module in backbone.modules() if isinstance(module, Pretrained))
    side = pretrained.size or _PROBE_SIZE
    with InferenceRunner(backbone, pretrained.mean.device).use_eval_mode():
        return function(pretrained.mean.new_zeros(1, len(pretrained.mean), side, side))


def _infer_recipe_kind(images: Images) -> Literal["handwriting", "photo"]:
    """Writing and sketches are grayscale, and mostly uniform background."""
    sample = images.take(get_spaced_indices(len(images), 64), torch.device("cpu")).flatten(2)
    is_grayscale = float((sample.amax(1) - sample.amin(1)).mean()) < 0.02
    is_background = (sample - sample.median(2, keepdim=True).values).abs() < 0.1
    return "handwriting" if is_grayscale and float(is_background.float().mean()) > 0.5 else "photo"
