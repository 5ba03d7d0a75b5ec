"""The Measure view: a random sample whose labels go to a second CSV, and what it says about the predictions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from fewshot_unsup.classify import Predictions
from fewshot_unsup.ui.catalog import ImageCatalog
from fewshot_unsup.ui.protocol import AUDIT_PREFIX, AuditReport, ClassReport, ImageId, Item

_MAX_GROUP_COUNT = 8


def get_audit_path(label_path: Path) -> Path:
    return label_path.with_name("audit.csv" if label_path.stem == "labels" else f"{label_path.stem}-audit.csv")


def draw_audit_items(
    catalog: ImageCatalog, predictions: Predictions, audit_labels: Mapping[ImageId, str], count: int
) -> list[Item]:
    """Return the next `count` images of one fixed random order. They have no suggestion, which would bias the user."""
    ids = dict.fromkeys(catalog.ids[index] for index in predictions.audit(len(predictions)).indices)
    return [Item(AUDIT_PREFIX + image_id) for image_id in ids if image_id not in audit_labels][:count]


def create_audit_report(
    catalog: ImageCatalog, predictions: Predictions, audit_labels: Mapping[ImageId, str]
) -> AuditReport:
    """Return the estimates, also for each directory if the images are in a few."""
    labels = catalog.index_labels(audit_labels)
    estimate = predictions.estimate_proportions(labels, _name_directories(predictions.paths or ()))
    metrics = predictions.compute_metrics(labels)
    accuracy = predictions.accuracy(labels)
    precision = metrics.estimate_rates("precision")
    recall = metrics.estimate_rates("recall")
    rows = [
        ClassReport(
            name=str(name),
            count=count,
            proportion=estimate.estimates[name],
            group_proportions=[str(group.estimates[name]) for group in estimate.groups.values()],
            precision=str(precision[name]),
            recall=str(recall[name]),
        )
        for name, count in estimate.counts.items()
    ]
    return AuditReport(str(accuracy), list(map(str, estimate.groups)), rows)


def _name_directories(paths: Sequence[Path]) -> list[str] | None:
    """Return each file's directory below their common root, or None unless there are 2 to `_MAX_GROUP_COUNT`."""
    directories = [path.parent for path in paths]
    distinct = set(directories)
    if not 1 < len(distinct) <= _MAX_GROUP_COUNT:
        return None
    root = os.path.commonpath(distinct)
    names = {directory: os.path.relpath(directory, root) for directory in distinct}
    return [names[directory] for directory in directories]
