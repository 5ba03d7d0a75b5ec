"""Draws Omniglot accuracy against training time, from the runs that recipe.py has recorded."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt

from benchmarks.records import load_runs

ROOT = Path(__file__).parents[2]
# The best cell of the AAL paper, and UFLST's record.
PANELS = {"5-way 1-shot": (88.40, 97.03), "20-way 1-shot": (70.21, 91.28)}

runs = defaultdict(list)
for run in load_runs("recipe", data="omniglot"):
    if run["minutes"] and "1 thread" in run["machine"]:
        runs[run["minutes"]].append(run["scores"])
minutes = sorted(runs)

figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for axis, (setting, (paper, best_published)) in zip(axes, PANELS.items(), strict=True):
    axis.plot(minutes, [fmean(run[setting][0] for run in runs[m]) for m in minutes], "o-", label="pretrain")
    axis.axhline(best_published, color="black", linestyle="--", linewidth=1, label="published record (UFLST)")
    axis.axhline(paper, color="grey", linestyle=":", label="published AAL, best cell")
    axis.set(title=setting, xscale="log", xlabel="minutes of training on one CPU core", ylabel="test accuracy (%)")
    axis.set_xticks(minutes, [f"{m:g}" for m in minutes])
    axis.minorticks_off()
axes[1].legend(loc="center right")
figure.savefig(ROOT / "docs/images/accuracy.png", dpi=110)
