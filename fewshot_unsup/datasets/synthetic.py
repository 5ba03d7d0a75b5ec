"""Synthetic drawing_context-stroke characters, for trying the library with no download."""

import numpy as np
import torch
from PIL import Image, ImageDraw

from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.datasets.splits import Splits, split_by_class
from fewshot_unsup.images import ImageSet

_CHARACTERS_PER_ALPHABET = 20
_STROKES_PER_ALPHABET = 12
_OVERSAMPLING = 3
# Samples a cubic Bezier curve from its four control points.
_T = np.linspace(0, 1, 12)[:, None]
_BEZIER = np.hstack([(1 - _T) ** 3, 3 * _T * (1 - _T) ** 2, 3 * _T**2 * (1 - _T), _T**3])


def synthetic_characters(
    classes: tuple[int, int, int] = (600, 60, 100), drawings: int = 20, size: int = 28, seed: int = 0
) -> Splits:
    """Random characters of two to four curved strokes, as 1 x size x size images, white on black.

    Each drawing has its own shear, scale and stroke width. Its strokes are also perturbed independently of each
    other, which no augmentation of the whole image imitates. Groups are alphabets, whose characters share strokes.

    Args:
        classes: The number of characters in the training, validation and test splits.
        drawings: Images of each character.
        size: The side of the images.
        seed: Fixes the characters and their drawings.

    Returns:
        The three splits.

    Example:
        >>> fu.datasets.synthetic_characters(classes=(20, 5, 5)).train
        ImageSet(400 images of 1x28x28, 20 classes, 1 groups)
    """
    check_counts(train=classes[0], validation=classes[1], test=classes[2], drawings=drawings, size=size)
    rng = np.random.default_rng(seed)
    class_count = sum(classes)
    images = []
    for character in range(class_count):
        if character % _CHARACTERS_PER_ALPHABET == 0:
            shapes = rng.normal(0, 0.2, (_STROKES_PER_ALPHABET, 4, 2)).cumsum(1)
        strokes = shapes[rng.choice(len(shapes), rng.integers(2, 5), replace=False)]
        strokes = strokes - strokes.mean(1, keepdims=True) + rng.uniform(-0.2, 0.2, (len(strokes), 1, 2))
        strokes = (strokes - strokes.min((0, 1))) / np.ptp(strokes, axis=(0, 1)) * 0.66 - 0.33
        images += [_render_character(strokes, size, rng) for _ in range(drawings)]
    labels = torch.arange(class_count).repeat_interleave(drawings)
    groups = labels // _CHARACTERS_PER_ALPHABET
    alphabets = tuple(f"synthetic{index:03}" for index in range(int(groups[-1]) + 1))
    names = tuple(f"{alphabets[index // _CHARACTERS_PER_ALPHABET]}/character{index:04}" for index in range(class_count))
    image_set = ImageSet(torch.from_numpy(np.stack(images)[:, None]), labels, names, groups, alphabets)
    return split_by_class(image_set, classes[0], classes[1])


def _render_character(strokes: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Render a random perturbation of (strokes, 4, 2) control points."""
    controls = strokes + rng.normal(0, 0.025, strokes.shape) + rng.normal(0, 0.02, (len(strokes), 1, 2))
    controls = controls @ (np.eye(2) + rng.normal(0, 0.1, (2, 2))) + rng.normal(0.5, 0.05, 2)
    canvas = Image.new("L", (size * _OVERSAMPLING,) * 2)
    drawing_context = ImageDraw.Draw(canvas)
    width = max(1, round(rng.uniform(0.03, 0.06) * canvas.width))
    for points in _BEZIER @ controls * canvas.width:
        visible_points = points[rng.integers(2) : len(points) - rng.integers(2)]
        drawing_context.line(visible_points.ravel().tolist(), fill=255, width=width)
    return np.asarray(canvas.reduce(_OVERSAMPLING))
