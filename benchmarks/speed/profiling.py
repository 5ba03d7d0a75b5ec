"""Splits the time of a call on a CPU by kind of operator, and counts its floating-point operations."""

import timeit
from collections import Counter
from functools import cache, partial

import torch
import torch.nn.functional as F

from fewshot_unsup._utils.device import resolve_autocast_dtype
from fewshot_unsup._utils.torch_private import TorchDispatchMode

aten = torch.ops.aten

KINDS = ["Convolutions and products", "Tile transforms", "Other kernels"]
# The time of a shorter operator is mostly overhead, some of it the profile's own.
MIN_KERNEL_SECONDS = 5e-5


class OperatorProfile(TorchDispatchMode):
    """While active, sums the seconds of each of the `KINDS`, and the FLOPs of convolutions and products."""

    def __init__(self, clock):
        super().__init__()
        self.clock = clock
        self.seconds = Counter()
        self.flop_count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        start = self.clock()
        result = func(*args, **(kwargs or {}))
        seconds = self.clock() - start
        if flop_count := count_flops(func.overloadpacket, args, result):
            self.flop_count += flop_count
            self.seconds["Convolutions and products"] += seconds
        elif "embedding_bag" in func.name():
            self.seconds["Tile transforms"] += seconds
        elif seconds >= MIN_KERNEL_SECONDS:
            self.seconds["Other kernels"] += seconds
        return result


def count_flops(operator, args, result):
    if operator in (aten.mm, aten.bmm):
        return 2 * result.numel() * args[0].shape[-1]
    if operator in (aten.addmm, aten.baddbmm):
        return 2 * result.numel() * args[1].shape[-1]
    if operator is aten.convolution:
        return 2 * result.numel() * args[1].shape[1:].numel()
    if operator is aten.convolution_backward:
        d_output, _, weight, *_, mask = args
        return 2 * d_output.numel() * weight.shape[1:].numel() * sum(mask[:2])
    return 0


@cache
def measure_peak_flop_rate(clock):
    """Return the FLOPs per second of a large convolution or matrix product, whichever is higher."""
    dtype = resolve_autocast_dtype("auto", torch.device("cpu")) or torch.float32
    maps, filters = (torch.rand(count, side, side, 128).to(dtype).movedim(3, 1) for count, side in [(8, 32), (128, 3)])
    matrix = torch.rand(1024, 1024).to(dtype)
    rates = []
    for run in [partial(F.conv2d, maps, filters), partial(torch.mm, matrix, matrix)]:
        with OperatorProfile(clock) as profile:
            run()
        rates.append(profile.flop_count / min(timeit.repeat(run, timer=clock, repeat=10, number=1)))
    return max(rates)
