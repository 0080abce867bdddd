"""Where a value was written, for errors, and where the files are that a config names."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedhpo.config.paths import require_path
from fedhpo.errors import ConfigError


class Located(dict[str, Any]):
    """A mapping that knows the place of each of its keys."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, str] = {}


def place_of(mapping: Any, key: Any, default: str = "") -> str:
    """The place of `key` if `mapping` was read from a file; otherwise `default`."""
    return mapping.places.get(key, default) if isinstance(mapping, Located) else default


def error_at(place: str | None, message: str) -> ConfigError:
    """An error whose message starts with the place, if that is known."""
    error = ConfigError(f"{place}: {message}" if place else message)
    error.__dict__["placed"] = bool(place)
    return error


@contextmanager
def at(place: str | None, subject: str = "") -> Iterator[None]:
    """Put `place` and `subject` before a ConfigError that names no closer place."""
    try:
        yield
    except ConfigError as error:
        if error.__dict__.get("placed"):
            raise
        message = f"{subject}: {error}" if subject else str(error)
        raise error_at(place, message) from error.__cause__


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
