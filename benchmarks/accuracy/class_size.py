"""The number of neighbours that the handwriting recipe estimates, against fixed numbers, at three sizes of class.

Omniglot is scored within held-out background alphabets, and MNIST 10-way 1-shot on training images outside the pool.
"""

import argparse

import torch

import fewshot_unsup as fu
from benchmarks.accuracy.omniglot_splits import load_tuning_split, make_within_alphabet_tasks
from benchmarks.records import record_run, to_percent_pair

FIXED = {4: [2, 4, 8, 20], 20: [10, 20, 40], 2000: [20, 200, 1000, 2000]}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sizes", type=int, nargs="+", choices=FIXED, default=list(FIXED), help="images in a class")
parser.add_argument("--neighbours", type=int, nargs="+", help="0 is the estimate. By default that and the fixed ones")
parser.add_argument("--steps", type=int, default=800)
parser.add_argument("--width", type=int, default=32, help="of Conv4")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()


def load_pool_and_test_tasks(size):
    if size == 2000:
        digits, _ = fu.datasets.mnist()
        return digits.images[:20_000], fu.LabeledTaskSampler(digits.subset(slice(50_000, None)), ways=10, seed=1)
    train, validation = load_tuning_split()
    drawings = train.images.unflatten(0, (-1, 20))
    return drawings[:, :size].flatten(0, 1), make_within_alphabet_tasks(validation)


for size in args.sizes:
    images, test_tasks = load_pool_and_test_tasks(size)
    for neighbor_count in args.neighbours or [0, *FIXED[size]]:
        torch.manual_seed(args.seed)
        backbone = fu.Conv4(1, args.width)
        learner, tasks = fu.recipes.handwriting(images, backbone, neighbours=neighbor_count or None, seed=args.seed)
        learner.fit(tasks, steps=args.steps, progress=False)
        settings = {
            "size": size,
            "neighbours": neighbor_count,
            "steps": args.steps,
            "width": args.width,
            "seed": args.seed,
        }
        record_run("class_size", **settings, score=to_percent_pair(learner.evaluate(test_tasks, 5000)))
