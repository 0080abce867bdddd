"""Users' files: which ones a name stands for, and what they hold."""

import glob
import hashlib
import os
from contextlib import suppress
from pathlib import Path


def input_files(name: str | os.PathLike[str]) -> list[Path]:
    """The files behind the name of a file, of a folder, or a pattern. None if there are none."""
    if not str(name):
        return []
    path = Path(name).expanduser()
    if os.path.isdir(path):
        return sorted(file for file in path.rglob("*") if os.path.isfile(file))
    return [path] if os.path.isfile(path) else sorted(map(Path, glob.glob(str(path))))


def first_bytes(path: Path, size: int | None = None) -> bytes:
    """So many bytes of a file, or all; none if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""


def digest(name: str | os.PathLike[str]) -> str:
    """A fingerprint of what those files hold."""
    whole = hashlib.sha256()
    for path in input_files(name):
        with suppress(OSError), open(path, "rb") as file:
            while block := file.read(2**20):
                whole.update(block)
    return whole.hexdigest()[:16]
