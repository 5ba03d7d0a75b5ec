"""The handwriting recipe on Lake's within-alphabet test, trained on the 30 background alphabets with no labels."""

import argparse

import fewshot_unsup as fu
from benchmarks.accuracy.omniglot_splits import load_background_and_evaluation, make_within_alphabet_tasks
from benchmarks.records import record_run, to_percent_pair

# The recipe's input size. It would resize larger images to this at every step.
SIZE = 48

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=30)
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
args = parser.parse_args()

background, evaluation = load_background_and_evaluation(SIZE)
test = fu.datasets.omniglot(size=SIZE).test
test_samplers = {
    "Lake's runs": fu.datasets.omniglot_runs(size=SIZE),
    "Random drawers": make_within_alphabet_tasks(evaluation),
}
for ways, shots in [(5, 1), (5, 5), (20, 1), (20, 5)]:
    test_samplers[f"{ways}-way {shots}-shot"] = fu.LabeledTaskSampler(test, ways=ways, shots=shots, seed=1)

for seed in args.seeds:
    learner = fu.recipes.pretrain(background.images, "handwriting", minutes=args.minutes, seed=seed)
    scores = {name: to_percent_pair(learner.evaluate(sampler)) for name, sampler in test_samplers.items()}
    record_run("lake", minutes=args.minutes, seed=seed, steps=learner.history.steps, scores=scores)
