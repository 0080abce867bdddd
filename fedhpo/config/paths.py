"""Find the files that a config names: beside it, then in the current folder."""

import glob
import os
from pathlib import Path


def _candidates(name: str, folder: Path | None) -> dict[Path, Path]:
    """The absolute paths that `name` may mean, in order, each with the folder it starts from."""
    bases = [folder, Path.cwd()] if folder else [Path.cwd()]
    return {Path(os.path.abspath(base / os.path.expanduser(name))): base for base in bases}


def find_input(name: str, folder: Path | None) -> Path | None:
    """The absolute path at which `name`, which may be a glob, exists."""
    for path, base in _candidates(name, folder).items():
        if os.path.exists(path) or next(glob.iglob(os.path.expanduser(name), root_dir=base), None):
            return path
    return None


def absolute_input(name: str, folder: Path | None) -> str:
    """Where `name` exists; or else the first place where it should be, for its reader to report."""
    return str(find_input(name, folder) or next(iter(_candidates(name, folder))))


def looked_in(name: str, folder: Path | None) -> str:
    """For an error: the places where `name` is not."""
    return f" (looked for {' and '.join(map(str, _candidates(name, folder)))})"
