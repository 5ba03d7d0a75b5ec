"""Short tables for the docs, excerpted from the full tables of the two papers' experiments."""

from benchmarks.accuracy.paper_tables import PUBLISHED
from benchmarks.records import load_rows_by_key, load_runs


def get_cell(table, row, column):
    return load_rows_by_key(table)[row]["row"][column]


def build_selector_table():
    rows = []
    for active in (2, 3, 4):
        models = ["MatchingNet, no selector", "Default selector"]
        cells = [get_cell("parity", model, f"n = 10, {active} active") for model in models]
        rows.append([f"Parity of {active} bits in 10", "MatchingNet", *cells])
    for table in ("Iris", "Wine", "Breast cancer", "Digits"):
        name = f"{table}, 30 noise columns"
        cells = [get_cell("selector_tables", name, model) for model in ("ProtoNet", "ProtoNet, default selector")]
        rows.append([name, "ProtoNet", *cells])
    for title, method, table, column, models in ON_IMAGES:
        rows.append([title, method, *(get_cell(table, model, column) for model in models)])
    return ["Task", "Method", "No selector", "The default selector"], rows, []


def build_supervised_table():
    [*_, run] = [run for run in load_runs("paper") if run["cell"].get("variant") == "60 ways and turns"]
    published = float(PUBLISHED["omniglot", "ProtoNet", "supervised"]["5way_1shot"])
    rows = [["ProtoNet, 5-way 1-shot", f"{run['cell']['steps']:,}", run["accuracy"], f"{published:.1f}"]]
    for title, model in [("MatchingNet", "MN"), ("MAML", "MAML")]:
        steps, accuracy, published_pair = (
            get_cell("alphabets", model, name) for name in ("Training tasks", "Characters", "Published")
        )
        rows.append([f"{title}, 20-way 5-shot", steps, accuracy, published_pair.split(" / ")[0]])
    return ["Omniglot, with labels", "Training tasks", "Ours", "Published"], rows, [run]


_ON_OMNIGLOT = ["MatchingNet*", "Default selector and MatchingNet*"]
_ON_DIGITS = ["Control: Euclidean MN*", "Default selector and Euclidean MN*"]
# A title and a method, then the table, column and two rows that hold its figures.
ON_IMAGES = [
    ("Omniglot characters", "MatchingNet", "alphabets", "Characters", _ON_OMNIGLOT),
    ("Omniglot alphabets", "MatchingNet", "alphabets", "Alphabets", _ON_OMNIGLOT),
    ("Polythetic MNIST, colourless", "MatchingNet", "polythetic_mnist", "colourless, polythetic", _ON_DIGITS),
    ("Polythetic MNIST, noisy", "MatchingNet", "polythetic_mnist", "noisy, polythetic", _ON_DIGITS),
    ("CIFAR-100 superclasses, 8-way", "MatchingNet", "head_to_head", "C = 8", ["Euclidean MN", "MN, default selector"]),
    ("CIFAR-100 superclasses, 8-way", "ProtoNet", "head_to_head", "C = 8", ["PN", "PN, default selector"]),
]
TABLES = {"selector": build_selector_table, "supervised_rows": build_supervised_table}
