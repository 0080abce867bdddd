"""Params near given ones. Each stays within its bounds and keeps its type."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedhpo.config import CN
from fedhpo.config.space_spec import Dimension
from fedhpo.errors import logger
from fedhpo.search.scales import ChoiceScale, RangeScale, scale_of
from fedhpo.search.space import Space
from fedhpo.trials.work import Params

FACTORS = (0.8, 1.2)
REDRAW = 0.25
RATE = "train.optimizer.lr"


def client_keys(cfg: CN, space: Space) -> list[str]:
    """The keys of the space that can differ between clients."""
    return [key for key in space.keys if cfg.role_of(key).varies == "client"]


@dataclass(frozen=True)
class Spread:
    """How far arms or slots lie from their candidate. These are the keys of `hpo.table`."""

    eps: float  # a share of a number's range, and the probability that a choice changes
    lr_decades: float = 0.0  # in place of `eps` for the learning rate
    always_move: bool = True  # without it, a number stays if it rounds back or meets its bound

    def rates(self, key: str, value: Any) -> tuple[float, float] | None:
        """The lowest and the highest learning rate near `value`, if `lr_decades` applies."""
        if key != RATE or not self.lr_decades or not value > 0:
            return None
        return value / 10**self.lr_decades, value * 10**self.lr_decades


def warn_of_idle_decades(cfg: CN, space: Space) -> None:
    """Say so if the rate's own spread is set, and the rate is not searched."""
    if cfg.hpo.table.lr_decades and RATE not in space.keys:
        logger.warning("hpo.table.lr_decades has no effect, since hpo.ss has no %s.", RATE)


def nearby(
    space: Space, params: Params, keys: Iterable[str], rng: np.random.Generator, spread: Spread
) -> Params:
    """`params` with those of `keys` moved by up to `spread`, each on its own scale."""
    moved, keys = dict(params), list(keys)
    for key in (key for key in keys if key in params):
        scale = scale_of(key, dimension := space.dimensions[key].under(params))
        if spread.rates(key, params[key]):
            moved[key] = _rate_near(dimension, params[key], spread, rng)
        elif isinstance(scale, RangeScale):
            moved[key] = _number_near(dimension, scale, params[key], spread, rng)
        elif len(scale.choices) > 1 and rng.random() < spread.eps:
            shift = rng.integers(1, len(scale.choices))
            moved[key] = scale.choices[(scale.index(params[key]) + shift) % len(scale.choices)]
    return _consistent(space, params, moved, keys, rng)


def _rate_near(dimension: Dimension, rate: float, spread: Spread, rng: np.random.Generator) -> Any:
    rate = dimension.nearest(rate)  # a schedule may have left the range
    low, high = spread.rates(RATE, rate) or (rate, rate)
    if dimension.choices:
        near = [choice for choice in dimension.choices if low <= choice <= high]
        return near[rng.integers(len(near))]
    low, high = max(low, dimension.lower), min(high, dimension.upper)
    return dimension.nearest(low * (high / low) ** rng.random()) if low else rate


def _number_near(
    dimension: Dimension, scale: RangeScale, value: Any, spread: Spread, rng: np.random.Generator
) -> Any:
    unit, eps = scale.to_unit(value), spread.eps
    if not spread.always_move:
        return scale.from_unit(min(max(unit + rng.uniform(-eps, eps), 0.0), 1.0))
    moved = scale.from_unit(rng.uniform(max(unit - eps, 0.0), min(unit + eps, 1.0)))
    if dimension.is_finite and eps and moved == value:
        beside = [other for other in _beside(dimension, value) if other != value] or [value]
        return beside[rng.integers(len(beside))]
    return moved


def _beside(dimension: Dimension, value: Any) -> tuple[Any, Any]:
    """A step down and a step up in a finite range. At a bound, that one is `value`."""
    steps = dimension.steps_to(value)
    return dimension.after(steps - 1), dimension.after(steps + 1)


def within(space: Space, params: Params, centre: Params, spread: Spread) -> Params:
    """`params` with each number no further from that of `centre` than `nearby` would move it."""
    bounded = dict(params)
    for key in params.keys() & centre.keys():
        scale = scale_of(key, dimension := space.dimensions[key].under(params))
        if rates := spread.rates(key, centre[key]):
            bounded[key] = dimension.nearest(min(max(params[key], rates[0]), rates[1]))
        elif isinstance(scale, RangeScale):
            middle = scale.to_unit(centre[key])
            offset = scale.to_unit(params[key]) - middle
            if abs(offset) > spread.eps:
                bounded[key] = scale.from_unit(middle + math.copysign(spread.eps, offset))
                if spread.always_move and dimension.is_finite and bounded[key] == centre[key]:
                    bounded[key] = _beside(dimension, centre[key])[offset > 0]
    return bounded if _allows(space, bounded) else dict(params)


def mutated(space: Space, params: Params, keys: Iterable[str], rng: np.random.Generator) -> Params:
    """`params` with each of `keys` explored as in population-based training."""
    moved, fresh, keys = dict(params), _draw(space, params, rng), list(keys)
    for key in (key for key in keys if key in params):
        scale = scale_of(key, dimension := space.dimensions[key].under(params))
        if rng.random() < REDRAW:
            moved[key] = fresh[key]
        elif isinstance(scale, ChoiceScale):
            index = scale.index(params[key])
            beside = [k for k in (index - 1, index + 1) if 0 <= k < len(scale.choices)] or [index]
            moved[key] = scale.choices[rng.choice(beside)]
        else:
            moved[key] = _scaled(dimension, params[key], FACTORS[rng.integers(2)])
    return _consistent(space, params, moved, keys, rng)


def _scaled(dimension: Dimension, value: Any, factor: float) -> Any:
    if dimension.step:
        here, there = dimension.steps_to(value), dimension.steps_to(value * factor)
        side = 1 if factor > 1 else -1
        moved = dimension.after(here + side if there == here else there)
        return dimension.after(here - side) if moved == value else moved
    if dimension.kind == "float":
        return min(max(value * factor, dimension.lower), dimension.upper)
    step = max(abs(round(value * factor) - value), 1) * (1 if factor > 1 else -1)
    moved = min(max(value + step, dimension.lower), dimension.upper)
    if moved == value:  # at a bound, the only move is away from it
        return value + (1 if value == dimension.lower else -1)
    return moved


def _draw(space: Space, params: Params, rng: np.random.Generator) -> Params:
    """A value for every key, active or not, from the branch that applies beside `params`."""
    scales = {key: scale_of(key, each.under(params)) for key, each in space.dimensions.items()}
    return {key: scale.from_unit(rng.random()) for key, scale in scales.items()}


def _consistent(
    space: Space, params: Params, moved: Params, keys: list[str], rng: np.random.Generator
) -> Params:
    """`moved` as the space allows it, or `params` if other than `keys` would have to change.

    A moved parent may switch a key off, or on; one that comes on is drawn.
    """
    conditional = [key for key, dimension in space.dimensions.items() if dimension.conditional]
    if conditional:
        drawn = _draw(space, moved, rng)
        moved = moved | {key: drawn[key] for key in conditional if key not in moved}
    moved = space.active(moved)
    held = {key: value for key, value in params.items() if key not in keys}
    return moved if _allows(space, moved | held) else dict(params)


def _allows(space: Space, params: Params) -> bool:
    """Whether nothing is forbidden, and each active value is on its steps and in its branch."""
    kept = space.active(params).items()
    return not space.forbids(params) and all(params.get(key) == value for key, value in kept)
