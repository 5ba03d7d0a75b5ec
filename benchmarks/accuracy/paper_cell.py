"""Trains and tests one cell of the AAL paper's tables."""

import copy
from dataclasses import asdict, dataclass

import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.accuracy.paper_data import load_splits, make_training_tasks
from benchmarks.records import format_accuracy
from fewshot_unsup.methods import Method

# Channels, Conv4's features and the inner learning rate.
NETWORK_SETTINGS = {"omniglot": (1, 64, 0.1), "mini_imagenet": (3, 1600, 0.01)}
ENSEMBLE_SIZE = 3
# Tasks with one query per class have a higher variance, so more of them are needed for a similar interval.
ONE_QUERY_TASK_COUNT = 3000


@dataclass(frozen=True)
class Cell:
    """One training run. `variant` is a comma-separated list of departures from the library's defaults."""

    dataset: str
    method: str
    row: str
    setting: str
    seed: int
    transductive: bool
    steps: int
    variant: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        """The ways and shots."""
        return tuple(map(int, self.setting.removesuffix("shot").split("way_")))

    @property
    def variants(self) -> frozenset[str]:
        return frozenset(self.variant.split(", ")) - {""}

    def to_dict(self) -> dict:
        return {name: value for name, value in asdict(self).items() if value != ""}


class Ensemble(Method):
    """Averages the logits of its members, each of which adapts to the support separately."""

    def __init__(self, members):
        super().__init__()
        self.members = nn.ModuleList(members)
        self.transductive = members[0].transductive

    def adapt(self, support_x, support_y):
        return {"support_x": support_x, "support_y": support_y}

    def predict(self, adapted, query_x):
        return torch.stack([member.solve(**adapted, query_x=query_x) for member in self.members]).mean(0)

    def tasks_per_pass(self, task):
        return self.members[0].tasks_per_pass(task)


def build_method(cell):
    channels, features, inner_lr = NETWORK_SETTINGS[cell.dataset]
    ways, _ = cell.shape
    if cell.row == "scratch":  # Plain gradient descent on the support, from random weights.
        return fu.MAML(fu.Conv4(channels), features, ways, inner_steps=50, inner_lr=inner_lr)
    if cell.method == "ProtoNet":
        return fu.ProtoNet(fu.Conv4(channels), temperature=10 if "temperature 10" in cell.variants else 1)
    return fu.MAMLPlusPlus(fu.Conv4(channels), features, ways, inner_lr=inner_lr, transductive=cell.transductive)


def make_labeled_tasks(cell, split, queries):
    ways, shots = cell.shape
    ways = min(ways, len(split.classes))
    return fu.LabeledTaskSampler(split.images, split.labels, ways=ways, shots=shots, queries=queries, batch_size=100)


def train_ensemble(learner, tasks, validation, steps):
    """Train `learner`, and return the ensemble of its checkpoints with the highest validation accuracy."""
    checkpoints = {}

    def save_checkpoint(metrics):
        if "validation_accuracy" in metrics:
            checkpoints[metrics["validation_accuracy"], metrics["step"]] = copy.deepcopy(learner.method)

    learner.fit(tasks, steps=steps, validation=validation, progress=False, log=save_checkpoint)
    return Ensemble([checkpoints[key] for key in sorted(checkpoints)[-ENSEMBLE_SIZE:]])


def run_cell(cell: Cell) -> dict[str, object]:
    """Return the test accuracy with 15 queries per class, with one, and with one for the ensemble."""
    train, validation, test = load_splits(cell.dataset, cell.variants)
    torch.manual_seed(cell.seed)
    learner = fu.MetaLearner(build_method(cell))
    one_query_tasks = make_labeled_tasks(cell, test, queries=1)
    results = {}
    if cell.steps:
        validation_tasks = make_labeled_tasks(cell, validation, queries=5)
        ensemble = train_ensemble(learner, make_training_tasks(cell, train), validation_tasks, cell.steps)
        results["ensemble"] = format_accuracy(fu.MetaLearner(ensemble).evaluate(one_query_tasks, ONE_QUERY_TASK_COUNT))
        results["validation"] = format_accuracy(learner.history.validation[learner.history.best_step])
        results["best_step"] = learner.history.best_step
        results["seconds"] = round(learner.history.seconds[-1])
    results["one_query"] = format_accuracy(learner.evaluate(one_query_tasks, ONE_QUERY_TASK_COUNT))
    results["accuracy"] = format_accuracy(learner.evaluate(make_labeled_tasks(cell, test, queries=15)))
    return results
