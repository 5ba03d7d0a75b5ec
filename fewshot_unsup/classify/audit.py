"""Matches an audit's labels to predictions, and passes both to `statistics`."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fewshot_unsup.classify.accuracy import Accuracy
from fewshot_unsup.images import Label, LabelTable, read_table
from fewshot_unsup.images.labels.values import REJECTION_LABEL, normalize_label
from fewshot_unsup.statistics import Metrics, ProportionEstimate
from fewshot_unsup.statistics.proportions import UNLABELED, estimate_proportions
from fewshot_unsup.statistics.randomness import check_random_sample

if TYPE_CHECKING:
    from fewshot_unsup.classify.predictions import Predictions

type Groups = Iterable[Hashable] | Callable[[Path], Hashable]


class Audit(NamedTuple):
    """The audited images, apart from the classifier's own examples.

    Attributes:
        classes: The classifier's classes, then those that only the audit names.
        indices: (m,) the audited images.
        targets: (m,) their indices in `classes`.
    """

    classes: tuple[Label, ...]
    indices: np.ndarray
    targets: np.ndarray


def read_audit(predictions: "Predictions", labels: LabelTable) -> Audit:
    matched = read_table(labels, predictions.paths, len(predictions), predictions.hashes)
    if matched.external_files:
        raise ValueError(f"{next(iter(matched.external_files))} is none of the images that were classified. Remove it.")
    all_labels = matched.by_index | dict.fromkeys(matched.rejected_indices, REJECTION_LABEL)
    audit_labels = {index: label for index, label in all_labels.items() if index not in predictions.examples}
    if not audit_labels:
        raise ValueError(
            "No image is labelled, apart from the classifier's own examples, which are not a random sample. "
            "Label those of audit()."
        )
    classes: dict[object, Label] = {}
    for label in (*predictions.classes, *audit_labels.values()):
        classes.setdefault(normalize_label(label), label)
    columns = {key: column for column, key in enumerate(classes)}
    targets = [columns[normalize_label(label)] for label in audit_labels.values()]
    return Audit(tuple(classes.values()), np.array(list(audit_labels)), np.array(targets))


def read_random_audit(predictions: "Predictions", labels: LabelTable) -> Audit:
    """Return the audit, or raise ValueError if it is evidently not a random sample."""
    audit = read_audit(predictions, labels)
    population = np.setdiff1d(np.arange(len(predictions)), list(predictions.examples))
    check_random_sample(predictions.probabilities.numpy()[population], np.searchsorted(population, audit.indices))
    return audit


def compute_accuracy(predictions: "Predictions", labels: LabelTable) -> Accuracy:
    audit = read_audit(predictions, labels)
    expected = [predictions.classes[target] if target < len(predictions.classes) else None for target in audit.targets]
    correct_count = sum(
        predictions.labels[index] == label for index, label in zip(audit.indices, expected, strict=True)
    )
    return Accuracy(correct_count, len(expected))


def compute_metrics(predictions: "Predictions", labels: LabelTable) -> Metrics:
    audit = read_random_audit(predictions, labels)
    predicted = [predictions.labels[index] for index in audit.indices]
    predicted = [REJECTION_LABEL if label is None else label for label in predicted]
    columns = {name: column for column, name in enumerate(dict.fromkeys([*audit.classes, *predicted]))}
    confusion = np.zeros((len(columns), len(columns)), dtype=np.int64)
    np.add.at(confusion, (audit.targets, [columns[label] for label in predicted]), 1)
    return Metrics(tuple(columns), confusion)  # type: ignore[arg-type]


def estimate_grouped_proportions(
    predictions: "Predictions", labels: LabelTable, groups: Groups | None
) -> ProportionEstimate:
    audit = read_random_audit(predictions, labels)
    probabilities = predictions.probabilities.numpy()
    probabilities = np.pad(probabilities, [(0, 0), (0, len(audit.classes) - len(predictions.classes))])
    targets = np.full(len(predictions), UNLABELED)
    # The examples are outside the audit's population, and the model reproduces nearly all of their labels.
    example_indices = list(predictions.examples)
    targets[example_indices] = probabilities[example_indices].argmax(1)
    targets[audit.indices] = audit.targets
    is_audited = np.isin(np.arange(len(predictions)), audit.indices)
    group_estimates = {
        group: estimate_proportions(audit.classes, probabilities[indices], targets[indices], is_audited[indices])
        for group, indices in _group_indices(predictions, groups).items()
    }
    return replace(estimate_proportions(audit.classes, probabilities, targets, is_audited), groups=group_estimates)


def _group_indices(predictions: "Predictions", groups: Groups | None) -> dict[Hashable, list[int]]:
    if groups is None:
        return {}
    if callable(groups):
        groups = map(groups, predictions.paths or ())
    # The elements of a tensor would hash by identity.
    names = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    if isinstance(groups, str) or len(names) != len(predictions):
        raise ValueError(
            f"groups must give one group for each of the {len(predictions):,} images, but gave {len(names):,}. "
            "Pass a list in their order, or for files a function such as lambda path: path.parent.name."
        )
    indices_by_group: dict[Hashable, list[int]] = {}
    for index, name in enumerate(names):
        indices_by_group.setdefault(name, []).append(index)
    return indices_by_group
