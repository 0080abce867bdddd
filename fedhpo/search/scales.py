"""Map the values of one dimension to the unit interval and back.

This follows ConfigSpace, which the tests compare it with. That library is not used here because
importing it takes longer than a small search, and its ranges round to 13 decimals.
"""

import math
from typing import Any

import numpy as np

from fedhpo.config.space_spec import Dimension, same
from fedhpo.config.tree import copy_value
from fedhpo.errors import ConfigError


class ChoiceScale:
    """Choices as equal bins, in their order."""

    def __init__(self, key: str, dimension: Dimension) -> None:
        self.key, self.choices = key, dimension.choices

    def index(self, value: Any) -> int:
        value = value.tolist() if hasattr(value, "tolist") else copy_value(value)
        for index, choice in enumerate(self.choices):
            if same(choice, value):
                return index
        raise ConfigError(f"{self.key}: {value!r} is not among the choices {list(self.choices)}.")

    def to_unit(self, value: Any) -> float:
        return (self.index(value) + 0.5) / len(self.choices)

    def from_unit(self, unit: float) -> Any:
        return copy_value(self.choices[min(int(unit * len(self.choices)), len(self.choices) - 1)])

    def nearest(self, units: np.ndarray) -> np.ndarray:
        """The middle of each unit's bin."""
        count = len(self.choices)
        return (np.minimum(np.floor(units * count), count - 1) + 0.5) / count


class RangeScale:
    """A linear or logarithmic range. Each whole number owns the stretch that rounds to it."""

    def __init__(self, dimension: Dimension) -> None:
        self.lower, self.upper, self.log = dimension.lower, dimension.upper, dimension.log
        self.whole = dimension.kind == "int"
        margin = (dimension.step or self.whole) / 2
        self.start = self._warped(
            self.lower - (min(margin, self.lower / 2) if self.log else margin)
        )
        self.length = self._warped(self.upper + margin) - self.start

    def to_unit(self, value: Any) -> float:
        return min(max((self._warped(self._bounded(value)) - self.start) / self.length, 0.0), 1.0)

    def from_unit(self, unit: float) -> Any:
        if unit in (0.0, 1.0):
            return self.upper if unit else self.lower
        value = self.start + unit * self.length
        value = math.exp(value) if self.log else value
        return self._bounded(round(value) if self.whole else value)

    def nearest(self, units: np.ndarray) -> np.ndarray:
        """`to_unit(from_unit(...))` of each. NumPy's exp and log would differ in the last bit."""
        values = self.start + units * self.length
        if self.log:
            values = np.fromiter(map(math.exp, values.tolist()), float)
        values = (np.rint(values) if self.whole else values).clip(self.lower, self.upper)
        values[units == 0.0], values[units == 1.0] = self.lower, self.upper
        if self.log:
            values = np.fromiter(map(math.log, values.tolist()), float)
        return ((values - self.start) / self.length).clip(0.0, 1.0)

    def _warped(self, value: float) -> float:
        return math.log(value) if self.log else float(value)

    def _bounded(self, value: Any) -> Any:
        return min(max(value, self.lower), self.upper)


class StepScale(RangeScale):
    """A range in steps, each of which owns the stretch that rounds to it."""

    def __init__(self, dimension: Dimension) -> None:
        super().__init__(dimension)
        self._dimension = dimension

    def from_unit(self, unit: float) -> Any:
        value = self.start + unit * self.length
        return self._dimension.nearest(math.exp(value) if self.log else value)

    def nearest(self, units: np.ndarray) -> np.ndarray:
        return np.array([self.to_unit(self.from_unit(unit)) for unit in units.tolist()])


def scale_of(key: str, dimension: Dimension) -> ChoiceScale | RangeScale:
    if dimension.kind == "cate":
        return ChoiceScale(key, dimension)
    return StepScale(dimension) if dimension.step else RangeScale(dimension)
