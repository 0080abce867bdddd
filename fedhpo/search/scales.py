"""Map the values of one dimension to the unit interval and back."""

from typing import Any

import numpy as np

from fedhpo.config.node import copy_value
from fedhpo.config.spaces import Dimension, same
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


class RangeScale:
    """A linear or logarithmic range. Each whole number owns the stretch that rounds to it."""

    def __init__(self, key: str, dimension: Dimension) -> None:
        from ConfigSpace.hyperparameters.hp_components import UnitScaler

        self.lower, self.upper, self.whole = (
            dimension.lower,
            dimension.upper,
            dimension.kind == "int",
        )
        margin = 0.5 if self.whole else 0.0
        # Not a hyperparameter, which rounds to 13 decimals and so has no room for 1e-15.
        self.scaler = UnitScaler(
            np.float64(self.lower - margin),
            np.float64(self.upper + margin),
            np.float64,
            log=dimension.log,
        )

    def to_unit(self, value: Any) -> float:
        unit = float(self.scaler.to_vector(np.array([self._bounded(value)], dtype=float))[0])
        return min(max(unit, 0.0), 1.0)

    def from_unit(self, unit: float) -> Any:
        if unit in (0.0, 1.0):
            return self.upper if unit else self.lower
        value = float(self.scaler.to_value(np.array(unit)))
        return self._bounded(round(value) if self.whole else value)

    def _bounded(self, value: Any) -> Any:
        return min(max(value, self.lower), self.upper)
