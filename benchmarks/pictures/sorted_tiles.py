"""Draws docs/images/sorted.jpg: EuroSAT's tiles as a `Pool` classifies them from 40 labels, sampled at random."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot
from PIL import Image

import fewshot_unsup as fu
from benchmarks.accuracy.pool_data import CACHE_DIRECTORY
from benchmarks.accuracy.pool_sets import list_files

IMAGES_PER_CLASS = 4

pool = fu.Pool.learn(list_files("eurosat"), cache=CACHE_DIRECTORY)
targets = np.array([path.parent.name for path in pool.paths])
labels = {}
for _ in range(4):
    labels |= {index: str(targets[index]) for index in pool.choose(10, labels).indices}
classifier = pool.adapt(labels)
predictions = np.array(classifier.predict(pool).labels)
unlabeled = np.random.default_rng(0).permutation([index for index in range(len(pool)) if index not in labels])

figure, axes = pyplot.subplots(IMAGES_PER_CLASS, len(classifier.classes), figsize=(11, 5), layout="constrained")
for column, name in zip(axes.T, classifier.classes, strict=True):
    column[0].set_title(name, fontsize=8)
    for axis, index in zip(column, unlabeled[predictions[unlabeled] == name], strict=False):
        axis.imshow(Image.open(pool.paths[index]))
        axis.set(xticks=[], yticks=[], frame_on=targets[index] != name)
        axis.spines[:].set(color="red", linewidth=3)
accuracy = np.mean(predictions[unlabeled] == targets[unlabeled])
figure.suptitle(
    f"{len(unlabeled):,} tiles sorted from {len(labels)} labels, {accuracy:.0%} rightly. A red frame is a mistake."
)
figure.savefig(Path(__file__).parents[2] / "docs/images/sorted.jpg", dpi=90)
