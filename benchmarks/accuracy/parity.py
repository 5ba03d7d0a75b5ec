"""The parity table of Day et al. 2022: XOR of a few bits among irrelevant ones."""

import argparse

import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.records import format_accuracy, record_table
from fewshot_unsup.sampling import BooleanTaskSampler

SETTINGS = [(bits, active) for bits in (5, 10) for active in (2, 3, 4)]
WIDTHS = {"1": lambda n: 1, "n": lambda n: n, "2n": lambda n: 2 * n, "n²": lambda n: n * n}
PUBLISHED = {
    "ProtoNet, d = 1": [56.5, 55.4, 59.8, 51.9, 50.1, 50.2],
    "ProtoNet, d = n": [73.9, 66.0, 91.2, 57.1, 50.0, 50.3],
    "ProtoNet, d = 2n": [85.7, 74.8, 100, 57.9, 50.5, 50.3],
    "ProtoNet, d = n²": [90.4, 80.5, 100, 63.1, 50.2, 50.5],
    "selector": [99.6, 100, 100, 76.4, 83.2, 96.2],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tasks", type=int, default=1000)
parser.add_argument("--steps", type=int, default=1000, help="training tasks for each ProtoNet")
parser.add_argument("--seed", type=int, default=1, help="of the test tasks; settings were chosen with other seeds")
args = parser.parse_args()


def train_protonet(bits, active, width):
    torch.manual_seed(0)
    method = fu.ProtoNet(nn.Sequential(nn.Linear(bits, 100), nn.ReLU(), nn.Linear(100, width)))
    tasks = BooleanTaskSampler(bits, active, batch_size=1, seed=0)
    fu.MetaLearner(method, precision="float32").fit(tasks, steps=args.steps, progress=False)
    return method


def make_selector_method(**options):
    return fu.MatchingNet(nn.Identity(), selector=fu.AttentionalFeatureSelector(**options))


def measure_column(bits, active):
    methods = {f"ProtoNet, d = {name}": train_protonet(bits, active, width(bits)) for name, width in WIDTHS.items()}
    methods["MatchingNet, no selector"] = fu.MatchingNet(nn.Identity())
    methods["Default selector"] = make_selector_method()
    methods["Selector, `power=1`"] = make_selector_method(power=1)
    methods["Selector, `rescale=False`"] = make_selector_method(rescale=False)
    methods["Selector, `power=4`"] = make_selector_method(power=4)
    methods["Selector, `power=8`"] = make_selector_method(power=8)
    methods["Selector, `top_k` = number of active bits"] = make_selector_method(top_k=active)
    tasks = BooleanTaskSampler(bits, active, batch_size=100, seed=args.seed)
    return {name: fu.MetaLearner(m, precision="float32").evaluate(tasks, args.tasks) for name, m in methods.items()}


columns = [measure_column(*setting) for setting in SETTINGS]
header = ["Model", *(f"n = {bits}, {active} active" for bits, active in SETTINGS)]
rows = [[name, *(format_accuracy(results[name]) for results in columns)] for name in columns[0]]
record_table("parity", header, rows + [[f"Published: {name}", *figures] for name, figures in PUBLISHED.items()])
