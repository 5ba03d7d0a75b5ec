"""Polythetic MNIST: train on monothetic tasks, then test on both kinds."""

import argparse
from itertools import product

import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.records import format_accuracy, record_table
from fewshot_unsup.sampling import PolytheticMNISTSampler

VARIANTS, RULES = ("clean", "colourless", "noisy"), ("monothetic", "polythetic")

digits, _ = fu.datasets.mnist()
train, test = digits.subset(slice(50_000)), digits.subset(slice(50_000, None))
selector = fu.AttentionalFeatureSelector(repetitions=2, power=1)


def train_method(variant, build_method):
    torch.manual_seed(0)
    method = build_method(
        nn.Sequential(fu.Conv4(1 if variant == "colourless" else 3, args.width), nn.Linear(9 * args.width, 64))
    )
    tasks = PolytheticMNISTSampler(train.images, train.labels, variant=variant, rule="monothetic", shots=8, queries=4)
    fu.MetaLearner(method, lr=2e-3).fit(tasks, steps=args.steps)
    return method


def train_protonet(variant):
    encoder = train_method(variant, fu.ProtoNet).backbone
    return {
        "PN": fu.ProtoNet(encoder),
        "FS+MN*": fu.MatchingNet(encoder, temperature=1, selector=selector),
        "Control: Euclidean MN*": fu.MatchingNet(encoder, temperature=1),
        "Default selector and Euclidean MN*": fu.MatchingNet(
            encoder, temperature=1, selector=fu.AttentionalFeatureSelector()
        ),
    }


def train_matching_net(variant):
    return {"MN": train_method(variant, lambda encoder: fu.MatchingNet(encoder, "cosine", 1))}


def train_with_selector(variant):
    return {"FS+MN": train_method(variant, lambda encoder: fu.MatchingNet(encoder, temperature=1, selector=selector))}


TRAININGS = {"protonet": train_protonet, "matching": train_matching_net, "selecting": train_with_selector}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=TRAININGS, default=list(TRAININGS))
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--width", type=int, default=32, help="of Conv4; the paper's is 64")
parser.add_argument("--tasks", type=int, default=200)
args = parser.parse_args()

cells = {}
for training, variant in product(args.only, VARIANTS):
    methods = TRAININGS[training](variant)
    for rule in RULES:
        test_tasks = PolytheticMNISTSampler(test.images, test.labels, variant=variant, rule=rule, seed=1)
        for name, result in fu.compare(methods, test_tasks, args.tasks).results.items():
            cells.setdefault(name, []).append(format_accuracy(result))
    print(variant, cells, flush=True)
header = ["Model", *(f"{variant}, {rule}" for variant in VARIANTS for rule in RULES)]
record_table("polythetic_mnist", header, [[name, *row] for name, row in cells.items()])
