"""Stores each result as a line of results/NAME.jsonl, with a description of the machine."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup._utils.device import resolve_autocast_dtype, resolve_device

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def record_run(name: str, **fields: object) -> None:
    """Append a run with these `fields`. Several processes may append to one file."""
    run = fields | {"machine": describe_machine()}
    print(json.dumps(run), flush=True)
    with (RESULTS_DIRECTORY / f"{name}.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(run, ensure_ascii=False) + "\n")


def record_table(name: str, header: list[str], rows: list[list[object]]) -> None:
    """Add `rows` to a table. A row's key is its first cell, and it replaces any row with the same key."""
    print(f"\n{format_markdown_table(header, rows)}\n\n{describe_machine()}", flush=True)
    table = load_rows_by_key(name)
    if table.keys() <= {row[0] for row in rows}:  # A complete table keeps its own order, which may be a ranking.
        table = {}
    options = shlex.join(argument for argument in sys.argv[1:] if not Path(argument).is_absolute())
    for row in rows:
        table[row[0]] = {"row": dict(zip(header, row, strict=True)), "options": options, "machine": describe_machine()}
    _write_runs(name, list(table.values()))


def record_set_result(table: str, name: str, result: dict[str, object], has_mean: bool = True) -> None:
    """Add the row of one set to `table`, and update the mean of all its sets."""
    rows = {key: list(run["row"].values())[1:] for key, run in load_rows_by_key(table).items() if key != "Mean"}
    rows[name] = [value if isinstance(value, str) else round(float(value), 1) for value in result.values()]
    if has_mean:
        rows["Mean"] = np.mean(list(rows.values()), 0).round(1).tolist()
    record_table(table, ["Set", *result], [[key, *row] for key, row in rows.items()])


def load_runs(name: str, **expected: object) -> list[dict]:
    """Return the recorded runs whose fields have the `expected` values."""
    path = RESULTS_DIRECTORY / f"{name}.jsonl"
    runs = map(json.loads, path.read_text("utf-8").splitlines()) if path.exists() else []
    return [run for run in runs if expected.items() <= run.items()]


def load_rows_by_key(name: str) -> dict[object, dict]:
    """Return the runs that `record_table` stored, by the first cell of their row."""
    return {next(iter(run["row"].values())): run for run in load_runs(name)}


def describe_machine() -> str:
    device = resolve_device(None)
    name = torch.cuda.get_device_name() if device.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    dtype = resolve_autocast_dtype("auto", device) or torch.float32
    return f"{name}, {torch.get_num_threads()} thread(s), torch {torch.__version__}, default precision {dtype}"


def to_percent_pair(result) -> list[float]:
    """Return an evaluation's accuracy and the half-width of its 95% interval, in percent."""
    return [round(100 * result.accuracy, 2), round(100 * result.ci95, 2)]


def format_accuracy(result) -> str:
    return f"{100 * result.accuracy:.1f} ± {100 * result.ci95:.1f}"


def format_seed_intervals(runs: list[list[float]]) -> list[str]:
    """Format the mean of each column of fractions, in percent, with Student's 95% interval over the runs."""
    half_widths = stats.t.ppf(0.975, len(runs) - 1) * stats.sem(runs)
    return [
        f"{100 * mean:.1f} ± {100 * half_width:.1f}"
        for mean, half_width in zip(np.mean(runs, 0), half_widths, strict=True)
    ]


def _write_runs(name: str, runs: list[dict]) -> None:
    lines = [json.dumps(run, ensure_ascii=False) + "\n" for run in runs]
    (RESULTS_DIRECTORY / f"{name}.jsonl").write_text("".join(lines), "utf-8")
