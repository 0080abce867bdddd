"""`Space`: the params that a search may propose."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedhpo import limits
from fedhpo.config.forbidden import ABSENT, Forbidden, Wanted
from fedhpo.config.space_spec import FORBIDDEN, Dimension, SpaceSpec
from fedhpo.config.spaces import parse_space
from fedhpo.config.tree import copy_value
from fedhpo.errors import ConfigError
from fedhpo.search.scales import scale_of

_DRAWS = 100  # of `sample`, before it takes what is allowed near a forbidden one


class Space:
    """Keys with their ranges or choices, conditions on them, and forbidden combinations.

    All params that it gives are on their steps, within their branches and not forbidden.
    Its `len` is the number of keys.

    Args:
        mapping: A search space, written as for `hpo.ss`.

    Attributes:
        keys: The keys in the mapping's order, which is that of the unit cube's axes.
        dimensions: Each key's `kind` ('float', 'int' or 'cate'), `lower`, `upper`, `log`, `step`
            and `choices`. For a key with branches these span them all, and `under(params)` gives
            the same for the branch that applies.

    Examples:
        >>> space = fedhpo.Space({"steps": {"type": "int", "lower": 1, "upper": 3}, "b": [8, 16]})
        >>> space.from_unit([0.5, 1.0])
        {'steps': 2, 'b': 16}
        >>> len(space.grid())
        6
    """

    def __init__(self, mapping: Mapping[str, Any] | SpaceSpec | None = None) -> None:
        self._spec = mapping if isinstance(mapping, SpaceSpec) else parse_space(mapping or {})
        self.dimensions: dict[str, Dimension] = self._spec.dimensions
        self.keys: tuple[str, ...] = tuple(self.dimensions)
        self._scales = {
            id(own): scale_of(key, own)
            for key, each in self.dimensions.items()
            for own in (each, *each.branches)
        }
        self._has_rules = any(each.conditional or each.tied for each in self.dimensions.values())
        self._forbidden = Forbidden(self._spec)

    def __len__(self) -> int:
        return len(self.keys)

    def __repr__(self) -> str:
        return f"Space({self.to_dict()!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return exact_space, (self.to_dict(),)

    @staticmethod
    def _exactly(mapping: Mapping[str, Any]) -> "Space":  # named in pickles of 0.1.0
        return exact_space(mapping)

    def sample(self, rng: np.random.Generator) -> dict[str, Any]:
        """Params drawn from `rng`, uniformly on each key's own scale, without the inactive keys."""
        for _ in range(_DRAWS):
            wanted = self._at(rng.random(len(self.keys)).tolist())
            if not self.forbids(params := self._taken(wanted)):
                return params
        return self._allowed(wanted)

    def to_unit(self, params: Mapping[str, Any]) -> np.ndarray:
        """The point of the unit cube for `params`, with 0.5 for each key that is absent.

        Choices are equal bins in their order. The axis of a key with branches runs over the branch
        that applies.
        """
        point = np.full(len(self), 0.5)
        for axis, (key, whole) in enumerate(self.dimensions.items()):
            if key in params:
                own = whole.under(params)
                value = own.nearest(params[key]) if whole.branches else params[key]
                point[axis] = self._scales[id(own)].to_unit(value)
        return point

    def from_unit(self, point: ArrayLike) -> dict[str, Any]:
        """The params at a `point` of the unit cube.

        One outside is moved to the nearest face, and a forbidden one as `active` moves it.
        """
        units = np.asarray(point, dtype=float)
        if units.shape != (len(self),) or np.isnan(units).any():
            raise ValueError(f"A point of this space is {len(self)} numbers, not {point!r}.")
        return self._allowed(self._at(units.clip(0.0, 1.0).tolist()))

    def active(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """`params` without the keys whose conditions do not hold.

        A value off its steps or outside its branch becomes the nearest that is not. Of a forbidden
        combination, the key that comes last in the space moves as little as it must.
        """

        def given(key: str, dimension: Dimension) -> Any:
            if key not in params:
                return ABSENT
            is_bound = dimension.step or self.dimensions[key].branches
            return dimension.nearest(params[key]) if is_bound else params[key]

        def wanted(key: str, dimension: Dimension) -> Any:
            if key not in params and self._spec.dimension_at(key, kept) is None:
                return self._scales[id(dimension)].from_unit(0.5)  # a move has switched it on
            return given(key, dimension)

        kept = self._taken(given)
        if self.forbids(kept):
            kept = self._allowed(wanted)
        return {k: v for k, v in params.items() if k in kept or k not in self.dimensions} | kept

    def forbids(self, params: Mapping[str, Any]) -> bool:
        """Whether `params` hold one of the forbidden combinations."""
        return any(combination.holds(params) for combination in self._spec.forbidden)

    def grid(self) -> list[dict[str, Any]]:
        """Every distinct combination, of at most 100,000. The last key varies fastest.

        A range of floats without a step is refused.
        """
        if smooth := [key for key, each in self.dimensions.items() if not each.is_finite]:
            raise ConfigError(
                f"{smooth[0]} is a range of floats, which has no grid. "
                "Give it a step, list its values, or use another scheduler."
            )
        free = [each for each in self.dimensions.values() if not (each.conditional or each.tied)]
        limits.GRID.require(math.prod(map(_size, free)), "the search space")
        grid: list[dict[str, Any]] = [{}]
        for key in self._spec.parents_first:
            dimensions = [self._spec.dimension_at(key, params) for params in grid]
            distinct = {id(each): each for each in dimensions if each}
            sizes = {name: _size(each) for name, each in distinct.items()}
            limits.GRID.require(sum(sizes.get(id(d), 1) for d in dimensions), "the search space")
            values = {name: _values(each) for name, each in distinct.items()}
            grid = [
                extended
                for params, each in zip(grid, dimensions, strict=True)
                for extended in (
                    [params | {key: v} for v in values[id(each)]] if each else [params]
                )
                if not self.forbids(extended)
            ]
        return [{key: copy_value(p[key]) for key in self.keys if key in p} for p in grid]

    def to_dict(self) -> dict[str, Any]:
        """The mapping of an equal space, as JSON data, which `Space` takes."""
        return self._spec.to_dict()

    def _at(self, point: list[float]) -> Wanted:
        units = dict(zip(self.keys, point, strict=True))
        return lambda key, dimension: self._scales[id(dimension)].from_unit(units[key])

    def _taken(self, wanted: Wanted) -> dict[str, Any]:
        """What is wanted for each active key, be it forbidden or not."""
        params: dict[str, Any] = {}
        for key in self._spec.parents_first:
            own = self._spec.dimension_at(key, params) if self._has_rules else self.dimensions[key]
            if own and (value := wanted(key, own)) is not ABSENT:
                params[key] = value
        return {key: params[key] for key in self.keys if key in params}

    def _allowed(self, wanted: Wanted) -> dict[str, Any]:
        if not self.forbids(params := self._taken(wanted)):
            return params
        moved = copy_value(self._forbidden.allowed(wanted))
        return self._taken(lambda key, own: moved[key] if key in moved else wanted(key, own))


def _size(dimension: Dimension) -> int:
    return len(dimension.choices) or dimension.steps_to(dimension.upper) + 1


def _values(dimension: Dimension) -> Sequence[Any]:
    return dimension.choices or [dimension.after(steps) for steps in range(_size(dimension))]


def exact_space(mapping: Mapping[str, Any]) -> Space:
    """A space written in Python, where the choice '1e-3' is text on purpose."""
    return Space(parse_space(mapping, lambda key, value: value))


def forbidding_nothing(space: Space) -> Space:
    """`space` without its forbidden combinations."""
    entries = space.to_dict()
    if entries.get(FORBIDDEN, {}).get("type") != FORBIDDEN:
        return space
    return exact_space({key: entry for key, entry in entries.items() if key != FORBIDDEN})


def nearest_points(space: Space, units: np.ndarray) -> np.ndarray:
    """[points, keys]: `to_unit(from_unit(...))` of each row to the bit, and NaN where inactive."""
    units, dimensions = units.clip(0.0, 1.0), space.dimensions.items()
    if any(dimension.tied for _, dimension in dimensions):
        rows = list(map(space.from_unit, units))
        active = [[key in params for key in space.keys] for params in rows]
        return np.where(active, [*map(space.to_unit, rows)], math.nan).reshape(units.shape)
    scales = [scale_of(key, dimension) for key, dimension in dimensions]
    points = np.column_stack([s.nearest(own) for s, own in zip(scales, units.T, strict=True)])
    if any(dimension.conditional for _, dimension in dimensions):
        # Rows whose parents agree have the same active keys, so one of them is decoded.
        conditions = parse_space(space.to_dict()).conditions.values()
        parents = {key for condition in conditions for key in condition.parents()}
        deciding = points[:, [key in parents for key in space.keys]]
        _, firsts, alike = np.unique(deciding, axis=0, return_index=True, return_inverse=True)
        decoded = map(space.from_unit, units[firsts])
        inactive = np.array([[key not in params for key in space.keys] for params in decoded])
        points[inactive[alike.ravel()]] = math.nan
    return points
