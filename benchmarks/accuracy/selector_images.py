"""What the selector costs on learned embeddings: a briefly trained Conv4, on Omniglot's test classes."""

import argparse

import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.records import format_accuracy, record_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--tasks", type=int, default=500)
args = parser.parse_args()

torch.manual_seed(0)
train, _, test = fu.datasets.omniglot()
learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(channels=1)), lr=3e-3, precision="float32")
learner.fit(fu.LabeledTaskSampler(train.images, train.labels, ways=30, queries=2, batch_size=1), steps=args.steps)
features = learner.embed(test.images)

TEST_SAMPLERS = {
    f"{ways}-way {shots}-shot": fu.LabeledTaskSampler(features, test.labels, ways=ways, shots=shots, queries=5, seed=1)
    for ways, shots in [(5, 2), (5, 5), (20, 1), (20, 5)]
}
is_complete = test.groups > 0  # The split leaves only a few characters of the first alphabet.
TEST_SAMPLERS["Alphabets"] = fu.HierarchicalTaskSampler(
    features[is_complete],
    test.labels[is_complete],
    test.groups[is_complete],
    ways=3,
    subgroups=13,
    shots=7,
    queries=5,
    seed=1,
)
SELECTORS = {
    "no selector": None,
    "default selector": fu.AttentionalFeatureSelector(),
    "`power=1`": fu.AttentionalFeatureSelector(power=1),
}

rows = []
for method_class in (fu.MatchingNet, fu.ProtoNet):
    for name, selector in SELECTORS.items():
        evaluator = fu.MetaLearner(method_class(nn.Identity(), selector=selector), precision="float32")
        results = [evaluator.evaluate(sampler, args.tasks) for sampler in TEST_SAMPLERS.values()]
        rows.append([f"{method_class.__name__}, {name}", *map(format_accuracy, results)])
record_table("selector_images", ["Model", *TEST_SAMPLERS], rows)
