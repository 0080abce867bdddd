"""The kernel's shared libraries, one for each instruction set, and the threads that run them."""

import ctypes
import functools
import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from fedhpo.engines.native.jobs import STRUCT_BYTES, Job, PredictionJob

_LANES = {"avx512": 16, "avx2": 8, "baseline": 4}
# In multiplications: what is worth waking a thread for, and what Ctrl-C should not wait for.
_WORTH_A_THREAD, _LONG = 1 << 23, 1 << 32


class Library:
    """The kernel for one instruction set."""

    def __init__(self, name: str, path: str | Path) -> None:
        self.name, self._library = name, ctypes.CDLL(str(path))
        for function in (self._library.fedhpo_train, self._library.fedhpo_predict):
            function.restype = ctypes.c_bool
        self.is_current = self._library.fedhpo_struct_bytes() == STRUCT_BYTES

    def most_lanes(self) -> int:
        return int(self._library.fedhpo_most_lanes())

    def run(self, job: Job, multiplications: float, threads: int) -> None:
        """Do all of `job`, on as many of `threads` as pays."""
        predicts = isinstance(job, PredictionJob)
        function = self._library.fedhpo_predict if predicts else self._library.fedhpo_train
        call = functools.partial(function, ctypes.byref(job))
        threads = max(min(threads, job.count, int(multiplications // _WORTH_A_THREAD)), 1)
        job.parts = 2 * threads - 1  # portions shrink, so that the threads end together
        # Python hears a signal only between calls, so a long one is left to the pool.
        joins = multiplications < _LONG
        futures = []
        try:
            for _ in range(threads - joins):
                futures.append(_pool().submit(call))
            succeeded = [call()] if joins else []
            succeeded += [future.result() for future in futures]
        except BaseException:
            job.is_cancelled = True
            wait(futures)
            raise
        if not all(succeeded):
            raise MemoryError("The native engine ran out of memory.")


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Its threads start when they are first needed, and sleep between jobs."""
    return ThreadPoolExecutor(os.cpu_count(), "fedhpo-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _load(name: str) -> Library | None:
    spec = importlib.util.find_spec(f"{__package__}._{name}")
    try:
        library = Library(name, spec.origin) if spec and spec.origin else None
    except (OSError, AttributeError):
        return None
    return library if library and library.is_current else None


@functools.cache
def libraries() -> list[Library]:
    """Those that were built and that this processor runs, the widest first."""
    if (baseline := _load("baseline")) is None:
        return []
    wider = [name for name, lanes in _LANES.items() if 4 < lanes <= baseline.most_lanes()]
    return [*filter(None, map(_load, wider)), baseline]
