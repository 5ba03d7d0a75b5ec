"""The tables of the recipes' runs, beside the published figures."""

from collections import defaultdict
from functools import partial

from benchmarks.records import format_seed_intervals, load_runs

PUBLISHED = {
    "omniglot": {
        "AAL, best cells": ["88.40", "97.96", "70.21", "88.32"],
        "PsCo (2023)": ["96.37", "99.13", "89.64", "97.07"],
        "UFLST (2019), best cells": ["97.03", "99.23", "91.28", "97.37"],
    },
    "mini_imagenet": {
        "AAL, best cells": ["37.67", "49.18"],
        "HMS (2022)": ["48.12", "65.33"],
        "CPN + WCP (2022)": ["47.93", "66.44"],
    },
    "lake": {
        "BPL, with labels and pen strokes": ["96.7", ""],
        "people": ["95.5", ""],
        "DooD, with no labels": ["73.5", ""],
    },
}
TITLES = {"omniglot": "Omniglot", "mini_imagenet": "mini-ImageNet", "cifar_fs": "CIFAR-FS", "mnist": "MNIST"}
LAKE_SETTINGS = ["Lake's runs", "Random drawers"]


def format_scores(runs, settings):
    """One run's accuracies with their intervals over tasks, or several runs' with the interval over seeds."""
    if len(runs) == 1:
        return ["{:.1f} ± {:.1f}".format(*runs[0]["scores"][setting]) for setting in settings]
    return format_seed_intervals([[run["scores"][setting][0] / 100 for setting in settings] for run in runs])


def format_budget(runs):
    """Such as "1 minute on one core, 3 seeds, 150 to 160 steps"."""
    minutes = runs[0]["minutes"]
    steps = sorted(run["steps"] for run in runs)
    cores = "one core" if "1 thread" in runs[0]["machine"] else "two cores"
    if "bfloat16" in runs[0]["machine"]:
        cores += " in bfloat16"
    time = "1 minute" if minutes == 1 else f"{minutes:g} minutes"
    if len(runs) == 1:
        return f"{time} on {cores}, {steps[0]:,} steps"
    return f"{time} on {cores}, {len(runs)} seeds, {steps[0]:,} to {steps[-1]:,} steps"


def get_published_rows(name):
    return [[f"Published: {source}", *scores] for source, scores in PUBLISHED.get(name, {}).items()]


def build_recipe_table(data):
    groups = defaultdict(list)
    for run in load_runs("recipe", data=data):
        groups[run["minutes"], run["machine"]].append(run)
    settings = list(run["scores"])
    rows = []
    for (minutes, _), runs in sorted(groups.items()):
        rows.append([f"`pretrain`, {format_budget(runs)}" if minutes else "Raw pixels", *format_scores(runs, settings)])
    if data == "omniglot":
        runs = load_runs("lake")
        rows.append([f"The models of Lake's test, {format_budget(runs)}", *format_scores(runs, settings)])
    return [TITLES[data], *settings], rows + get_published_rows(data), load_runs("recipe", data=data)


def build_lake_table():
    runs = load_runs("lake")
    rows = [[f"`pretrain`, {format_budget(runs)}", *format_scores(runs, LAKE_SETTINGS)]]
    rows += [[f"Seed {run['seed']}", *format_scores([run], LAKE_SETTINGS)] for run in runs]
    return ["Within an alphabet, 20-way 1-shot", *LAKE_SETTINGS], rows + get_published_rows("lake"), runs


def build_class_size_table():
    rows = []
    for size in (4, 20, 2000):
        scores = {run["neighbours"]: run["score"][0] for run in load_runs("class_size", size=size)}
        estimated = scores.pop(0)
        fixed = "; ".join(f"{count:,}: {score:.1f}" for count, score in sorted(scores.items()))
        rows.append([f"{size:,}", f"{estimated:.1f}", fixed, f"{estimated - max(scores.values()):+z.1f}"])
    return (
        ["Images in a class", "Estimated count", "Fixed counts", "Against the best fixed"],
        rows,
        load_runs("class_size"),
    )


TABLES = {data: partial(build_recipe_table, data) for data in TITLES} | {
    "lake": build_lake_table,
    "class_size": build_class_size_table,
}
