"""Sends objects that hold lambdas or notebook-defined code to `DataLoader` workers.

Workers started by forkserver (the default since Python 3.14) or spawn receive their dataset by `pickle`, which stores
functions and classes by import path. cloudpickle stores those that cannot be imported by value.
"""

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle  # type: ignore[import-untyped]


def register_cloudpickle_reducer(cls: type) -> None:
    """Make `multiprocessing` serialize instances of exactly `cls` with cloudpickle. `pickle` itself is unaffected."""
    ForkingPickler.register(cls, _reduce_with_cloudpickle)


class _WorkerPickler(cloudpickle.Pickler):
    """cloudpickle with the reducers of `multiprocessing`, so that tensors are shared with the worker, not copied."""

    def __init__(self, file: io.BytesIO) -> None:
        reducers = {**ForkingPickler(file).dispatch_table, **cloudpickle.Pickler.dispatch_table}
        self.dispatch_table = {
            cls: reducer for cls, reducer in reducers.items() if reducer is not _reduce_with_cloudpickle
        }
        super().__init__(file)


def _reduce_with_cloudpickle(instance: object) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
    buffer = io.BytesIO()
    _WorkerPickler(buffer).dump(instance)
    return pickle.loads, (buffer.getvalue(),)
