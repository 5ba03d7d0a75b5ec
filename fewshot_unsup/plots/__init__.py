"""Plots of tasks, training and results. They need matplotlib.

Each function returns a `Figure`, which a notebook shows and `savefig` writes.
"""

from fewshot_unsup.plots.drift_images import drift
from fewshot_unsup.plots.galleries import classes, picks, predictions
from fewshot_unsup.plots.heat_maps import explanations
from fewshot_unsup.plots.summaries import confusion, pool, proportions
from fewshot_unsup.plots.training import history, task, views, weights

__all__ = [
    "classes",
    "confusion",
    "drift",
    "explanations",
    "history",
    "picks",
    "pool",
    "predictions",
    "proportions",
    "task",
    "views",
    "weights",
]
