"""Compares several models on several domains, and formats the results as a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup._utils.validation import check_choice, import_extra
from fewshot_unsup.learning.comparison import Comparison, Estimate, Model, compare
from fewshot_unsup.learning.data import get_sampler
from fewshot_unsup.learning.evaluation import compute_ci95, format_omitted_classes
from fewshot_unsup.task import Task

if TYPE_CHECKING:
    from pandas import DataFrame  # type: ignore[import-untyped]


@dataclass(frozen=True, repr=False)
class DomainComparison:
    """The results of `compare_domains`. It prints as a Markdown table.

    Attributes:
        comparisons: The comparison on each domain, by name.
        baseline: The name of the model that the tables subtract from the others.
    """

    comparisons: dict[str, Comparison]
    baseline: str

    def estimate_accuracy(self, model: str, domain: str | None = None) -> Estimate:
        """Return the accuracy of `model` on `domain`, or by default its unweighted mean over the domains."""
        accuracies = [comparison.results[model].per_task for comparison in self._select_comparisons(domain)]
        mean = fmean(float(values.mean()) for values in accuracies)
        return Estimate(mean, compute_ci95(accuracies, [self._average_seeds(model, domain)]))

    def estimate_difference(self, first: str, second: str, domain: str | None = None) -> Estimate:
        """Return the accuracy of `first` minus that of `second`, paired by task, on `domain` or over all domains."""
        differences = [
            comparison.results[first].per_task - comparison.results[second].per_task
            for comparison in self._select_comparisons(domain)
        ]
        mean = fmean(float(values.mean()) for values in differences)
        return Estimate(
            mean, compute_ci95(differences, [self._average_seeds(name, domain) for name in (first, second)])
        )

    def to_dataframe(self) -> "DataFrame":
        """Return one row for each domain and model, with fractions. It needs pandas.

        Returns:
            The columns domain, model, accuracy, ci95, difference and difference_ci95 (from the baseline), task_count,
            seed_count, transductive and omitted_class_count.
        """
        rows = []
        for domain, comparison in self.comparisons.items():
            for model, result in comparison.results.items():
                is_baseline = model == self.baseline
                difference = Estimate(0.0, 0.0) if is_baseline else comparison.estimate_difference(model, self.baseline)
                rows.append(
                    {
                        "domain": domain,
                        "model": model,
                        "accuracy": result.accuracy,
                        "ci95": result.ci95,
                        "difference": difference.mean,
                        "difference_ci95": difference.ci95,
                        "task_count": len(result.per_task),
                        "seed_count": len(comparison.seeds[model]),
                        "transductive": result.transductive,
                        "omitted_class_count": result.omitted_class_count,
                    }
                )
        return import_extra("pandas", "stats").DataFrame(rows)

    def to_markdown(self) -> str:
        """Return a table in percent, with a row for each domain: accuracy, then the difference from the baseline."""
        return format_markdown_table(*self._format_cells())

    def to_latex(self) -> str:
        """Return the table of `to_markdown` as a `tabular` for the booktabs package. It needs pandas."""
        header, rows = self._format_cells()
        table = import_extra("pandas", "stats").DataFrame(rows, columns=header)
        return table.to_latex(index=False, escape=True).replace("±", r"$\pm$")

    def __repr__(self) -> str:
        return self.to_markdown()

    def _select_comparisons(self, domain: str | None) -> list[Comparison]:
        return list(self.comparisons.values()) if domain is None else [self.comparisons[domain]]

    def _average_seeds(self, model: str, domain: str | None) -> list[float]:
        """Return each seed's mean over the domains. A seed's accuracies are correlated, so it is one observation."""
        return np.mean([comparison.seeds[model] for comparison in self._select_comparisons(domain)], axis=0).tolist()

    def _format_cells(self) -> tuple[list[str], list[list[str]]]:
        comparisons = self._select_comparisons(None)
        models = list(comparisons[0].results)
        header = ["domain"]
        for model in models:
            notes = ["baseline"] if model == self.baseline else []
            if any(comparison.results[model].transductive for comparison in comparisons):
                notes.append("transductive")
            header.append(_append_notes(model, notes))
        domains = [*self.comparisons, None] if len(comparisons) > 1 else list(self.comparisons)
        rows = [[self._format_domain(name), *(self._format_cell(model, name) for model in models)] for name in domains]
        return header, rows

    def _format_domain(self, domain: str | None) -> str:
        if domain is None:
            return "mean"
        result = self.comparisons[domain].results[self.baseline]
        notes = ["self-supervised tasks"] if result.made_up else []
        if result.omitted_class_count:
            notes.append(format_omitted_classes(result.omitted_class_count))
        return _append_notes(domain, notes)

    def _format_cell(self, model: str, domain: str | None) -> str:
        accuracy = self.estimate_accuracy(model, domain)
        text = f"{100 * accuracy.mean:.1f} ± {100 * accuracy.ci95:.1f}"
        if model == self.baseline:
            return text
        difference = self.estimate_difference(model, self.baseline, domain)
        return f"{text} ({100 * difference.mean:+.1f} ± {100 * difference.ci95:.1f})"


def compare_domains(
    models: Mapping[str, Model | Sequence[Model]],
    domains: Mapping[str, Iterable[Task]],
    tasks: int = 1000,
    *,
    baseline: str | None = None,
) -> DomainComparison:
    """Evaluate several models on the same first `tasks` tasks of each domain.

    Args:
        models: Learners or methods, by name. A list holds one model trained from several seeds.
        domains: A sampler or any iterable of task batches for each domain, by name.
        tasks: The number of tasks from each domain.
        baseline: The model that differences are relative to. By default the first.

    Returns:
        Accuracies and paired differences with 95% confidence intervals, as a DataFrame, Markdown or LaTeX.

    Raises:
        ValueError: With fewer than two models, no domains, or a `baseline` that is not in `models`.

    Example:
        >>> models = {"raw pixels": fu.ProtoNet(torch.nn.Flatten()), "trained": learner}
        >>> table = fu.learning.compare_domains(models, {"characters": test_tasks}, tasks=100).to_markdown()
    """
    if not isinstance(domains, Mapping) or not domains:
        raise ValueError(f"domains must be a non-empty dict of task sources by name, got {type(domains).__name__}.")
    if baseline is not None:
        check_choice("baseline", baseline, models)
    for source in domains.values():
        get_sampler(source)  # Raises for an invalid source before any domain is evaluated.
    comparisons = {name: compare(models, source, tasks) for name, source in domains.items()}
    return DomainComparison(comparisons, next(iter(models)) if baseline is None else baseline)


def _append_notes(name: str, notes: list[str]) -> str:
    return f"{name} ({', '.join(notes)})" if notes else str(name)
