"""The tables of paper.py's runs, with the published figures in brackets."""

import csv
from collections import defaultdict
from functools import partial

from scipy.stats import spearmanr

from benchmarks.records import RESULTS_DIRECTORY, load_runs

SETTINGS = ["5way_1shot", "5way_5shot", "20way_1shot", "20way_5shot"]
with (RESULTS_DIRECTORY / "published_aal.csv").open() as file:
    PUBLISHED = {(row["dataset"], row["method"], row["augmentations"]): row for row in csv.DictReader(file)}


def get_published_augmentations(dataset, method, setting):
    """Return the published accuracy of each augmentation, by its codes."""
    return {
        row["augmentations"]: float(row[setting])
        for key, row in PUBLISHED.items()
        if key[:2] == (dataset, method) and row["augmentations"] not in ("untrained", "supervised") and row[setting]
    }


def format_row_name(cell):
    parts = [cell["row"]]
    if "variant" in cell:
        parts.append(cell["variant"])
    if cell["transductive"]:
        parts.append("transductive")
    return ", ".join(parts)


def format_setting(setting):
    return setting.replace("way_", "-way ").replace("shot", "-shot")


def select_runs(**expected):
    """Return the runs of seed 0 whose cells have the `expected` values."""
    return [run for run in load_runs("paper") if (expected | {"seed": 0}).items() <= run["cell"].items()]


def build_table(dataset, method):
    runs = select_runs(dataset=dataset, method=method)
    cells = defaultdict(dict)
    for run in runs:
        cell = run["cell"]
        published = PUBLISHED.get((dataset, method, cell["row"]), {}).get(cell["setting"])
        brackets = f" ({float(published):.1f})" if published else ""
        cells[format_row_name(cell), cell["steps"]][cell["setting"]] = run["accuracy"] + brackets
    columns = [setting for setting in SETTINGS if any(setting in row for row in cells.values())]
    rows = []
    for name, steps in sorted(cells):
        rows.append([name, f"{steps:,}", *(cells[name, steps].get(column, "") for column in columns)])
    return [method, "Steps", *map(format_setting, columns)], rows, runs


def build_protocol_table():
    """Compare the test protocols, for each run of a cell that is the paper's best."""
    rows = []
    runs = []
    for run in select_runs(dataset="omniglot"):
        cell = run["cell"]
        published = get_published_augmentations("omniglot", cell["method"], cell["setting"])
        if "ensemble" not in run or cell["row"] != max(published, key=published.get):
            continue
        name = f"{cell['method']}, {format_setting(cell['setting'])}, {cell['row']} ({published[cell['row']]:.1f})"
        accuracies = [run[measure] for measure in ("accuracy", "one_query", "ensemble")]
        rows.append([name, cell.get("variant", "none"), f"{cell['steps']:,}", *accuracies])
        runs.append(run)
    return ["Cell (published)", "Variant", "Steps", "15 queries", "1 query", "1 query, ensemble"], sorted(rows), runs


def build_ranking_table():
    """Compare our ranking of the augmentations with the paper's, for each complete column of one protocol."""
    columns = defaultdict(dict)
    for run in select_runs(dataset="omniglot"):
        cell = run["cell"]
        key = cell["method"], cell["setting"], cell.get("variant", "none"), cell["steps"], cell["transductive"]
        columns[key][cell["row"]] = float(run["accuracy"].split()[0])
    rows = []
    for (method, setting, variant, steps, _), column in sorted(columns.items()):
        published = get_published_augmentations("omniglot", method, setting)
        if not published.keys() <= column.keys():
            continue
        ours = {codes: column[codes] for codes in published}
        correlation = spearmanr(list(ours.values()), list(published.values())).statistic
        best_codes = [max(accuracies, key=accuracies.get) for accuracies in (ours, published)]
        rows.append([f"{method}, {format_setting(setting)}", variant, f"{steps:,}", *best_codes, f"{correlation:.2f}"])
    return ["Column", "Variant", "Steps", "Our best", "The paper's best", "Rank correlation"], rows, []


TABLES = {
    "paper_protocol": build_protocol_table,
    "paper_ranking": build_ranking_table,
    "omniglot_protonet": partial(build_table, "omniglot", "ProtoNet"),
    "omniglot_maml": partial(build_table, "omniglot", "MAML++"),
    "mini_imagenet_protonet": partial(build_table, "mini_imagenet", "ProtoNet"),
    "mini_imagenet_maml": partial(build_table, "mini_imagenet", "MAML++"),
}
