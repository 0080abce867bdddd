"""Params near given ones. Each stays within its bounds and keeps its type."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fedhpo.config import CN
from fedhpo.config.spaces import Dimension
from fedhpo.search.scales import ChoiceScale, RangeScale, scale_of
from fedhpo.search.space import Space
from fedhpo.trials.work import Params

FACTORS = (0.8, 1.2)
REDRAW = 0.25


def client_keys(cfg: CN, space: Space) -> list[str]:
    """The keys of the space that can differ between clients."""
    return [key for key in space.keys if cfg.role_of(key).varies == "client"]


def nearby(
    space: Space,
    params: Params,
    keys: Iterable[str],
    rng: np.random.Generator,
    radius: float,
    change: float,
) -> Params:
    """`params` with those of `keys` moved a little.

    A number moves by up to `radius` of its range, on its own scale. A choice becomes another with
    probability `change`.
    """
    moved = dict(params)
    for key in (key for key in keys if key in params):
        scale = scale_of(key, space.dimensions[key])
        if isinstance(scale, RangeScale):
            unit = scale.to_unit(params[key]) + rng.uniform(-radius, radius)
            moved[key] = scale.from_unit(min(max(unit, 0.0), 1.0))
        elif len(scale.choices) > 1 and rng.random() < change:
            shift = rng.integers(1, len(scale.choices))
            moved[key] = scale.choices[(scale.index(params[key]) + shift) % len(scale.choices)]
    return _consistent(space, moved, rng)


def within(space: Space, params: Params, centre: Params, radius: float) -> Params:
    """`params` with each number at most `radius` of its range from that of `centre`."""
    bounded = dict(params)
    for key in params.keys() & centre.keys():
        scale = scale_of(key, space.dimensions[key])
        if isinstance(scale, RangeScale):
            middle = scale.to_unit(centre[key])
            offset = scale.to_unit(params[key]) - middle
            if abs(offset) > radius:
                bounded[key] = scale.from_unit(middle + math.copysign(radius, offset))
    return bounded


def mutated(space: Space, params: Params, keys: Iterable[str], rng: np.random.Generator) -> Params:
    """`params` with each of `keys` explored as in population-based training."""
    moved, fresh = dict(params), _draw(space, rng)
    for key in (key for key in keys if key in params):
        scale = scale_of(key, space.dimensions[key])
        if rng.random() < REDRAW:
            moved[key] = fresh[key]
        elif isinstance(scale, ChoiceScale):
            index = scale.index(params[key])
            beside = [k for k in (index - 1, index + 1) if 0 <= k < len(scale.choices)] or [index]
            moved[key] = scale.choices[rng.choice(beside)]
        else:
            moved[key] = _scaled(space.dimensions[key], params[key], FACTORS[rng.integers(2)])
    return _consistent(space, moved, rng)


def _scaled(dimension: Dimension, value: Any, factor: float) -> Any:
    if dimension.kind == "float":
        return min(max(value * factor, dimension.lower), dimension.upper)
    step = max(abs(round(value * factor) - value), 1) * (1 if factor > 1 else -1)
    moved = min(max(value + step, dimension.lower), dimension.upper)
    if moved == value:  # at a bound, the only move is away from it
        return value + (1 if value == dimension.lower else -1)
    return moved


def _draw(space: Space, rng: np.random.Generator) -> Params:
    """A value for every key, active or not."""
    return {key: scale_of(key, d).from_unit(rng.random()) for key, d in space.dimensions.items()}


def _consistent(space: Space, params: Params, rng: np.random.Generator) -> Params:
    """A moved parent may switch a key off, or on; one that comes on is drawn."""
    conditional = [key for key, dimension in space.dimensions.items() if dimension.conditional]
    if not conditional:
        return params
    drawn = {key: value for key, value in _draw(space, rng).items() if key in conditional}
    return space.active(params | {key: drawn[key] for key in drawn if key not in params})
