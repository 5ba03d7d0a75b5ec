"""Controls for the photo recipe's gap to published mini-ImageNet results: labels, our copy of the data, settings.

Each control trains a Conv4 for the same time, and is scored as in recipe.py.
"""

import argparse

import torch

import fewshot_unsup as fu
from benchmarks.records import format_accuracy, record_table


def make_supervised_recipe(train):
    """The recipe, on real classes."""
    learner, unlabeled = fu.recipes.photo(train.images)
    return learner, fu.LabeledTaskSampler(train, ways=64, queries=3, augmentation=unlabeled.augmentation, batch_size=1)


def make_supervised_protonet(train):
    """Snell, Swersky and Zemel's method at 84 pixels, but with Muon, which learns more in the time."""
    learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(3), temperature=64), optimizer="muon", lr=0.025, weight_decay=0.05)
    views = fu.Augmentation(fu.augment.Crop(8), fu.augment.HorizontalFlip())
    return learner, fu.LabeledTaskSampler(train, ways=16, shots=2, queries=2, augmentation=views, batch_size=1)


def make_recipe_with_published_views(train):
    """The recipe with what HMS and CPN share: 64 images a step, each in four views of 84 pixels."""
    return fu.recipes.photo(train.images, side=84, ways=64, views=3)


CONTROLS = {
    "with_labels": make_supervised_recipe,
    "supervised_protonet": make_supervised_protonet,
    "records_settings": make_recipe_with_published_views,
}
TITLES = {
    "with_labels": "The recipe, given the labels",
    "supervised_protonet": "ProtoNet at 84 pixels, given the labels",
    "records_settings": "The recipe with the records' views, no labels",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=CONTROLS, default=list(CONTROLS))
parser.add_argument("--minutes", type=float, default=12)
args = parser.parse_args()

train, _, test = fu.datasets.mini_imagenet()
for name in args.only:
    torch.manual_seed(0)
    learner, tasks = CONTROLS[name](train)
    learner.fit(tasks, minutes=args.minutes)
    test_samplers = {
        f"5-way {shots}-shot": fu.LabeledTaskSampler(test, ways=5, shots=shots, seed=1) for shots in (1, 5)
    }
    row = [TITLES[name], f"{args.minutes:g}", f"{learner.history.steps:,}"]
    row += [format_accuracy(learner.evaluate(sampler)) for sampler in test_samplers.values()]
    record_table("photo_controls", ["mini-ImageNet", "Minutes", "Steps", *test_samplers], [row])
