"""Regenerates the tables in the README, docs/ and benchmarks/ from results/. Each follows `<!-- table: NAME -->`."""

import re
from pathlib import Path

from benchmarks import headlines
from benchmarks.accuracy import excerpts, paper_tables, pool_tables, recipe_tables
from benchmarks.records import load_runs
from fewshot_unsup._utils.console import format_markdown_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/**/*.md"))]
# Each builder returns a header, rows and their source runs. Other tables are rendered as recorded.
TABLE_BUILDERS = headlines.TABLES | excerpts.TABLES | paper_tables.TABLES | pool_tables.TABLES | recipe_tables.TABLES
_TABLE_PATTERN = re.compile(r"^(<!-- table: (\w+) -->\n)(?:\n(?:\|.*\n)+)?(?:\nMeasured on .*\n)?", re.MULTILINE)


def load_recorded_table(name):
    runs = load_runs(name)
    if not runs:
        raise ValueError(f"Table {name!r} has no builder and no runs in results/{name}.jsonl.")
    header = list(dict.fromkeys(heading for run in runs for heading in run["row"]))
    return header, [[run["row"].get(heading, "") for heading in header] for run in runs], runs


def describe_hardware(runs):
    machines = dict.fromkeys(re.sub(r"\+\w+|default precision torch\.", "", run["machine"]) for run in runs)
    return "; ".join(machines).replace(" 1 thread(s)", " 1 thread").replace("thread(s)", "threads")


def render_table(name):
    header, rows, runs = TABLE_BUILDERS[name]() if name in TABLE_BUILDERS else load_recorded_table(name)
    text = f"\n{format_markdown_table(header, rows)}\n"
    return f"{text}\nMeasured on {describe_hardware(runs)}.\n" if runs else text


def update_tables(page):
    return _TABLE_PATTERN.sub(lambda match: match[1] + render_table(match[2]), page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(update_tables(path.read_text("utf-8")), "utf-8")
