"""The Omniglot table of Day et al. 2022: train on characters, then test on characters and on whole alphabets."""

import argparse

import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.accuracy.omniglot_splits import (
    BACKGROUND_CLASS_COUNT,
    add_rotated_classes,
    load_background_and_evaluation,
)
from benchmarks.accuracy.papers_selectors import OMNIGLOT, TIERED_IMAGENET
from benchmarks.records import format_accuracy, record_table

background, evaluation = load_background_and_evaluation()
rank = torch.randperm(BACKGROUND_CLASS_COUNT, generator=torch.Generator().manual_seed(0))[background.labels]
train, test = background.subset(rank < 578), background.subset(rank >= 578 + 192)
PAPERS_SELECTOR = fu.AttentionalFeatureSelector(power=1)
# On characters, and on alphabets.
PUBLISHED = {
    "PN": "98.6 / 83.4",
    "MN*": "97.9 / 81.3",
    "NN*": "98.3 / 95.7",
    "FS+MN*": "98.1 / 96.0",
    "FS+NN*": "98.3 / 96.0",
    "MN": "91.1 / 78.4",
    "FS+MN": "96.2 / 94.2",
    "IMP": "98.6 / 96.0",
    "MAML": "94.0 / 89.9",
}


def make_character_tasks(characters, **options):
    return fu.LabeledTaskSampler(*add_rotated_classes(characters), ways=20, shots=5, **options)


def make_alphabet_tasks(**options):
    return fu.HierarchicalTaskSampler(
        evaluation.images, evaluation.labels, evaluation.groups, ways=3, seed=1, **options
    )


def train_method(method, tasks=None):
    tasks = tasks or make_character_tasks(train, queries=args.queries, batch_size=1, augmentation=fu.augment.Crop(2))
    fu.MetaLearner(method, lr=args.lr).fit(tasks, steps=args.steps)
    return method


def train_protonet():
    encoder = train_method(fu.ProtoNet(fu.Conv4(1))).backbone
    return {
        "PN": fu.ProtoNet(encoder),
        "MN*": fu.MatchingNet(encoder, "cosine", 1),
        "NN*": fu.NearestNeighbour(encoder),
        "FS+MN*": fu.MatchingNet(encoder, temperature=1, selector=OMNIGLOT),
        "FS+NN*": fu.NearestNeighbour(encoder, selector=TIERED_IMAGENET),
        "Control: Euclidean MN*, no selector": fu.MatchingNet(encoder, temperature=1),
        "Selector, `power=1`, and MatchingNet*": fu.MatchingNet(encoder, selector=PAPERS_SELECTOR),
        "Default selector and MatchingNet*": fu.MatchingNet(encoder, selector=fu.AttentionalFeatureSelector()),
        "MatchingNet*": fu.MatchingNet(encoder),
    }


def train_matching_net():
    # The authors' encoder ends in linear layers. Without them no feature is negative, so no cosine is either.
    encoder = nn.Sequential(fu.Conv4(1), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    return {"MN": train_method(fu.MatchingNet(encoder, "cosine", 1))}


def train_headless_matching_net():
    return {"MN, without the linear layers": train_method(fu.MatchingNet(fu.Conv4(1), "cosine", 1))}


def train_with_selector():
    return {"FS+MN": train_method(fu.MatchingNet(fu.Conv4(1), temperature=1, selector=OMNIGLOT))}


def train_mixture_prototypes():
    return {"IMP": train_method(fu.InfiniteMixturePrototypes(fu.Conv4(1)))}


class ScaleAndShift(nn.Module):
    """A batch norm's weights as a layer of their own, so that they adapt."""

    def __init__(self, channels):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels, 1, 1))
        self.shift = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, x):
        return torch.addcmul(self.shift, x, self.scale)


def train_maml():
    """As the authors run it. Their notebook calls dragen1860's MAML-Pytorch, which is first order and transductive."""
    convs = [nn.Conv2d(1, 64, 3, 2), nn.Conv2d(64, 64, 3, 2), nn.Conv2d(64, 64, 3, 2), nn.Conv2d(64, 64, 2)]
    blocks = [nn.Sequential(conv, nn.ReLU(), nn.BatchNorm2d(64, affine=False), ScaleAndShift(64)) for conv in convs]
    method = fu.MAML(nn.Sequential(*blocks, nn.Flatten()), 64, 20, inner_lr=0.4, first_order=True, transductive=True)
    for layer in [*convs, method.head]:
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
    train_method(method).inner_steps = 10
    return {"MAML": method}


def train_self_supervised():
    augmentation = fu.Augmentation(fu.augment.Crop(7), fu.augment.Warp((14, 20), 1.5))
    unlabeled_tasks = fu.TaskSampler(train.images, augmentation, ways=100, batch_size=1)
    encoder = train_method(fu.ProtoNet(fu.Conv4(1), temperature=10), unlabeled_tasks).backbone
    return {
        "No labels: PN": fu.ProtoNet(encoder),
        "No labels: MatchingNet*": fu.MatchingNet(encoder),
        "No labels: selector, `power=1`, and MatchingNet*": fu.MatchingNet(encoder, selector=PAPERS_SELECTOR),
    }


TRAININGS = {
    "protonet": train_protonet,
    "matching": train_matching_net,
    "headless_matching": train_headless_matching_net,
    "selecting": train_with_selector,
    "imp": train_mixture_prototypes,
    "maml": train_maml,
    "no_labels": train_self_supervised,
}
TEST_SAMPLERS = {
    "Characters": make_character_tasks(test, queries=15, seed=1),
    "Alphabets": make_alphabet_tasks(subgroups=13, shots=7, queries=13),
    "Alphabets, unseen characters": make_alphabet_tasks(subgroups=10, unseen_subgroups=3, shots=10, queries=10),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=TRAININGS, default=list(TRAININGS))
parser.add_argument("--steps", type=int, default=2000, help="the paper has 10,000")
parser.add_argument("--queries", type=int, default=3, help="of each class in training; the paper has 15")
parser.add_argument("--lr", type=float, default=3e-3, help="the paper has 1e-3")
parser.add_argument("--tasks", type=int, default=1000, help="in each test")
args = parser.parse_args()

for training in args.only:
    torch.manual_seed(0)
    for name, method in TRAININGS[training]().items():
        scores = [
            format_accuracy(fu.MetaLearner(method).evaluate(sampler, args.tasks)) for sampler in TEST_SAMPLERS.values()
        ]
        row = [name, f"{args.steps:,}", *scores, PUBLISHED.get(name, "")]
        record_table("alphabets", ["Model", "Training tasks", *TEST_SAMPLERS, "Published"], [row])
