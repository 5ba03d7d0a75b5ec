"""The README's tables, and the speed summary: excerpts of the full tables."""

import re

from benchmarks.accuracy import pool_tables
from benchmarks.accuracy.recipe_tables import PUBLISHED, format_budget, format_scores
from benchmarks.records import load_runs

METHOD_TITLES = {
    "`Pool`, chosen labels": "`Pool`, which chooses what to label",
    "`Pool`, the script's labels": "`Pool`, with random labels",
    "The expert": "DINOv2 and logistic regression, with labels chosen by scikit-activeml",
    "The script": "DINOv2 and logistic regression, with random labels",
}
WORKLOAD_PATTERNS = {
    "A MAML step on Conv4": r"MAML\S* step, Conv4",
    "A MAML step on a small residual network": r"MAML\S* step, hand-written",
    "A MAML step on ResNet-12 or ResNet-18": r"MAML\S* step, ResNet",
    "A ProtoNet step": r"\d+ ProtoNet steps",
    "`Pool.learn` at 154 pixels, against timm at 224": r"`Pool.learn`",
}


def build_pool_table():
    header, rows, _ = pool_tables.build_summary_table()
    accuracies = {row[0]: row[header.index("All eight")] for row in rows}
    return ["", "Accuracy, %"], [[title, accuracies[name]] for name, title in METHOD_TITLES.items()], []


def load_longest_runs(data):
    runs = load_runs("recipe", data=data)
    return load_runs("recipe", data=data, minutes=max(run["minutes"] for run in runs))


def build_from_scratch_table():
    tests = [
        (
            "Omniglot, 20-way 1-shot",
            load_longest_runs("omniglot"),
            "20-way 1-shot",
            "omniglot",
            "UFLST (2019), best cells",
            2,
        ),
        (
            "Omniglot, Lake's 400 trials",
            load_runs("lake"),
            "Lake's runs",
            "lake",
            "BPL, with labels and pen strokes",
            0,
        ),
        (
            "mini-ImageNet, 5-way 1-shot",
            load_longest_runs("mini_imagenet"),
            "5-way 1-shot",
            "mini_imagenet",
            "HMS (2022)",
            0,
        ),
    ]
    rows = []
    for title, runs, setting, table, source, column in tests:
        best_published = f"{float(PUBLISHED[table][source][column]):.1f}: {source.removesuffix(', best cells')}"
        rows.append([title, *format_scores(runs, [setting]), format_budget(runs), best_published])
    return ["", "Accuracy, %", "Training", "Best published that we know of"], rows, []


def build_speed_summary_table():
    runs = load_runs("speed")
    header = ["Work", "Ours", "Best peer", "Speed-up", "Over peers' defaults"]
    return header, [[run["row"][heading] for heading in header] for run in runs], runs


def build_speed_table():
    """Return the range of speed-ups for each workload."""
    comparisons = [run["row"] for run in load_runs("speed")]
    rows = []
    for title, pattern in WORKLOAD_PATTERNS.items():
        matches = [comparison for comparison in comparisons if re.match(pattern, comparison["Work"])]
        over_best = format_range(comparison["Speed-up"] for comparison in matches)
        over_defaults = format_range(comparison["Over peers' defaults"] for comparison in matches)
        rows.append([title, over_best, over_defaults])
    return ["", "Against the best peer", "Against peers at their defaults"], rows, []


def format_range(ratios):
    values = sorted(float(ratio.removesuffix("x")) for ratio in ratios)
    return " to ".join(dict.fromkeys(f"{ratio:.1f}" for ratio in (values[0], values[-1]))) + "x"


TABLES = {
    "headline_pools": build_pool_table,
    "headline_from_scratch": build_from_scratch_table,
    "headline_speed": build_speed_table,
    "speed_summary": build_speed_summary_table,
}
