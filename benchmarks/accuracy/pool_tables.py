"""The tables of pools.py's runs."""

from functools import partial

import numpy as np

from benchmarks.accuracy.pool_sets import ALL_SETS, REPORT, TUNE
from benchmarks.records import format_seed_intervals, load_runs

SETS = [*TUNE, *REPORT]
RECORDS = load_runs("pools")


def get_split_scores(name, *keys):
    """Return one score per split. A baseline with several settings uses its best one on this set."""
    scores = [record for record in RECORDS if record["set"] == name]
    for key in keys:
        scores = [part[key] for part in scores]
    scores = np.array(scores).reshape(len(scores), -1)
    return scores[:, scores.mean(0).argmax()]


def get_method_accuracies(labels_per_class, names=SETS):
    """Return each method's accuracies (sets, splits) at `labels_per_class`."""
    key_paths = {
        "The script": ("random", labels_per_class, "scripts"),
        "The expert": ("expert", labels_per_class),
        "`Pool`, the script's labels": ("random", labels_per_class, "ours"),
        "`Pool`, chosen labels": ("chosen", labels_per_class, "ours"),
    }
    return {title: np.array([get_split_scores(name, *keys) for name in names]) for title, keys in key_paths.items()}


def build_summary_table():
    by_method = get_method_accuracies("4")
    rows = []
    for name, accuracies in by_method.items():
        parts = [accuracies[:4], accuracies[4:], accuracies]
        means = format_seed_intervals(np.transpose([part.mean(0) for part in parts]))
        error_ratio = (1 - accuracies.mean()) / (1 - by_method["The script"].mean())
        rows.append([name, *means, f"{error_ratio:.2f}"])
    return ["Accuracy in %", "Tune sets", "Report sets", "All eight", "Error ratio"], rows, RECORDS


def build_per_set_table(names):
    names = [name for name in names if load_runs("pools", set=name)]
    rows = [
        [title, *(f"{100 * accuracy:.1f}" for accuracy in scores.mean(1))]
        for title, scores in get_method_accuracies("4", names).items()
    ]
    return ["Accuracy in %", *names], rows, RECORDS


def build_stress_table():
    cases = {f"{count} random a class": ("random", count) for count in ("1", "4", "20")}
    cases |= {f"{count} chosen a class": ("chosen", count) for count in ("1", "4")}
    cases |= {
        case.capitalize(): ("random", case) for record in RECORDS for case in record["random"] if not case.isdigit()
    }
    rows = []
    for case, (kind, key) in cases.items():
        names = dict.fromkeys(record["set"] for record in RECORDS if key in record[kind])
        margins = {
            name: 100
            * np.mean(get_split_scores(name, kind, key, "ours") - get_split_scores(name, kind, key, "scripts"))
            for name in names
        }
        worst = min(margins, key=margins.get)
        rows.append([case, len(names), f"{np.mean(list(margins.values())):+.1f}", f"{margins[worst]:+.1f}", worst])
    return ["Labels or pool", "Sets", "Mean lead", "Least lead", "On"], rows, RECORDS


TABLES = {
    "pools": build_summary_table,
    "pools_by_set": partial(build_per_set_table, SETS),
    "pools_other_sets": partial(build_per_set_table, [name for name in ALL_SETS if name not in SETS]),
    "pools_hard_cases": build_stress_table,
}
