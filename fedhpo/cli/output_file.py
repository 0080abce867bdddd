"""The file that a command's `-o` names."""

import os
from collections.abc import Iterable
from pathlib import Path

from fedhpo.config.paths import require_path
from fedhpo.errors import InputError
from fedhpo.store import layout
from fedhpo.store.atomic import write_atomically

_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".json", ".npz", ".safetensors", ".gz", ".zip")


def output_path(name: str, inputs: Iterable[Path], suffix: str) -> Path:
    """The path for a file of the kind `suffix`, if that replaces neither an input nor a result."""
    require_path(name)
    path = Path(os.path.expanduser(name))
    problem = ""
    if path.is_dir():
        problem = "is a folder"
    elif path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        problem = "is an input, and would be replaced"
    elif path.name in layout.RUN_FILES and (path.parent / layout.HEADER).exists():
        problem = "is one of an experiment's own files"
    elif path.suffix.lower() in _OTHER_FORMATS:
        problem = f"would not be what its name says: the output is {suffix}"
    if problem:
        raise InputError(f"{path} {problem}. Name another file with -o.")
    return path


def write_output(path: Path, content: bytes) -> None:
    """Write the file whole or not at all, and make its folder."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and (path.is_symlink() or not path.is_file()):  # such as /dev/stdout
            path.write_bytes(content)
        else:
            write_atomically(path, content)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Name another file with -o."
        ) from None
