"""Draws docs/images/pools.png: accuracy against labels, from the runs that accuracy/pools.py has recorded."""

from pathlib import Path

from matplotlib import pyplot

from benchmarks.accuracy.pool_sets import LABELS_PER_CLASS
from benchmarks.accuracy.pool_tables import get_method_accuracies

figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
points = [get_method_accuracies(str(count)) for count in LABELS_PER_CLASS]
for axis, title, set_slice in zip(axes, ["Tune sets", "Report sets"], [slice(4), slice(4, 8)], strict=True):
    for name in reversed(points[0]):
        accuracies = [100 * point[name][set_slice].mean() for point in points]
        axis.plot(LABELS_PER_CLASS, accuracies, "o-" if "Pool" in name else "s--", label=name.replace("`", ""))
    axis.set(title=title, xscale="log", xlabel="labels a class", ylabel="accuracy (%)")
    axis.set_xticks(LABELS_PER_CLASS, map(str, LABELS_PER_CLASS))
    axis.minorticks_off()
axes[1].legend(frameon=False)
figure.savefig(Path(__file__).parents[2] / "docs/images/pools.png", dpi=110)
