"""Each call, command and page action on a typical input and on one ten times larger. Run it on an idle machine."""

import argparse
import subprocess
import sys
from itertools import chain

import torch

from benchmarks.records import record_table
from benchmarks.speed.call_inputs import CALLS
from benchmarks.speed.calls_formats import FORMAT_CALLS
from benchmarks.speed.calls_pool import POOL_CALLS
from benchmarks.speed.timing import format_duration, measure_cold_call, time_call

GROUPS = {"core": CALLS, "formats": FORMAT_CALLS, "pool": POOL_CALLS}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", default=[""], help="the calls whose names contain one of these")
parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
args = parser.parse_args()
torch.manual_seed(0)

for call, unit, base_size, prepare in chain.from_iterable(GROUPS[group] for group in args.groups):
    if not any(part in call for part in args.only):
        continue
    cells = []
    times = []
    for size in (base_size, 10 * base_size):
        run_call = prepare(size)
        if size == base_size:
            run_call()  # Warm-up, to exclude imports and cache fills.
        first_seconds, peak_megabytes = measure_cold_call(run_call)
        times.append(
            first_seconds if first_seconds > 1 else sorted([first_seconds, time_call(run_call), time_call(run_call)])[1]
        )
        cells.append(f"{format_duration(times[-1])}, {peak_megabytes:,.0f} MB")
    row = [f"`{call}`", f"{base_size:,} {unit}", *cells, f"{times[1] / times[0]:.1f}x"]
    record_table("calls", ["Call", "Usual input", "Time, memory", "Ten times larger", "Growth"], [row])

IMPORT_SCRIPT = (
    "import time, torch; start = time.perf_counter(); import fewshot_unsup; print(time.perf_counter() - start)"
)
import_times = sorted(float(subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT])) for _ in range(3))
print(f"Importing adds {format_duration(import_times[1])} to torch's own import.")
