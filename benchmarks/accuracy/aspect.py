"""The effect of `stretch`, the limit on aspect ratio distortion before padding, on a directory of class directories.

It was run on plankton, whose crops have every shape.
"""

import argparse
import math

import torch

import fewshot_unsup as fu
from benchmarks.records import format_accuracy, record_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory")
parser.add_argument("--each", type=int, default=12, help="images per class; smaller classes are omitted")
args = parser.parse_args()

image_set = fu.read_images(args.directory, 8)
class_indices = [(image_set.labels == label).nonzero()[: args.each, 0] for label in range(len(image_set.classes))]
subset = image_set.subset(torch.cat([rows for rows in class_indices if len(rows) == args.each]))
backbones = {
    "DINOv2-small at 112 pixels": (112, fu.Pretrained("vit_small_patch14_dinov2.lvd142m", size=112)),
    "ResNet-18 at 96 pixels": (96, fu.Pretrained("resnet18.a1_in1k", size=96)),
    "Raw pixels, 32x32": (32, torch.nn.Flatten()),
}
STRETCHES = {"Always stretched": math.inf, "Stretched by at most 1.5": 1.5, "Never stretched": 1}

rows = []
for name, (size, backbone) in backbones.items():
    learner = fu.MetaLearner(fu.ProtoNet(backbone, "cosine"))
    sets = [fu.read_images(subset.paths, size, stretch=stretch) for stretch in STRETCHES.values()]
    samplers = [fu.LabeledTaskSampler(images, subset.labels, ways=20, shots=4) for images in sets]
    rows.append([name, *(format_accuracy(learner.evaluate(sampler)) for sampler in samplers)])
record_table("aspect", [f"{len(subset.labels.unique())} classes, 20-way 4-shot", *STRETCHES], rows)
