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
    step: float | None = None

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


def uniform(lower: float, upper: float, *, step: float | None = None) -> Range:
    """A float drawn uniformly between `lower` and `upper`, or from `lower` on in each `step`.

    Examples:
        >>> analysis = fedhpo.run(lambda config: 0.0, {"momentum": fedhpo.uniform(0.5, 0.9)})
        >>> 0.5 <= analysis.trials[0].config["momentum"] <= 0.9
        True
    """
    return Range("float", float(lower), float(upper), step=step)


def loguniform(lower: float, upper: float, *, step: float | None = None) -> Range:
    """A float between `lower`, which is above 0, and `upper`, drawn uniformly on a log scale.

    With `step`, it is rounded to `lower` plus a multiple of that.

    Examples:
        >>> analysis = fedhpo.run(lambda config: 0.0, {"lr": fedhpo.loguniform(1e-4, 1)})
        >>> 1e-4 <= analysis.trials[0].config["lr"] <= 1
        True
    """
    return Range("float", float(lower), float(upper), log=True, step=step)


def randint(lower: int, upper: int, *, step: int | None = None) -> Range:
    """An integer from `lower` up to, but not including, `upper`; with `step`, as in `range`.

    Examples:
        >>> analysis = fedhpo.run(lambda config: 0.0, {"layers": fedhpo.randint(1, 4)})
        >>> analysis.trials[0].config["layers"] in (1, 2, 3)
        True
    """
    return Range("int", operator.index(lower), operator.index(upper) - 1, step=step)


def choice(categories: Iterable[Any]) -> Values:
    """One of `categories`, drawn uniformly.

    Examples:
        >>> analysis = fedhpo.run(lambda config: 0.0, {"optimizer": fedhpo.choice(["sgd", "adam"])})
        >>> analysis.trials[0].config["optimizer"] in ("sgd", "adam")
        True
    """
    return Values(tuple(categories), grid=False)


def grid_search(values: Iterable[Any]) -> Values:
    """Each of `values` in turn, in every combination with the config's other grids.

    Of several grids, the last varies fastest.

    Examples:
        >>> config = {"a": fedhpo.grid_search([1, 2]), "b": fedhpo.grid_search([3, 4])}
        >>> [trial.config for trial in fedhpo.run(lambda config: 0.0, config).trials]
        [{'a': 1, 'b': 3}, {'a': 1, 'b': 4}, {'a': 2, 'b': 3}, {'a': 2, 'b': 4}]
    """
    return Values(tuple(values), grid=True)


def sample_from(func: Callable[..., Any]) -> Computed:
    """What `func` returns. It takes nothing, or a `spec` whose `config` holds the other values.

    The `seed` of `run` also fixes its draws from the global generators.

    Examples:
        >>> double = fedhpo.sample_from(lambda spec: 2 * spec.config.a)
        >>> config = {"a": fedhpo.grid_search([1, 2]), "b": double}
        >>> [trial.config for trial in fedhpo.run(lambda config: 0.0, config).trials]
        [{'a': 1, 'b': 2}, {'a': 2, 'b': 4}]
    """
    if not callable(func):
        raise ConfigError(f"sample_from takes a function, not {func!r:.60}.")
    return Computed(func)
