"""The coverage and width of `estimate_proportions` and `compute_metrics`, over repeated audits of each set."""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from scipy import stats

from benchmarks.accuracy.pool_data import load_cached_features, make_pool
from benchmarks.accuracy.pool_sets import GROUPED, REPORT, TUNE, get_class_indices, list_files
from benchmarks.records import record_table

AUDIT_SIZE = 100
AUDIT_COUNT = 300
RARE_FRACTION = 0.05
WILSON_INTERVALS = np.array(
    [stats.binomtest(k, AUDIT_SIZE).proportion_ci(method="wilson") for k in range(AUDIT_SIZE + 1)]
)
HEADER = ["Set", "Accuracy", "Coverage", "Classes under 5%", "Group differences", "Precision and recall"]
HEADER += ["Width against Wilson's", "Uncorrected counts' coverage", "Audits refused"]


def predict_pool(name, targets):
    """Return the predictions after four chosen labels for each class, at most 200, in four rounds."""
    pool = make_pool(torch.from_numpy(load_cached_features(name, "ours")))
    labels = {}
    for _ in range(4):
        labels |= {index: int(targets[index]) for index in pool.choose(min(50, targets.max() + 1), labels).indices}
    return replace(pool.adapt(labels).predict(pool), examples=frozenset(labels))


def contains(interval, value):
    return interval[0] - 1e-9 <= value <= interval[1] + 1e-9


def measure_set(name):
    targets = get_class_indices(list_files(name))
    predictions = predict_pool(name, targets)
    predicted = np.array(predictions.labels)
    is_class = targets[:, None] == np.arange(targets.max() + 1)
    is_predicted = predicted[:, None] == np.arange(targets.max() + 1)
    proportions = is_class.mean(0)
    # Two groups with different class proportions.
    groups = np.random.default_rng(0).random(len(targets)) < np.where(targets % 2, 0.3, 0.7)
    differences = is_class[groups].mean(0) - is_class[~groups].mean(0)
    is_held_out = ~np.isin(np.arange(len(targets)), list(predictions.examples))
    correct_counts = (is_class & is_predicted)[is_held_out].sum(0)
    precision, recall = (correct_counts / mask[is_held_out].sum(0).clip(1) for mask in (is_predicted, is_class))

    outcomes = defaultdict(list)
    for seed in range(AUDIT_COUNT):
        indices = predictions.audit(AUDIT_SIZE, seed).indices
        audit = {index: int(targets[index]) for index in indices}
        try:
            estimate = predictions.estimate_proportions(audit, groups)
        except ValueError:
            outcomes["refused"].append(seed)
            continue
        metrics = predictions.compute_metrics(audit)
        precision_intervals, recall_intervals = metrics.precision_intervals, metrics.recall_intervals
        group_differences = estimate.groups[True].compute_differences(estimate.groups[False])
        for label, interval in estimate.intervals.items():
            outcomes["all"].append(contains(interval, proportions[label]))
            if proportions[label] < RARE_FRACTION:
                outcomes["rare"].append(outcomes["all"][-1])
            outcomes["groups"].append(contains(group_differences[label][1:], differences[label]))
            outcomes["metrics"].append(contains(precision_intervals[label], precision[label]))
            outcomes["metrics"].append(contains(recall_intervals[label], recall[label]))
            outcomes["width"].append(interval[1] - interval[0])
            outcomes["wilson"].append(np.ptp(WILSON_INTERVALS[is_class[indices, label].sum()]))

    naive_intervals = [
        stats.binomtest(count, len(targets)).proportion_ci(method="wilson") for count in is_predicted.sum(0)
    ]
    coverages = [outcomes[key] for key in ("all", "rare", "groups", "metrics")]
    return [
        name,
        f"{np.mean(predicted == targets):.1%}",
        *(f"{np.mean(values):.1%}" if values else "" for values in coverages),
        f"{np.mean(outcomes['width']) / np.mean(outcomes['wilson']):.2f}",
        f"{np.mean(list(map(contains, naive_intervals, proportions))):.0%}",
        len(outcomes["refused"]),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=[*TUNE, *GROUPED, *REPORT])
    record_table("audits", HEADER, [measure_set(name) for name in parser.parse_args().sets])
