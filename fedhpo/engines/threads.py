"""Small models leave torch one thread, and the kernel the others.

torch's threads spin while they wait. On a busy machine that makes small operations costly.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

_CALLERS = ContextVar("threads", default=0)  # the count that torch had before


def kernel_threads() -> int:
    """As many as the caller gave torch, which follows OMP_NUM_THREADS and a worker's share."""
    return _CALLERS.get() or torch.get_num_threads()


@contextlib.contextmanager
def one_torch_thread(wanted: bool = True) -> Iterator[None]:
    """The caller's count comes back afterwards."""
    count = torch.get_num_threads()
    if not wanted or count == 1:
        yield
        return
    token = _CALLERS.set(count)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)
        _CALLERS.reset(token)
