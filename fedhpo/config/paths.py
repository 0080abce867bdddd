"""Which paths the system can take, and where the files are that a config names."""

import glob
import os
import reprlib
from pathlib import Path

from fedhpo import limits
from fedhpo.errors import ConfigError, InputError


def require_path(path: str | os.PathLike[str], error: type[InputError] = ConfigError) -> None:
    """Refuse a path on which the system's calls would raise, in place of finding no file."""
    shown = reprlib.repr(os.fspath(path))
    try:
        raw = os.path.abspath(os.fsencode(path))
    except UnicodeEncodeError:
        raise error(f"the path {shown} is not UTF-8 text. Rename the file.") from None
    if "\0" in os.fspath(path):
        raise error(f"the path {shown} holds a NUL character. Remove that.")
    place = f"the path {shown} is too long"
    limits.NAME_BYTES.require(max(map(len, raw.split(os.sep.encode()))), place, error)
    limits.PATH_BYTES.require(len(raw), place, error)


def _candidates(name: str, folder: Path | None) -> dict[Path, Path]:
    """The absolute paths that `name` may mean, in order, each with the folder it starts from."""
    require_path(name)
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
