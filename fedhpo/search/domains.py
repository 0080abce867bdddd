"""The markers in a config for `run` that say where, and how, values are searched."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fedhpo.errors import ConfigError


@dataclass(frozen=True)
class Range:
    """Numbers between two ends, both included."""

    kind: str
    lower: float
    upper: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.lower <= self.upper:
            raise ConfigError(f"The range from {self.lower} to {self.upper} holds no value.")
        if self.log and self.lower <= 0:
            raise ConfigError(f"loguniform: lower must be above 0, not {self.lower}.")


@dataclass(frozen=True)
class Values:
    """Listed values, of which each is tried (`grid`) or one is drawn."""

    values: tuple[Any, ...]
    grid: bool

    def __post_init__(self) -> None:
        if not self.values:
            raise ConfigError(f"{'grid_search' if self.grid else 'choice'} needs a value.")


@dataclass(frozen=True)
class Computed:
    """A value from a function."""

    function: Callable[..., Any]


def uniform(lower: float, upper: float) -> Range:
    """A float drawn uniformly between the two ends."""
    return Range("float", float(lower), float(upper))


def loguniform(lower: float, upper: float) -> Range:
    """A float whose logarithm is drawn uniformly."""
    return Range("float", float(lower), float(upper), log=True)


def randint(lower: int, upper: int) -> Range:
    """An integer from `lower` up to, but not including, `upper`."""
    return Range("int", operator.index(lower), operator.index(upper) - 1)


def choice(categories: Iterable[Any]) -> Values:
    """One of `categories`, drawn uniformly."""
    return Values(tuple(categories), grid=False)


def grid_search(values: Iterable[Any]) -> Values:
    """Each of `values` in turn, in every combination with the config's other grids."""
    return Values(tuple(values), grid=True)


def sample_from(func: Callable[..., Any]) -> Computed:
    """What `func(spec)` returns, where `spec.config` holds the values so far."""
    if not callable(func):
        raise ConfigError(f"sample_from takes a function, not {func!r:.60}.")
    return Computed(func)
