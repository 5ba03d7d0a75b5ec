"""Ablation of `recipes.pretrain`, with one component changed at a time.

It is scored on validation classes: for Omniglot, within six held-out background alphabets.
"""

import argparse
from collections import defaultdict

import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.accuracy.omniglot_splits import load_tuning_split, make_within_alphabet_tasks
from benchmarks.records import format_seed_intervals, record_table


def use_adamw(learner):
    learner.optimizer = torch.optim.AdamW(learner.method.parameters(), 6e-3, weight_decay=0.1)


def remove_framing(learner):
    learner.method.backbone[2] = fu.nn.Resize(32)


def remove_smoothing(learner):
    learner.method.smoothing = 0


def remove_test_time_extractor(network):
    return nn.Sequential(*network[:-1], network[-1].network)


def make_photo_augmentation_without(kind):
    ops = [op for op in fu.Augmentation.photo().ops if not isinstance(op, kind)]
    return fu.Augmentation(*ops, padding="border", size=32)


# Each row has settings for the recipe, and an optional function that modifies its learner.
ROWS = {
    "handwriting": {
        "The recipe": ({}, None),
        "No framing": ({}, remove_framing),
        "AdamW, not Muon": ({}, use_adamw),
        "No neighbours": ({"refreshes": 0}, None),
        "No turned or mirrored classes": ({"quarter_turns": False, "mirror": False}, None),
        "16 tasks of 8 ways, not one of 128": ({"ways": 8, "batch_size": 16}, None),
    },
    "photo": {
        "The recipe": ({}, None),
        "AdamW, not Muon": ({}, use_adamw),
        "No label smoothing": ({}, remove_smoothing),
        "No colour jitter": ({"augmentation": make_photo_augmentation_without(fu.augment.ColourJitter)}, None),
    },
}


def load_benchmark(data):
    if data == "omniglot":
        train, validation = load_tuning_split(48)
        return "handwriting", train.images, {"20-way 1-shot": make_within_alphabet_tasks(validation)}
    train, validation, _ = getattr(fu.datasets, data)()
    test_samplers = {f"5-way {shots}-shot": fu.LabeledTaskSampler(validation, ways=5, shots=shots) for shots in (1, 5)}
    return "photo", train.images, test_samplers


def train_recipe(settings, modify_learner, seed):
    torch.manual_seed(seed)
    learner, tasks = getattr(fu.recipes, kind)(images, seed=seed, **settings)
    if modify_learner:
        modify_learner(learner)
    learner.fit(tasks, steps=args.steps, progress=False)
    return learner


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", choices=["omniglot", "mini_imagenet", "cifar_fs"])
parser.add_argument("--steps", type=int, default=700)
parser.add_argument("--seeds", type=int, default=3)
args = parser.parse_args()

kind, images, test_samplers = load_benchmark(args.data)
header = [f"{args.steps:,} steps, {args.seeds} seeds", *test_samplers]
for name, (settings, modify_learner) in ROWS[kind].items():
    runs = defaultdict(list)
    for seed in range(args.seeds):
        learners = {name: train_recipe(settings, modify_learner, seed)}
        if name == "The recipe":
            bare_backbone = remove_test_time_extractor(learners[name].method.backbone)
            learners["Only the last block, in one view"] = fu.MetaLearner(fu.ProtoNet(bare_backbone, "cosine"))
        for row, learner in learners.items():
            runs[row].append([learner.evaluate(sampler).accuracy for sampler in test_samplers.values()])
    record_table(
        f"ablation_{args.data}", header, [[row, *format_seed_intervals(scores)] for row, scores in runs.items()]
    )
