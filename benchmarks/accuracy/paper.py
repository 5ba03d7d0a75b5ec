"""Runs cells of the ablation tables of Antoniou and Storkey 2019. A cell that is recorded is not run again."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product

from benchmarks.accuracy.paper_cell import NETWORK_SETTINGS, Cell, run_cell
from benchmarks.accuracy.paper_tables import SETTINGS, get_published_augmentations
from benchmarks.records import load_runs, record_run

# The first four are what the MAML++ authors' code does to Omniglot.
VARIANTS = ["shuffled", "binary", "inverted", "rotated", "temperature 10", "one wide task", "60 ways and turns"]


def parse_variant(text):
    """Return the comma-separated names of `text` in canonical order."""
    names = {name.strip() for name in text.split(",")} - {""}
    if not names <= set(VARIANTS):
        raise argparse.ArgumentTypeError(f"Expected names from {VARIANTS}, but got {text!r}.")
    return ", ".join(sorted(names, key=VARIANTS.index))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=NETWORK_SETTINGS, default="omniglot")
    parser.add_argument("--methods", nargs="+", choices=["ProtoNet", "MAML++"], default=["ProtoNet"])
    parser.add_argument(
        "--rows", nargs="+", required=True, help="codes, untrained, scratch, supervised, UMTRA, CACTUs, best or all"
    )
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS[:1])
    parser.add_argument("--transductive", action="store_true", help="as the paper presumably ran MAML++")
    parser.add_argument(
        "--variants", nargs="+", type=parse_variant, default=[""], help=f"comma-separated subsets of {VARIANTS}"
    )
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--processes", type=int, default=1, help="cells that run at once, on one device")
    return parser.parse_args()


def expand_row(name, dataset, method, setting):
    """Return the rows that `name` selects. "best" is the augmentation with the highest published accuracy."""
    published = get_published_augmentations(dataset, method, setting)
    if name == "best":
        return [max(published, key=published.get)]
    return list(published) if name == "all" else [name]


def list_cells(args):
    cells = []
    grid = product(args.seeds, args.variants, args.methods, args.settings, args.rows)
    for seed, variant, method, setting, name in grid:
        transductive = args.transductive and method == "MAML++"
        for row in expand_row(name, args.dataset, method, setting):
            steps = 0 if row in ("untrained", "scratch") else args.steps
            cells.append(Cell(args.dataset, method, row, setting, seed, transductive, steps, variant))
    return list(dict.fromkeys(cells))


if __name__ == "__main__":  # Worker processes import this module again.
    args = parse_arguments()
    pending_cells = [cell for cell in list_cells(args) if not load_runs("paper", cell=cell.to_dict())]
    with ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn")) as executor:
        futures = {executor.submit(run_cell, cell): cell for cell in pending_cells}
        for future in as_completed(futures):
            if error := future.exception():  # One diverged run must not discard the results of the others.
                print(f"{futures[future]} failed: {error!r}", flush=True)
            else:
                record_run("paper", cell=futures[future].to_dict(), **future.result())
    raise SystemExit(any(future.exception() for future in futures))
