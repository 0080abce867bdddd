"""When a key has an effect, or an algorithm is on: `key` or `key=value`, joined by ' or '."""

from collections.abc import Callable
from functools import cache
from typing import Any

METHOD, ADD_ONS = "federate.method", "federate.add_ons"


@cache
def alternatives(condition: str) -> tuple[tuple[str, str], ...]:
    """Each key with the value that it must have; empty where any true value will do."""
    parts = [part.strip().partition("=") for part in condition.split(" or ")]
    return tuple((key, value) for key, _, value in parts if key)


def meets(key: str, wanted: str, value_of: Callable[[str], Any]) -> bool:
    """Whether one alternative holds. An add-on counts as the method does."""
    value = value_of(key)
    if not wanted:
        return bool(value)
    values = [value, *(value_of(ADD_ONS) or ())] if key == METHOD else [value]
    return any(str(each).lower() == wanted.lower() for each in values)


def holds(condition: str, value_of: Callable[[str], Any]) -> bool:
    """Whether any alternative does."""
    return any(meets(key, wanted, value_of) for key, wanted in alternatives(condition))


def unmet(condition: str) -> str:
    """Words for a condition that does not hold, by its first key."""
    (key, wanted), *_ = both = alternatives(condition)
    values = " or ".join(value for other, value in both if other == key)
    return f"{key} is not {values}" if wanted else f"{key} is off"
