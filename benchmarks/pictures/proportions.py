"""The worked example of docs/finding-and-counting.md: two simulated sites with different land use."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import fewshot_unsup as fu
from benchmarks.accuracy.pool_data import CACHE_DIRECTORY
from benchmarks.accuracy.pool_sets import list_files
from benchmarks.records import record_table

# For each site, the weight of each class that is more or less common than the others.
SITES = {"north": {"Forest": 2.2, "Residential": 0.4}, "south": {"Forest": 0.3, "Residential": 2.2}}


def write_sites(directory):
    rng = np.random.default_rng(0)
    remaining = list_files("eurosat")
    for site, class_weights in SITES.items():
        weights = np.array([class_weights.get(path.parent.name, 1) for path in remaining])
        selected = set(rng.choice(remaining, 1200, replace=False, p=weights / weights.sum()))
        (directory / site).mkdir()
        for path in selected:
            shutil.copy(path, directory / site)
        remaining = [path for path in remaining if path not in selected]


def get_true_labels(paths):
    return {path: path.name.partition("_")[0] for path in paths}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_sites(Path(temporary_directory))
        pool = fu.Pool.learn(temporary_directory, cache=CACHE_DIRECTORY)
        labels = {}
        for _ in range(4):
            labels |= get_true_labels(pool.choose(10, labels).paths)
        predictions = pool.adapt(labels).predict(pool)
        audit = get_true_labels(predictions.audit(200).paths)
        estimate = predictions.estimate_proportions(audit, groups=lambda path: path.parent.name)
    fu.plots.proportions(estimate).savefig(Path(__file__).parents[2] / "docs/images/proportions.png", dpi=90)
    north, south = estimate.groups.values()
    true_pairs = [(path.parent.name, label) for path, label in get_true_labels(pool.paths).items()]
    rows = [
        [
            name,
            str(north.estimates[name]),
            str(south.estimates[name]),
            str(north.compute_differences(south)[name]),
            " and ".join(f"{true_pairs.count((site, name)) / 1200:.1%}" for site in SITES),
        ]
        for name in SITES["north"]
    ]
    record_table("proportions_example", ["Class", "North", "South", "Difference", "True values"], rows)
