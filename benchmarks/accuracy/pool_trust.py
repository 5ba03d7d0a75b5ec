"""Reliability of a pool's classifier: calibration, audits and label noise."""

import numpy as np
import torch

from benchmarks.accuracy.pool_data import FeatureSet, load_cached_features
from benchmarks.accuracy.pool_protocol import split_pool
from benchmarks.accuracy.pool_sets import REPORT, TUNE, get_class_indices, list_files
from benchmarks.accuracy.pools import Trial
from benchmarks.records import record_table

AUDIT_COUNT = 200
SPLIT_COUNT = 3


def compute_audit_coverage(predictions, targets):
    """Return the fraction of 30-image audits whose interval contains the accuracy of all `predictions`."""
    accuracy = predictions.accuracy(dict(enumerate(targets))).accuracy
    draws = [predictions.audit(30, seed).indices for seed in range(AUDIT_COUNT)]
    intervals = [predictions.accuracy({index: targets[index] for index in draw}).interval for draw in draws]
    return np.mean([low <= accuracy <= high for low, high in intervals])


def compute_flipped_label_recall(trial, selected):
    """Flip k labels, a tenth, and return their recall among the first k and the first 2k likely mistakes."""
    rng = np.random.default_rng([trial.seed, 5])
    labels = trial.get_labels(selected)
    flipped = rng.choice(selected, round(len(selected) / 10), replace=False).tolist()
    for index in flipped:
        labels[index] = int(rng.choice(sorted(set(labels.values()) - {labels[index]})))
    flagged = [mistake.image for mistake in trial.pool.adapt(labels).held_out.likely_mistakes(min_odds=1)]
    return [len(set(flipped) & set(flagged[: times * len(flipped)])) / len(flipped) for times in (1, 2)]


def measure_reliability(trial):
    active_indices = trial.select_actively(trial.problem.budget)
    targets = trial.data.classes[trial.problem.test].tolist()
    random_indices = trial.select_randomly(trial.problem.budget)
    classifier = trial.pool.adapt(trial.get_labels(active_indices))
    random_classifier = trial.pool.adapt(trial.get_labels(random_indices))
    predictions = classifier.predict(trial.test)
    predictions = type(predictions)(predictions.probabilities, predictions.classes)  # No test image is an example.
    metrics = {
        "calibration, chosen": predictions.calibration_error(targets),
        "calibration, random": random_classifier.predict(trial.test).calibration_error(targets),
        "audit covers": compute_audit_coverage(predictions, targets),
    }
    for kind, selected in {"chosen": active_indices, "random": random_indices}.items():
        recalls = compute_flipped_label_recall(trial, selected)
        metrics[f"flipped lead, {kind}"], metrics[f"flipped in twice as many, {kind}"] = recalls
    return metrics


def measure_set(name):
    """Return each metric's mean over the splits, in per cent."""
    data = FeatureSet(get_class_indices(list_files(name)), torch.from_numpy(load_cached_features(name, "ours")), None)
    runs = [measure_reliability(Trial(data, split_pool(data.classes, seed), seed)) for seed in range(SPLIT_COUNT)]
    return {key: 100 * np.mean([run[key] for run in runs]) for key in runs[0]}


if __name__ == "__main__":
    results = {name: measure_set(name) for name in [*TUNE, *REPORT]}
    scores = {key: [metrics[key] for metrics in results.values()] for key in results[TUNE[0]]}
    rows = [[key.capitalize(), *(f"{score:.1f}" for score in [*row, np.mean(row)])] for key, row in scores.items()]
    record_table("pools_trust", ["%", *results, "Mean"], rows)
