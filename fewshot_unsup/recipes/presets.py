"""Tuned settings for each kind of image. Modify what they return, or copy them, to try others."""

from typing import Any, NamedTuple

from torch import nn

from fewshot_unsup.augment import Affine, Augmentation, GeometricOp, Warp
from fewshot_unsup.images import ImageSource, as_images
from fewshot_unsup.learning import MetaLearner
from fewshot_unsup.methods import ContrastiveProtoNet
from fewshot_unsup.nn import Conv4, Framing, Ink, QuarterTurns, Regions, Resize
from fewshot_unsup.recipes.backbones import (
    build_trainable_layers,
    count_features,
    create_learner,
    is_fully_trainable,
    select_input_sizes,
)
from fewshot_unsup.sampling import NeighbourTaskSampler, PoolSampler, TaskSampler


class Recipe(NamedTuple):
    """An untrained learner, and the tasks to `fit` it on."""

    learner: MetaLearner
    tasks: PoolSampler


def handwriting(images: ImageSource, backbone: nn.Module | None = None, *, side: int = 32, **sampling: Any) -> Recipe:
    """Build the recipe for characters and sketches. Each step is one many-way task, with nearest neighbors as queries.

    Args:
        images: Unlabeled images, in light or dark ink.
        backbone: By default a Conv4.
        side: The size of the normalized glyphs. At 32 no pooling drops a row, and Conv4's feature map is 2x2.
        **sampling: Overrides for the arguments of `NeighbourTaskSampler`.

    Returns:
        An untrained learner, and its tasks.

    Example:
        >>> learner, tasks = fu.recipes.handwriting(train.images, ways=16)
        >>> history = learner.fit(tasks, steps=1000)
    """
    pool = as_images(images)
    backbone = Conv4(pool.shape[1]) if backbone is None else backbone
    side = select_input_sizes(backbone, pool, side)[0]
    centering = nn.BatchNorm1d(count_features(backbone, pool, side), affine=False)
    # A glyph seldom fills its image, so the canvas is larger than the crop that Framing takes from it.
    canvas_size = min(max(side, *pool.shape[2:]), 3 * side // 2)
    preprocessing = [Resize(canvas_size), Ink(), Framing(side, jitter=0.05)]
    encoder = nn.Sequential(*build_trainable_layers(backbone, pool, side), centering)
    # Only a small network is worth running four times on each image.
    network = nn.Sequential(*preprocessing, QuarterTurns(encoder) if isinstance(backbone, Conv4) else encoder)
    learner = create_learner(ContrastiveProtoNet(network, temperature=0.1), backbone, weight_decay=0.1)
    # Small images are enlarged by the augmentation's own resampling, since a second one would blur the strokes.
    input_size = min(canvas_size, max(pool.shape[2:]))
    geometric_ops = [
        Affine(degrees=10, scale=0.15, shear=0.15),
        Warp((0.4 * input_size, 0.55 * input_size), 0.019 * input_size),
    ]
    views = Augmentation(Resize(canvas_size, enlarge=False), *geometric_ops, padding="border", size=canvas_size)
    settings: dict[str, Any] = {
        "augmentation": views,
        "ways": _get_max_ways(len(pool), side),
        "quarter_turns": True,
        "mirror": True,
        "refreshes": 8,
    }
    return Recipe(learner, NeighbourTaskSampler(pool, **settings | sampling))


def photo(images: ImageSource, backbone: nn.Module | None = None, *, side: int = 32, **sampling: Any) -> Recipe:
    """Build the recipe for photographs. Each step is one many-way task of small views of the same images.

    Args:
        images: Unlabeled images.
        backbone: By default a Conv4.
        side: The size of the views. Small ones are seven times cheaper to learn from than those of 84 pixels, and the
            network then does best on larger images.
        **sampling: Overrides for the arguments of `TaskSampler`.

    Returns:
        An untrained learner, and its tasks.

    Example:
        >>> learner, tasks = fu.recipes.photo("unlabelled/", side=48)
    """
    pool = as_images(images)
    backbone = Conv4(pool.shape[1]) if backbone is None else backbone
    side, fixed_size = select_input_sizes(backbone, pool, side)
    resize = Resize(fixed_size) if fixed_size else Resize(84, enlarge=False)
    network = nn.Sequential(resize, *build_trainable_layers(backbone, pool, side))
    if isinstance(backbone, Conv4) and is_fully_trainable(backbone):
        # The default views are flipped at random. A custom augmentation may need to distinguish left from right.
        mirror = "augmentation" not in sampling
        # Views are enlarged crops, so small images must be enlarged too to match the training scale.
        network[1] = Regions(backbone, mirror, least=min(84, 2 * side))
    method = ContrastiveProtoNet(network, temperature=0.05, smoothing=0.1)
    learner = create_learner(method, backbone, weight_decay=0.05)
    augmentation = Augmentation.photo(size=side)
    if pool.shape[1] not in (1, 3):  # Color ops do not apply to multispectral images.
        geometric_ops = [op for op in augmentation.ops if isinstance(op, GeometricOp)]
        augmentation = Augmentation(*geometric_ops, padding=augmentation.padding, size=side)
    views = Augmentation(Resize(max(84, side), enlarge=False), augmentation)
    settings: dict[str, Any] = {
        "augmentation": views,
        "ways": _get_max_ways(len(pool), side),
        "augment_support": True,
        "batch_size": 1,
    }
    return Recipe(learner, TaskSampler(pool, **settings | sampling))


def _get_max_ways(image_count: int, side: int) -> int:
    """Return up to 128 ways, as memory and `image_count` allow."""
    return min(image_count, 128 if side <= 84 else 16)
