"""`recipes.pretrain` on a benchmark's training images, scored on its held-out classes. 0 minutes is raw pixels."""

import argparse

from torch import nn

import fewshot_unsup as fu
from benchmarks.records import record_run, to_percent_pair

DATA = {
    "omniglot": (fu.datasets.omniglot, "handwriting", [(5, 1), (5, 5), (20, 1), (20, 5)]),
    "mini_imagenet": (fu.datasets.mini_imagenet, "photo", [(5, 1), (5, 5)]),
    "cifar_fs": (fu.datasets.cifar_fs, "photo", [(5, 1), (5, 5)]),
    # Ten classes in all, so the test images are new but their classes are not.
    "mnist": (fu.datasets.mnist, "handwriting", [(5, 1), (5, 5), (10, 1), (10, 5)]),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", choices=DATA)
parser.add_argument("--minutes", type=float, nargs="+", default=[0, 1])
parser.add_argument("--seeds", type=int, nargs="+", default=[0])
args = parser.parse_args()

load_splits, kind, settings = DATA[args.data]
train, *_, test = load_splits()
test_samplers = {
    f"{ways}-way {shots}-shot": fu.LabeledTaskSampler(test, ways=ways, shots=shots, seed=1) for ways, shots in settings
}
for minutes in args.minutes:
    for seed in args.seeds if minutes else [0]:
        if minutes:
            learner = fu.recipes.pretrain(train.images, kind, minutes=minutes, seed=seed)
        else:
            learner = fu.MetaLearner(fu.ProtoNet(nn.Flatten()))
        scores = {name: to_percent_pair(learner.evaluate(sampler)) for name, sampler in test_samplers.items()}
        record_run("recipe", data=args.data, minutes=minutes, seed=seed, steps=learner.history.steps, scores=scores)
