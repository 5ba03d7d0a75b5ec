"""A small directory of images whose class is their dominant color, for the page's and the command line's tests."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

import fewshot_unsup as fu

COLORS = ("red", "green", "blue")


def write_color_images(directory, count=90, seed=0):
    """Each file's name starts with its class."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    for index in range(count):
        pixels = 150 * np.eye(3)[index % 3] + 100 * rng.random((8, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{COLORS[index % 3]}_{index}.png")


def make_pixel_encoder():
    return fu.MetaLearner(fu.ProtoNet(nn.Flatten()))


def get_color(file_name):
    return Path(file_name).name.partition("_")[0]


def read_label_rows(path):
    """Return the label of each file name, read without the package's own reader."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {Path(row["image"]).name: row["label"] for row in csv.DictReader(file)}
