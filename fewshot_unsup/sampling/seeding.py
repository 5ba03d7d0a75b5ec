"""Seeds the global random number generators within a context."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock

import numpy as np
import torch

# One lock per process ID: a worker forked while another thread held the lock could never acquire it.
_LOCKS: dict[int, RLock] = {}


@contextmanager
def seed_global_generators(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch, NumPy and `random` from `rng`, and restore their states on exit. A lock serializes threads.

    Kornia, torchvision and most users' own ops draw from these and take no generator.
    """
    seed = int(rng.integers(2**63))
    with _LOCKS.setdefault(os.getpid(), RLock()), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        restore.callback(np.random.set_state, np.random.get_state())
        np.random.seed(seed % 2**32)
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        if device.type not in ("cpu", "meta"):
            backend = torch.get_device_module(device)
            restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield
