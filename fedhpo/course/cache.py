"""What a search would otherwise repeat for each of its trials: costly values, and warnings."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from fedhpo.errors import logger

T = TypeVar("T")


class Cache(Generic[T]):
    """Keeps the `size` most recently used values."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        """The value under `key`, built if it is not there."""
        if key in self._values:
            self._values.move_to_end(key)
            return self._values[key]
        value = self._values[key] = build()
        if len(self._values) > self._size:
            self._values.popitem(last=False)
        return value


class Notices:
    """Logs one warning for each subject."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, message: str, subject: str | None = None, level: int = logging.WARNING) -> None:
        """Log `message`, unless its subject (by default the message itself) has come up before."""
        if (subject or message) not in self._given:
            self._given.add(subject or message)
            logger.log(level, message)
