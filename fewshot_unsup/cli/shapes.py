"""The demo's images: shapes that anyone can name, in colors, sizes and positions that say nothing about the class."""

import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_IMAGE_COUNT = 300
_SIDE = 160
_SUPERSAMPLING = 3


def make_outlines() -> list[np.ndarray]:
    """Return the vertices of a circle, a triangle, a square, a star and a heart, as complex numbers of modulus <= 1."""
    circle, triangle, square, decagon = (np.exp(2j * np.pi * np.arange(count) / count) for count in (60, 3, 4, 10))
    star = decagon * np.resize([1, 0.42], 10)
    angles = np.angle(circle)
    height = 13 * np.cos(angles) - 5 * np.cos(2 * angles) - 2 * np.cos(3 * angles) - np.cos(4 * angles)
    heart = (16 * np.sin(angles) ** 3 + 1j * height) / 17
    return [0.85 * circle, triangle, square, star, heart]


def write_shape_images(output_directory: Path) -> None:
    rng = random.Random(0)
    outlines = make_outlines()
    side = _SIDE * _SUPERSAMPLING
    output_directory.mkdir(parents=True)
    for index in range(_IMAGE_COUNT):
        center = complex(rng.uniform(0.4, 0.6), rng.uniform(0.4, 0.6))
        rotation = np.exp(2j * np.pi * rng.random())
        vertices = side * (center + rng.uniform(0.26, 0.38) * rotation * rng.choice(outlines))
        image = Image.new("RGB", (side, side), f"hsl({rng.randrange(360)}, 35%, 88%)")
        points = list(zip(vertices.real, vertices.imag, strict=True))
        ImageDraw.Draw(image).polygon(points, f"hsl({rng.randrange(360)}, 60%, 45%)")
        image.reduce(_SUPERSAMPLING).save(output_directory / f"{index:03}.png")
