"""Compares several models on the same tasks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import scipy
import torch

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup._utils.validation import check_counts
from fewshot_unsup.learning.data import make_repeatable
from fewshot_unsup.learning.evaluation import Evaluation, compute_ci95
from fewshot_unsup.learning.learner import MetaLearner
from fewshot_unsup.methods import Method
from fewshot_unsup.task import Task

Model = MetaLearner | Method


class Estimate(NamedTuple):
    """A `mean` and the half-width of its 95% confidence interval, as fractions."""

    mean: float
    ci95: float


class HeadToHead(NamedTuple):
    """Tasks won, lost and tied, and a two-sided p-value, which is not corrected for the number of pairs.

    With several seeds of each model, it is Welch's test on the seeds' accuracies, which compares training procedures.
    With one of each, it is Wilcoxon's signed-rank test on the tasks, which compares only these trained weights. If only
    one model has several seeds, it is the larger of that p-value and a one-sample t-test's on those seeds.
    """

    wins: int
    losses: int
    ties: int
    p_value: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """Results on the same tasks. It prints as two tables: the accuracies, and every pair.

    Attributes:
        results: Each model's evaluation, by name, with each task's accuracy averaged over its seeds. Its `ci95` covers
            the variance between seeds as well as between tasks.
        seeds: The accuracy of each of its seeds.
    """

    results: dict[str, Evaluation]
    seeds: dict[str, list[float]]

    def head_to_head(self, first: str, second: str) -> HeadToHead:
        """Return the per-task wins, losses and ties of `first` against `second`, and the p-value."""
        # Rounded, so that equal differences tie in rank whatever accuracies they came from.
        differences = (self.results[first].per_task - self.results[second].per_task).round(decimals=12).numpy()
        wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
        seeded = self._select_seeded(first, second)
        if wins == losses == 0:
            p_value = 1.0
        elif len(seeded) == 2:
            p_value = scipy.stats.ttest_ind(self.seeds[first], self.seeds[second], equal_var=False).pvalue
        else:
            p_value = scipy.stats.wilcoxon(differences).pvalue
            if seeded:
                other = self.results[second if seeded == [first] else first]
                p_value = max(p_value, scipy.stats.ttest_1samp(self.seeds[seeded[0]], other.accuracy).pvalue)
        return HeadToHead(wins, losses, len(differences) - wins - losses, float(p_value))

    def estimate_difference(self, first: str, second: str) -> Estimate:
        """Return the accuracy of `first` minus that of `second`. Its interval is paired by task, and covers seeds."""
        differences = self.results[first].per_task - self.results[second].per_task
        return Estimate(float(differences.mean()), compute_ci95([differences], [self.seeds[first], self.seeds[second]]))

    def __repr__(self) -> str:
        pairs = []
        for first, second in combinations(self.results, 2):
            wins, losses, ties, p_value = self.head_to_head(first, second)
            mean, ci95 = self.estimate_difference(first, second)
            difference = f"{100 * mean:+.2f} ± {100 * ci95:.2f}"
            scope = self._describe_test_scope(first, second)
            pairs.append((f"{first} against {second}", difference, wins, losses, ties, f"{p_value:.2g}", scope))
        models = [(name, result, len(self.seeds[name])) for name, result in self.results.items()]
        model_table = format_markdown_table(["model", "accuracy", "seeds"], models)
        pair_table = format_markdown_table(["pair", "difference", "wins", "losses", "ties", "p", "p covers"], pairs)
        return f"{model_table}\n\n{pair_table}"

    def _select_seeded(self, *names: str) -> list[str]:
        """Return the models whose accuracy varies between seeds."""
        return [name for name in names if len(set(self.seeds[name])) > 1]

    def _describe_test_scope(self, first: str, second: str) -> str:
        seeded = self._select_seeded(first, second)
        if len(seeded) == 1:
            return f"seeds of {seeded[0]}, not training seeds of {second if seeded == [first] else first}"
        return "training seeds" if seeded else "tasks only, not training seeds"


def compare(models: Mapping[str, Model | Sequence[Model]], source: Iterable[Task], tasks: int = 1000) -> Comparison:
    """Evaluate several models on the first `tasks` tasks of `source`.

    Args:
        models: Learners or methods, by name. A list holds one model trained from several seeds.
        source: A sampler, or any iterable of task batches.
        tasks: The number of tasks.

    Returns:
        Each model's accuracy, and the difference and a test for each pair. It prints as two tables.

    Raises:
        ValueError: With fewer than two models.

    Example:
        >>> comparison = fu.compare({"trained": learner, "raw pixels": fu.ProtoNet(torch.nn.Flatten())}, test_tasks)
        >>> wins, losses, ties, p_value = comparison.head_to_head("trained", "raw pixels")
    """
    if not isinstance(models, Mapping) or len(models) < 2 or any(model in ([], ()) for model in models.values()):
        raise ValueError("compare needs a dict of two or more models by name, such as {'ours': a, 'baseline': b}.")
    check_counts(tasks=tasks)
    source = make_repeatable(source, tasks)
    results = {}
    accuracies = {}
    for name, model in models.items():
        seeds = model if isinstance(model, Sequence) else [model]
        runs = [
            (seed if isinstance(seed, MetaLearner) else MetaLearner(seed)).evaluate(source, tasks) for seed in seeds
        ]
        per_task = torch.stack([run.per_task for run in runs]).mean(0)
        accuracies[name] = [run.accuracy for run in runs]
        transductive = any(run.transductive for run in runs)
        results[name] = replace(runs[0], per_task=per_task, transductive=transductive, per_seed=tuple(accuracies[name]))
    return Comparison(results, accuracies)
