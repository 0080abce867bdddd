"""What the columns of the labels stand for, where a label is not one class."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Targets:
    """A model file holds these fields under `labels`."""

    names: tuple[str, ...] = ()  # of a table's label columns
    pairs: tuple[tuple[str, ...], ...] = ()  # multi-label: the texts of 0 and 1 in each column
    written: tuple[str, ...] = ()  # the classes with their leading zeros
    shift: tuple[float, ...] = ()  # a standardised label is (value - shift) / scale
    scale: tuple[float, ...] = ()
    positions: int = 0  # of a row, where each token has a class

    def in_own_unit(self, values: np.ndarray) -> np.ndarray:
        """Labels or outputs [..., targets], as they were before `data.standardize_label`."""
        return values * np.array(self.scale) + np.array(self.shift) if self.scale else values

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}


AS_GIVEN = Targets()
