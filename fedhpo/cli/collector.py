"""Keeps the garbage collector away from what a command imports.

torch makes half a million objects that stay. Walking through them again and again, and once more at
the exit, would take a third of a short command's time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL = gc.get_threshold()
_WHILE_STARTING = (100_000, *_USUAL[1:])


@contextmanager
def whole_process() -> Iterator[None]:
    """Collect rarely until `started`, and not at the exit."""
    gc.set_threshold(*_WHILE_STARTING)
    try:
        yield
    finally:
        gc.collect(1)
        gc.freeze()


def started() -> None:
    """Training begins, and its garbage may hold large tensors."""
    if gc.get_threshold() == _WHILE_STARTING:
        gc.collect(0)
        gc.freeze()
        gc.set_threshold(*_USUAL)
