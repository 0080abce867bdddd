"""Writing files so that a reader, or a resume, sees the old content or the new."""

import os
from pathlib import Path

PARTIAL = ".partial"  # the suffix of a file that is still being written


def write_atomically(path: Path, content: bytes, *, sync: bool = False) -> None:
    """Replace `path` with `content` in one step; with `sync`, it also survives a power cut."""
    partial = f"{path}{PARTIAL}"
    with open(partial, "wb") as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    os.replace(partial, path)
