"""Whether bfloat16 costs accuracy, and how a method trained 5-way does on 8 classes. On Omniglot's test classes."""

import argparse

import torch

import fewshot_unsup as fu
from benchmarks.records import format_seed_intervals, record_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--tasks", type=int, default=400)
args = parser.parse_args()

train, _, test = fu.datasets.omniglot()
test_samplers = [fu.LabeledTaskSampler(test.images, test.labels, ways=ways, shots=1, seed=1) for ways in (5, 8)]
METHODS = {
    "ProtoNet, 500 steps": (lambda: fu.ProtoNet(fu.Conv4(1)), 500),
    "MAML++, 2 inner steps, 200 steps": (lambda: fu.MAMLPlusPlus(fu.Conv4(1), 64, 5, inner_steps=2), 200),
}


def measure_accuracies(build_method, steps, precision, seed):
    torch.manual_seed(seed)
    learner = fu.MetaLearner(build_method(), precision=precision)
    learner.fit(
        fu.TaskSampler(train.images, fu.Augmentation.aal("CHVW", "omniglot"), seed=seed), steps=steps, progress=False
    )
    return [learner.evaluate(sampler, args.tasks).accuracy for sampler in test_samplers]


rows = [
    [
        f"{name}, {precision}",
        *format_seed_intervals([measure_accuracies(*method, precision, seed) for seed in range(args.seeds)]),
    ]
    for name, method in METHODS.items()
    for precision in ("float32", "bfloat16")
]
record_table("precision", ["Trained 5-way", "5-way 1-shot", "8-way 1-shot"], rows)
