"""Which paths the system can take."""

import os
import reprlib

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
