"""Writing files so that a reader, or a resume, sees the old content or the new."""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fedhpo.errors import RunError, is_disk_fault

PARTIAL = ".partial"  # the suffix of a file that is still being written


def write_atomically(path: Path, content: bytes, *, sync: bool = False) -> None:
    """Replace `path` with `content` in one step; with `sync`, it also survives a power cut."""
    with replacing(path, sync=sync) as file:
        file.write(content)


def update_file(path: Path, content: Callable[[], Iterable[bytes]]) -> None:
    """The same, synced, for the pieces that `content` gives. An equal file is left alone."""
    if path.is_file():
        with path.open("rb") as old:
            if all(old.read(len(piece)) == piece for piece in content()) and not old.read(1):
                return
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, sync=True) as file:
        file.writelines(content())


def copy_atomically(source: Path, path: Path) -> None:
    """The same for a file's content, which may exceed the memory. An equal file is left alone."""
    if not path.is_file() or not (path.samefile(source) or filecmp.cmp(source, path, False)):
        with source.open("rb") as content, replacing(path, sync=True) as file:
            shutil.copyfileobj(content, file)


@contextmanager
def replacing(path: Path, *, sync: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which replaces `path` once it is whole."""
    partial = f"{path}{PARTIAL}"
    with open(partial, "wb") as file:
        yield file
        if sync:
            file.flush()
            os.fsync(file.fileno())
    os.replace(partial, path)
    if sync:  # a name is part of its folder
        with suppress(OSError):  # which not every system can sync
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full disk, or a folder that has become read-only, into a message."""
    try:
        yield
    except OSError as error:
        if not is_disk_fault(error) and not isinstance(error, PermissionError):
            raise
        raise RunError(
            f"Cannot write {error.filename or folder}: {error.strerror}. What was finished is "
            "kept. Make room or allow writing, then run the same command again."
        ) from error
