"""Checks of the numbers in users' arrays, and the places of their rows for errors."""

from collections.abc import Callable, Sequence

import numpy as np

from fedhpo.errors import DataError

Place = Callable[[int], str]  # where the user finds the row of this index


def rows_of(source: object) -> Place:
    """The places in an array, whose rows count from 0."""
    return lambda row: f"{source}, row {row}"


def joined_place(places: Sequence[Place], sizes: Sequence[int]) -> Place:
    """The places of the rows after parts of these sizes were put one below the other."""
    starts = np.cumsum([0, *sizes])

    def place(row: int) -> str:
        part = int(np.searchsorted(starts, row, "right")) - 1
        return places[part](row - int(starts[part]))

    return place


def finite_floats(values: np.ndarray, place: Place, what: str) -> np.ndarray:
    """`values` [rows, ...] as float32, all finite."""
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32, copy=False)
    finite = np.isfinite(floats)
    if not finite.all():
        row, *within = map(int, np.unravel_index(finite.argmin(), finite.shape))
        position = f" at position {within}" if floats[row].size > 1 else ""
        raise DataError(
            f"{place(row)}: the {what}{position} is {values[(row, *within)]}, which is not a "
            "finite 32-bit number. Correct it, or remove the row."
        )
    return floats


def model_inputs(x: np.ndarray, source: str, place: Place, *, tokens: bool) -> np.ndarray:
    """Inputs [rows, *input_shape] as float32; with `tokens`, integers become int64."""
    if x.dtype.kind not in "iubf" or x.size == 0:
        raise DataError(
            f"{source}: the inputs are {x.dtype} of shape {x.shape}, but must be numbers. "
            "Encode them, or use a table (data.type csv), whose text columns are encoded for you."
        )
    if x.ndim == 1:
        x = x[:, None]
    if tokens and x.dtype.kind in "iu":
        return x.astype(np.int64, copy=False)
    return finite_floats(x, place, "input")
