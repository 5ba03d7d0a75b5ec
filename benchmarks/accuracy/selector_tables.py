"""The selector on scikit-learn's bundled tables, with columns of noise added. None was used to choose its settings."""

import argparse

import torch
from sklearn import datasets
from torch import nn

import fewshot_unsup as fu
from benchmarks.records import format_accuracy, record_table

TABLES = {
    "Iris": datasets.load_iris,
    "Wine": datasets.load_wine,
    "Breast cancer": datasets.load_breast_cancer,
    "Digits": datasets.load_digits,
}
METHODS = {
    "ProtoNet": fu.ProtoNet(nn.Identity()),
    "MatchingNet": fu.MatchingNet(nn.Identity()),
    "MatchingNet, `power=1`": fu.MatchingNet(nn.Identity(), selector=fu.AttentionalFeatureSelector(power=1)),
    "MatchingNet, default selector": fu.MatchingNet(nn.Identity(), selector=fu.AttentionalFeatureSelector()),
    "ProtoNet, default selector": fu.ProtoNet(nn.Identity(), selector=fu.AttentionalFeatureSelector()),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tasks", type=int, default=1000)
parser.add_argument("--shots", type=int, default=5)
parser.add_argument("--noise", type=int, nargs="+", default=[0, 30, 100], help="numbers of added columns")
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()


def make_noisy_tasks(load_table, noise):
    """Tasks with all the classes. The columns are standardised, as the baselines need, and each task has new noise."""
    table, labels = map(torch.as_tensor, load_table(return_X_y=True))
    table = ((table - table.mean(0)) / table.std(0).clamp_min(1e-6)).float()
    options = {"ways": len(labels.unique()), "shots": args.shots, "queries": 10, "batch_size": args.tasks}
    task = fu.LabeledTaskSampler(table, labels, seed=args.seed, **options).draw(0)
    generator = torch.Generator().manual_seed(args.seed)

    def append_noise(x):
        return torch.cat([x, torch.randn(*x.shape[:2], noise, generator=generator)], dim=2)

    return fu.Task(append_noise(task.support_x), task.support_y, append_noise(task.query_x), task.query_y).split(50)


rows = []
for noise in args.noise:
    for name, load_table in TABLES.items():
        tasks = make_noisy_tasks(load_table, noise)
        results = [fu.MetaLearner(m, precision="float32").evaluate(tasks, args.tasks) for m in METHODS.values()]
        rows.append([f"{name}, {noise} noise columns", *map(format_accuracy, results)])
record_table("selector_tables", ["Table", *METHODS], rows)
