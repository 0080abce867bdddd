"""The lock that keeps a second writer out of a folder. It dies with its process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedhpo.errors import FolderError
from fedhpo.store.layout import LOCK


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock."""
    import filelock

    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0.5)  # long enough to outlast a reader's `is_locked`
    except filelock.Timeout:
        raise FolderError(
            f"{folder} is locked: another search is running in it. Wait for that one, "
            "or choose another hpo.working_folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    """Whether a search is writing here. Unlike taking the lock, asking writes nothing."""
    if sys.platform == "win32":
        return (folder / LOCK).exists()  # there, filelock removes the file as it lets go
    import fcntl

    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
