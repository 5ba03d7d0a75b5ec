"""Whether `rank_augmentations` selects as well on Omniglot as training every candidate in full would."""

import argparse

import torch

import fewshot_unsup as fu
from benchmarks.records import format_accuracy, record_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=2, help="for the whole search")
parser.add_argument("--steps", type=int, default=4000, help="for each full run")
args = parser.parse_args()

train, validation, test = fu.datasets.omniglot()
codes = ["CHV", "CHVW", "CHVR", "CHV+DROP", "CHV+CUT", "CHVR+DROP+CUT", "CW"]
candidates = {code: fu.Augmentation.aal(code, "omniglot") for code in codes}
candidates["handwriting"] = fu.Augmentation.handwriting()

labeled = validation.subset(torch.arange(len(validation)) % 20 < 5)  # Five labelled drawings of each character.
validation_tasks = fu.LabeledTaskSampler(labeled.images, labeled.labels, ways=20, shots=1, queries=4)
ranking = fu.recipes.rank_augmentations(train.images, candidates, validation_tasks, minutes=args.minutes)

rows = []
for name, result, rounds in ranking:
    torch.manual_seed(0)
    learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(1), "cosine"), lr=6e-3)
    tasks = fu.TaskSampler(train.images, candidates[name], ways=64, augment_support=True, batch_size=1)
    learner.fit(tasks, steps=args.steps, progress=False)
    final = learner.evaluate(fu.LabeledTaskSampler(test.images, test.labels, ways=20, shots=1, seed=1))
    rows.append([name, rounds, format_accuracy(result), format_accuracy(final)])
record_table(
    "augmentation_search",
    ["Candidate, as ranked", "Rounds", "Validation, in the search", f"Test, after {args.steps:,} steps"],
    rows,
)
