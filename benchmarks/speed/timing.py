"""Times several functions in interleaved runs within one process. Memory figures need Linux."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch


class Timing(NamedTuple):
    seconds: float
    first_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{format_duration(self.seconds)}, {self.peak_megabytes:,.0f} MB"


def format_duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def read_memory_megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_cold_call(function: Callable[[], object]) -> tuple[float, float]:
    """Return one call's seconds, and its peak increase in resident memory (or allocated GPU memory) in MB."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        baseline = torch.cuda.memory_allocated()
        return time_call(function), (torch.cuda.max_memory_allocated() - baseline) / 2**20
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    baseline = read_memory_megabytes("VmRSS")
    return time_call(function), read_memory_megabytes("VmHWM") - baseline


def time_interleaved(
    candidates: dict[str, Callable[[], object]], seconds: float = 6, min_rounds: int = 3
) -> dict[str, Timing]:
    """Return the median of at least `min_rounds` rounds and `seconds`. The first call is reported separately."""
    first = {name: measure_cold_call(function) for name, function in candidates.items()}
    rounds, deadline = [], time.perf_counter() + seconds
    while len(rounds) < min_rounds or time.perf_counter() < deadline:
        rounds.append({name: time_call(function) for name, function in candidates.items()})
    return {name: Timing(statistics.median(times[name] for times in rounds), *first[name]) for name in candidates}
