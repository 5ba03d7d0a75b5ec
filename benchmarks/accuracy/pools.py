"""`Pool` at its defaults, against the two baselines of pool_protocol.py, on the sets of pool_data.py.

Each set and split adds a line to results/pools.jsonl, and is not run again.
"""

import argparse

import numpy as np
import torch

from benchmarks.accuracy import pool_protocol as protocol
from benchmarks.accuracy.pool_data import FeatureSet, PrecomputedFeatures, load_feature_set, make_pool
from benchmarks.accuracy.pool_sets import ALL_SETS, GROUPED, LABELS_PER_CLASS, REPORT, TUNE, get_group_indices
from benchmarks.records import load_runs, record_run

ROUNDS = 4
# Sets that are scored by balanced accuracy, since one class has most of the images.
BALANCED_SETS = ["magnetic-tiles"]
BINARY_PROBLEM_COUNT = 4
MAX_BINARY_BUDGET = 40
HERDING_OPTIONS = ({"gamma": 1.0, "center": False}, {"gamma": 2.0, "center": True})


class Trial:
    """One problem of one set."""

    def __init__(self, data, problem, seed, pool=None, is_balanced=False):
        self.data, self.problem, self.seed, self.is_balanced = data, problem, seed, is_balanced
        self.pool = pool or make_pool(data.pool_features[problem.pool], seed)
        self.targets = data.classes[problem.pool]
        self.test = PrecomputedFeatures(data.pool_features[problem.test])

    def get_labels(self, selected):
        return {
            int(index): None if self.targets[index] == protocol.UNKNOWN else int(self.targets[index])
            for index in selected
        }

    def select_randomly(self, budget):
        return protocol.sample_random_indices(self.targets, budget, self.seed)

    def select_actively(self, budget):
        selected = []
        for part in np.array_split(np.arange(budget), ROUNDS):
            selected += self.pool.choose(len(part), self.get_labels(selected)).indices
        return np.array(selected)

    def compute_accuracy(self, predictions):
        targets = self.data.classes[self.problem.test]
        weights = 1 / np.bincount(targets)[targets] if self.is_balanced else None
        return round(float(np.average(np.asarray(predictions) == targets, weights=weights)), 4)

    def score_pool(self, selected):
        return self.compute_accuracy(self.pool.adapt(self.get_labels(selected)).predict(self.test).labels)

    def score_baselines(self, selected):
        """Return the accuracies of the tuned and of the default baseline."""
        features = self.data.baseline_features
        arguments = features[self.problem.pool[selected]], self.targets[selected], features[self.problem.test]
        baselines = (protocol.predict_tuned_baseline, protocol.predict_default_baseline)
        return [self.compute_accuracy(predict(*arguments)) for predict in baselines]

    def score_all_methods(self, selected):
        return {"ours": self.score_pool(selected), "scripts": self.score_baselines(selected)}


def append_outliers(data, other):
    """Return `data`, followed by the images of `other` with class `UNKNOWN`."""
    classes = np.concatenate([data.classes, np.full(len(other.classes), protocol.UNKNOWN)])
    return FeatureSet(
        classes,
        torch.cat([data.pool_features, other.pool_features]),
        np.concatenate([data.baseline_features, other.baseline_features]),
    )


def measure_one_against_rest(trial):
    """Return the mean scores over a few classes against all others. The random labels include one of that class."""
    selected = trial.select_randomly(min(trial.problem.budget, MAX_BINARY_BUDGET))
    classes = np.random.default_rng([trial.seed, 6]).permutation(np.unique(trial.targets[selected]))
    scores = []
    for positive_class in classes[:BINARY_PROBLEM_COUNT]:
        data = trial.data._replace(classes=(trial.data.classes == positive_class).astype(int))
        scores.append(Trial(data, trial.problem, trial.seed, trial.pool, trial.is_balanced).score_all_methods(selected))
    return {key: np.mean([score[key] for score in scores], 0).round(4).tolist() for key in scores[0]}


def measure_split(name, seed):
    data = load_feature_set(name)
    problem = protocol.split_pool(data.classes, seed, get_group_indices(name))
    trial = Trial(data, problem, seed, is_balanced=name in BALANCED_SETS)
    label_rates = LABELS_PER_CLASS if name in TUNE + REPORT else (4,)
    counts = {str(per_class): problem.budget * per_class // 4 for per_class in label_rates}
    features = data.baseline_features[problem.pool]
    herding_indices = [
        protocol.select_by_max_herding(features, max(counts.values()), seed, **options) for options in HERDING_OPTIONS
    ]
    results = {"set": name, "seed": seed, "budget": problem.budget, "random": {}, "chosen": {}, "expert": {}}
    for key, count in counts.items():
        results["random"][key] = trial.score_all_methods(trial.select_randomly(count))
        results["chosen"][key] = trial.score_all_methods(trial.select_actively(count))
        results["expert"][key] = [score for order in herding_indices for score in trial.score_baselines(order[:count])]
    if name not in TUNE + REPORT + GROUPED:
        return results

    results["random"]["20"] = trial.score_all_methods(trial.select_randomly(5 * problem.budget))
    results["random"]["one class against the rest"] = measure_one_against_rest(trial)
    mixed = append_outliers(data, load_feature_set("seedlings" if name == "plankton" else "plankton"))
    for case, make_problem in protocol.CASES.items():
        hard_trial = Trial(mixed, make_problem(problem, mixed.classes, seed), seed, is_balanced=trial.is_balanced)
        results["random"][case] = hard_trial.score_all_methods(hard_trial.select_randomly(hard_trial.problem.budget))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=ALL_SETS)
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    for name in args.sets:
        for seed in range(args.splits):
            if not load_runs("pools", set=name, seed=seed):
                record_run("pools", **measure_split(name, seed))
