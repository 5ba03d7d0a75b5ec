"""Feature selection against its baselines, on frozen ResNet-18 features of images grouped into categories."""

import argparse
from pathlib import Path

import timm
import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.accuracy.papers_selectors import TIERED_IMAGENET
from benchmarks.records import format_accuracy, record_table

PUBLISHED = {
    "Published, tieredImageNet: FS against MN": ["230 / 162 (108)", "329 / 101 (70)", "343 / 113 (44)"],
    "Published, tieredImageNet: FS against PN": ["319 / 136 (45)", "339 / 142 (19)", "239 / 247 (14)"],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "directory", type=Path, help="holds category/class/image, at any depth: tieredImageNet or CIFAR-100"
)
parser.add_argument("--subgroups", type=int, default=5, help="G, the classes drawn from each category")
parser.add_argument("--per-class", type=int, default=100, help="images used from each class")
parser.add_argument("--tasks", type=int, default=500)
args = parser.parse_args()

files = {}
for path in sorted(args.directory.rglob("*")):
    if path.suffix.lower() in (".png", ".jpg", ".jpeg") and not path.name.startswith("."):
        files.setdefault(path.parent, []).append(path)
paths = [path for group in files.values() for path in group[: args.per_class]]
classes, categories = [str(path.parent) for path in paths], [path.parent.parent.name for path in paths]

resnet = fu.Pretrained(timm.create_model("resnet18.a1_in1k", pretrained=True))
with torch.no_grad():
    features = torch.cat([resnet(batch / 255) for batch in fu.read_images(paths, 84, channels=3).images.split(50)])

methods = {
    "FS": fu.MatchingNet(nn.Identity(), "cosine", 1, selector=TIERED_IMAGENET),
    "MN": fu.MatchingNet(nn.Identity(), "cosine", 1),
    "PN": fu.ProtoNet(nn.Identity()),
    "Selector, `power=1`": fu.MatchingNet(nn.Identity(), selector=fu.AttentionalFeatureSelector(power=1)),
    "MN, default selector": fu.MatchingNet(nn.Identity(), selector=fu.AttentionalFeatureSelector()),
    "PN, default selector": fu.ProtoNet(nn.Identity(), selector=fu.AttentionalFeatureSelector()),
    "Euclidean MN": fu.MatchingNet(nn.Identity()),
}
rows = {}
for ways in (2, 4, 8):
    test_tasks = fu.HierarchicalTaskSampler(
        features, classes, categories, ways=ways, subgroups=args.subgroups, shots=10, queries=10, seed=1
    )
    comparison = fu.compare(methods, test_tasks, args.tasks)
    for name, result in comparison.results.items():
        rows.setdefault(name, []).append(format_accuracy(result))
    for pair in [("FS", "MN"), ("FS", "PN"), ("Selector, `power=1`", "Euclidean MN")]:
        rows.setdefault(" against ".join(pair), []).append(
            "{} / {} ({}), p = {:.1g}".format(*comparison.head_to_head(*pair))
        )
record_table(
    "head_to_head", ["Model", "C = 2", "C = 4", "C = 8"], [[name, *cells] for name, cells in (rows | PUBLISHED).items()]
)
