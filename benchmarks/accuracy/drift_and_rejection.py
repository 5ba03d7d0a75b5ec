"""What `reject=` and `detect_drift` catch, and their false alarms, each beside a baseline.

The baseline for rejection is the distance to the nearest pool images. For drift it is a Kolmogorov-Smirnov test on the
classifier's confidence, against that on held-out images.

The drift table embeds 1,200 corrupted images for each set. They are cached, so an interrupted run resumes.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import ks_2samp

from benchmarks.accuracy.corruptions import (
    BATCH_SIZE,
    CORRUPTIONS,
    SEVERITIES,
    embed_corrupted,
    embed_noise_and_blanks,
    split_by_object,
)
from benchmarks.accuracy.pool_data import PrecomputedFeatures, load_cached_features, make_pool
from benchmarks.accuracy.pool_sets import GROUPED, REPORT, TUNE, get_class_indices, list_files
from benchmarks.records import record_table
from fewshot_unsup.classify.ood import NeighborScorer

TABLES = ["rejection", "missing_class", "drift"]
REJECTION_RATE = 0.05
MAX_MISSING_CLASSES = 6
MIN_MISSING_CLASS_SIZE = 50
BATCH_COUNT = 50
BASELINE_REFERENCE_COUNT = 200
MIN_ACCURACY_COST = 0.1


class Trial:
    """A pool of 70% of a set, its labels from `choose`, and the other images to test on."""

    def __init__(self, name, absent_class=None):
        classes = get_class_indices(list_files(name))
        features = torch.from_numpy(load_cached_features(name, "ours"))
        pool_rows, test_rows, budget = split_by_object(name)
        pool_rows = pool_rows[classes[pool_rows] != absent_class]
        self.name = name
        self.pool = make_pool(features[pool_rows])
        self.pool_classes = classes[pool_rows]
        self.test, self.test_classes = features[test_rows], classes[test_rows]
        self.chosen = np.array(self.pool.choose(budget).indices)
        self.classifier = self.adapt(self.chosen)
        self.neighbor_scorer = NeighborScorer(self.pool.features[:, self.pool.ood_columns], self.pool.ood_columns.start)

    def adapt(self, indices):
        return self.pool.adapt({int(index): int(self.pool_classes[index]) for index in indices})

    def mask_rejected(self, classifier, features):
        """Return (2, n): whether each image is rejected by `classifier`, and by the baseline."""
        classifiers = classifier, replace(classifier, ood_scorer=self.neighbor_scorer)
        predictions = [each.predict(PrecomputedFeatures(features), reject=REJECTION_RATE) for each in classifiers]
        return np.array([(each.scores > each.limit).numpy() for each in predictions])


def format_pair(fractions):
    return "{:.1f} ({:.1f})".format(*100 * np.asarray(fractions))


def list_large_classes(trial):
    candidates = np.flatnonzero(np.bincount(trial.pool_classes) >= MIN_MISSING_CLASS_SIZE)
    candidates = np.intersect1d(candidates, trial.test_classes)  # A split by object can leave a class untested.
    return np.random.default_rng(0).permutation(candidates)[:MAX_MISSING_CLASSES]


def measure_missing_class(trial, indices):
    """Remove the labels of one class at a time. Return the mean fractions rejected, of it and of the other classes."""
    results = []
    for missing in list_large_classes(trial):
        is_rejected = trial.mask_rejected(trial.adapt(indices[trial.pool_classes[indices] != missing]), trial.test)
        is_missing = trial.test_classes == missing
        results.append([is_rejected[:, is_missing].mean(1), is_rejected[:, ~is_missing].mean(1)])
    return np.mean(results, 0)


def measure_absent_class(trial):
    """Learn a pool without one class. Return the fraction of that class that is rejected."""
    absent = list_large_classes(trial)[0]
    reduced = Trial(trial.name, absent)
    return reduced.mask_rejected(reduced.classifier, trial.test[trial.test_classes == absent]).mean(1)


def measure_rejection(trial, other_fields):
    inputs = trial.test, embed_noise_and_blanks(), other_fields
    rates = [trial.mask_rejected(trial.classifier, features).mean(1) for features in inputs]
    return [trial.name, *map(format_pair, [*rates, measure_absent_class(trial)])]


def measure_missing_classes(trial):
    classes = trial.pool_classes
    random_indices = np.concatenate([np.flatnonzero(classes == each)[:4] for each in np.unique(classes)])
    rates = [*measure_missing_class(trial, trial.chosen), *measure_missing_class(trial, random_indices)]
    return [trial.name, *map(format_pair, rates)]


def measure_drift(trial):
    classifier = trial.classifier
    reference_confidence = classifier.predict(PrecomputedFeatures(trial.test[-BASELINE_REFERENCE_COUNT:])).confidence
    batch_classes = trial.test_classes[:-BASELINE_REFERENCE_COUNT]
    rng = np.random.default_rng(0)

    def detect_drift(features):
        predictions = classifier.predict(PrecomputedFeatures(features))
        p_value = ks_2samp(reference_confidence, predictions.confidence).pvalue
        return predictions.detect_drift().is_drifted, p_value < 0.05

    def sample_batch(concentration):
        """Weight the classes by a gamma distribution. The lower its `concentration`, the fewer classes dominate."""
        weights = rng.gamma(concentration, size=trial.test_classes.max() + 1)[batch_classes] + 1e-9
        return trial.test[rng.choice(len(weights), BATCH_SIZE, replace=False, p=weights / weights.sum())]

    def compute_accuracy(features):
        return np.mean(classifier.predict(PrecomputedFeatures(features)).labels == trial.test_classes[: len(features)])

    false_alarms = [np.mean([detect_drift(sample_batch(c)) for _ in range(BATCH_COUNT)], 0) for c in (1e6, 0.2)]
    batches = [embed_corrupted(trial.name, kind, severity) for kind in CORRUPTIONS for severity in SEVERITIES]
    costs = compute_accuracy(trial.test[:BATCH_SIZE]) - np.array(list(map(compute_accuracy, batches)))
    is_detected = np.array([detect_drift(batch) for batch in batches])
    is_costly = costs.round(6) >= MIN_ACCURACY_COST
    counts = ["{} ({}) of {}".format(*is_detected[mask].sum(0), mask.sum()) for mask in (is_costly, ~is_costly)]
    return [trial.name, *map(format_pair, false_alarms), *counts]


def sample_other_fields(name):
    """Return the features of 100 evenly spaced images from each other tune set."""
    sets = (load_cached_features(other, "ours") for other in TUNE if other != name)
    return torch.cat([torch.tensor(features[:: len(features) // 100]) for features in sets])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=[*TUNE, *GROUPED, *REPORT])
    parser.add_argument("--tables", nargs="+", default=TABLES, choices=TABLES)
    args = parser.parse_args()
    for name in args.sets:
        trial = Trial(name)
        if "rejection" in args.tables:
            header = ["Set", "Valid lost", "Noise, blanks", "Other fields", "A class not in the pool"]
            record_table("rejection", header, [measure_rejection(trial, sample_other_fields(name))])
        if "missing_class" in args.tables:
            header = [
                "Set",
                "Caught, chosen labels",
                "Lost, chosen labels",
                "Caught, random labels",
                "Lost, random labels",
            ]
            record_table("missing_class", header, [measure_missing_classes(trial)])
        if "drift" in args.tables:
            header = ["Set", "False alarms", "False alarms, new class mix", "Costly changes", "Other changes"]
            record_table("drift", header, [measure_drift(trial)])
