"""Runs examples/omniglot_aal.py, with its arguments, and records the result."""

import runpy
from pathlib import Path

from benchmarks.records import format_accuracy, record_table

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "omniglot_aal.py"))
args = example["args"]
history = example["learner"].history
published, _ = example["PUBLISHED_CELLS"].get(args.method, {}).get((args.ways, args.shots), (None, None))
protocol = " --protocol paper" if args.protocol == "paper" else ""
row = {
    "Omniglot, no labels": f"`--method {args.method}{protocol}`, {args.ways}-way {args.shots}-shot",
    "Training": f"{history.seconds[-1] / 60:.0f} minutes, {history.steps:,} steps",
    "Ours": format_accuracy(example["result"]),
    "Published, after full training": f"{published:.1f}" if published else "",
}
record_table("example", list(row), [list(row.values())])
