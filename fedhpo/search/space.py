"""`Space`: the params that a search may propose."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedhpo import limits
from fedhpo.config.spaces import Condition, Dimension, SpaceSpec, parse_space
from fedhpo.config.tree import copy_value
from fedhpo.errors import ConfigError
from fedhpo.search.scales import scale_of


class Space:
    """Keys with their ranges or choices, and conditions under which a key is active.

    Args:
        mapping: A search space, written as for `hpo.ss`.

    Attributes:
        keys: The keys in the mapping's order, which is that of the unit cube's axes.
        dimensions: Each key's `kind` ('float', 'int' or 'cate'), `lower`, `upper`, `log` and
            `choices`.

    Example:
        >>> space = fedhpo.Space({"steps": {"type": "int", "lower": 1, "upper": 3}, "b": [8, 16]})
        >>> space.from_unit([0.5, 1.0])
        {'steps': 2, 'b': 16}
        >>> len(space.grid())
        6
    """

    def __init__(self, mapping: Mapping[str, Any] | SpaceSpec | None = None) -> None:
        self._spec = mapping if isinstance(mapping, SpaceSpec) else parse_space(mapping or {})
        self._scales = {key: scale_of(key, each) for key, each in self._spec.dimensions.items()}
        self.dimensions: dict[str, Dimension] = self._spec.dimensions
        self.keys: tuple[str, ...] = tuple(self.dimensions)
        conditions = self._spec.conditions.values()
        # Parents come before their children.
        self._conditions = {
            key: [condition for condition in conditions if condition.child == key]
            for key in self._spec.parents_first()
        }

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
        return self._decode(rng.random(len(self.keys)).tolist())

    def to_unit(self, params: Mapping[str, Any]) -> np.ndarray:
        """The point of the unit cube for `params`, with 0.5 for each key that is absent."""
        scales = self._scales.items()
        return np.array([s.to_unit(params[key]) if key in params else 0.5 for key, s in scales])

    def from_unit(self, point: ArrayLike) -> dict[str, Any]:
        """The params at a `point` of the unit cube. One outside is moved to the nearest face."""
        units = np.asarray(point, dtype=float)
        if units.shape != (len(self),) or np.isnan(units).any():
            raise ValueError(f"A point of this space is {len(self)} numbers, not {point!r}.")
        return self._decode(units.clip(0.0, 1.0).tolist())

    def active(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """`params` without the keys whose conditions do not hold."""
        kept = dict(params)
        if self._spec.conditions:
            for key in self._conditions:
                if not self._is_active(key, kept):
                    kept.pop(key, None)
        return kept

    def grid(self) -> list[dict[str, Any]]:
        """Every distinct combination, of at most 100,000. The last key varies fastest."""
        values = {key: self._values(key) for key in self.keys}
        free = [key for key in self.keys if not self._conditions[key]]
        limits.GRID.require(math.prod(len(values[key]) for key in free), "the search space")
        grid: list[dict[str, Any]] = [{}]
        for key in self._conditions:
            active = [self._is_active(key, params) for params in grid]
            size = len(grid) + sum(active) * (len(values[key]) - 1)
            limits.GRID.require(size, "the search space")
            grid = [
                extended
                for params, is_active in zip(grid, active, strict=True)
                for extended in (
                    [{**params, key: v} for v in values[key]] if is_active else [params]
                )
            ]
        return [{key: copy_value(p[key]) for key in self.keys if key in p} for p in grid]

    def to_dict(self) -> dict[str, Any]:
        """The mapping of an equal space, as JSON data."""
        return self._spec.to_dict()

    def _decode(self, units: list[float]) -> dict[str, Any]:
        pairs = zip(self._scales.items(), units, strict=True)
        return self.active({key: scale.from_unit(unit) for (key, scale), unit in pairs})

    def _is_active(self, key: str, params: Mapping[str, Any]) -> bool:
        return all(_holds(condition, params) for condition in self._conditions[key])

    def _values(self, key: str) -> Sequence[Any]:
        dimension = self.dimensions[key]
        if dimension.kind == "float":
            raise ConfigError(
                f"{key} is a range of floats, which has no grid. "
                "List its values, or use another scheduler."
            )
        return dimension.choices or range(dimension.lower, dimension.upper + 1)


def exact_space(mapping: Mapping[str, Any]) -> Space:
    """A space written in Python, where the choice '1e-3' is text on purpose."""
    return Space(parse_space(mapping, lambda key, value: value))


def nearest_points(space: Space, units: np.ndarray) -> np.ndarray:
    """[points, keys]: `to_unit(from_unit(...))` of each row to the bit, and NaN where inactive."""
    units, dimensions = units.clip(0.0, 1.0), space.dimensions.items()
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


def _holds(condition: Condition, params: Mapping[str, Any]) -> bool:
    """A comparison with a parent that is itself inactive does not hold."""
    if condition.parts:
        join = all if condition.kind == "and" else any
        return join(_holds(part, params) for part in condition.parts)
    return condition.parent in params and condition.accepts(params[condition.parent])
