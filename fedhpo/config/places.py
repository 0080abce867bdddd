"""Where a value was written, for errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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
