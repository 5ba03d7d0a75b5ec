"""Draws docs/images/tasks.png: a supervised task beside a self-supervised one from AAL."""

from pathlib import Path

from matplotlib import pyplot

import fewshot_unsup as fu

WAYS = 4
ORDER = [2, 0, 3, 1]
NAMES = "ABCD"

train, _, test = fu.datasets.synthetic_characters((40, 1, 20), size=56)
supervised = fu.LabeledTaskSampler(test, ways=WAYS, queries=1, seed=2).draw(0)
self_supervised = fu.TaskSampler(train.images, fu.Augmentation.handwriting(56), ways=WAYS, seed=1).draw(0)
PANELS = {
    "A real task: 4-way 1-shot\nThe queries are other drawings": supervised,
    "A made-up task, which needs no labels\nThe queries are augmented copies": self_supervised,
}

figure = pyplot.figure(figsize=(9, 3.1), layout="constrained")
for panel, (title, task) in zip(figure.subfigures(1, 2, wspace=0.1), PANELS.items(), strict=True):
    panel.suptitle(title, fontsize=11)
    support, queries = panel.subplots(2, WAYS, subplot_kw={"xticks": [], "yticks": []})
    for column, label in enumerate(ORDER):
        support[column].imshow(task.support_x[0, column, 0], cmap="gray_r")
        support[column].set_xlabel(NAMES[column])
        queries[column].imshow(task.query_x[0, label, 0], cmap="gray_r")
        queries[column].set_xlabel(f"? ({NAMES[label]})")
    support[0].set_ylabel("support")
    queries[0].set_ylabel("queries")
figure.savefig(Path(__file__).parents[2] / "docs/images/tasks.png", dpi=100)
