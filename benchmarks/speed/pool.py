"""Times `Pool` against the baseline on a directory, and on many feature vectors. Run it on an idle machine."""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import fewshot_unsup as fu
from benchmarks.accuracy import pool_protocol as protocol
from benchmarks.accuracy.pool_data import compute_baseline_features, load_cached_features, make_pool
from benchmarks.accuracy.pool_sets import get_class_indices, list_files
from benchmarks.records import record_table
from benchmarks.speed.timing import (
    format_duration,
    measure_cold_call,
    read_memory_megabytes,
    time_call,
    time_interleaved,
)


def record_time(work, ours, theirs=""):
    record_table("pool_speed", ["Work", "Ours", "The script"], [[work, ours, theirs]])


def predict_with_pool(paths, targets, labeled):
    pool = fu.Pool.learn(paths, progress=False)
    return pool.adapt({int(row): int(targets[row]) for row in labeled}).predict(pool).labels


def predict_with_baseline(paths, targets, labeled):
    features = compute_baseline_features(paths)
    return protocol.predict_default_baseline(features[labeled], targets[labeled], features)


def measure_directory():
    paths = list_files(args.set)
    paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))[: args.images]]
    ours, theirs = (
        time_call(partial(work, paths, get_class_indices(paths), np.arange(32)))
        for work in (predict_with_pool, predict_with_baseline)
    )
    work = f"A folder of {len(paths):,} {args.set} to predictions, nothing cached"
    record_time(work, format_duration(ours), f"{format_duration(theirs)}, or {theirs / ours:.1f} times as long")


def measure_rounds():
    targets = get_class_indices(list_files(args.set))
    pool = make_pool(torch.from_numpy(load_cached_features(args.set, "ours")))
    labels = {index: int(targets[index]) for index in pool.choose(40).indices}
    times = time_interleaved(
        {"`choose(10, labels)`": partial(pool.choose, 10, labels), "`adapt`": partial(pool.adapt, labels)}, 4
    )
    for name, timing in times.items():
        record_time(f"{name} on {len(pool):,} images with 40 labels", format_duration(timing.seconds))


def measure_queries():
    """Time the calls that answer a question, on 10,000 embedded images from three sets."""
    names = ("eurosat", "oracle-bones", "gtsrb")
    features = torch.from_numpy(np.concatenate([load_cached_features(name, "ours") for name in names])[:10_000])
    targets = [f"{name} {path.parent.name}" for name in names for path in list_files(name)]
    pool = make_pool(features)
    labels = {index: targets[index] for index in pool.choose(100).indices}
    classifier = pool.adapt(labels)
    predictions = replace(classifier.predict(pool), examples=frozenset(labels))
    audit = {index: targets[index] for index in predictions.audit(100).indices}
    calls = {
        "find_images": partial(pool.find_images, next(iter(labels.values())), 10, labels),
        "assess_labels": partial(pool.assess_labels, labels),
        "estimate_proportions": partial(predictions.estimate_proportions, audit),
        "compute_metrics": partial(predictions.compute_metrics, audit),
        "detect_drift": partial(classifier.detect_drift, pool),
        "predict": partial(classifier.predict, pool),
    }
    for name, timing in time_interleaved(calls, 4).items():
        record_time(f"`{name}` on 10,000 images with 100 labels", format_duration(timing.seconds))
    seconds = time_call(partial(classifier.explain_predictions, list_files("eurosat")[:1]))
    record_time("`explain_predictions` for one image", format_duration(seconds))


def measure_large_pool():
    targets = torch.arange(200_000) % 20
    vectors = torch.randn(200_000, 384).add_(0.3 * torch.randn(20, 384)[targets])

    def run_workflow():
        pool = fu.Pool.learn(vectors, progress=False)
        return pool.adapt({index: int(targets[index]) for index in pool.choose(80).indices})

    seconds, _ = measure_cold_call(run_workflow)
    cost = f"{format_duration(seconds)}, and {read_memory_megabytes('VmHWM') / 1024:.1f} GB at the process's peak"
    record_time("`learn`, `choose(80)` and `adapt` on 200,000 vectors of 384", cost)


PARTS = {"many": measure_large_pool, "rounds": measure_rounds, "queries": measure_queries, "folder": measure_directory}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--set", default="blood-cells")
parser.add_argument("--images", type=int, default=1000)
args = parser.parse_args()
torch.manual_seed(0)
for name in args.only:
    PARTS[name]()
