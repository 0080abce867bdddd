"""Observations and actions: text, numbers, arrays, or dicts and sequences of those."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

_IMMUTABLE = (str, int, float, np.generic, type(None))


def copied(value: Any) -> Any:
    """A copy that shares nothing that could change."""
    if isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is dict:
        return {name: copied(inner) for name, inner in value.items()}
    return copy.deepcopy(value)


def identity(value: Any) -> Hashable:
    """A key that is equal for equal values. NaN equals NaN, and a list its array."""
    if isinstance(value, Mapping):
        return frozenset((name, identity(inner)) for name, inner in value.items())
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return np.nan if value != value else value


def equal(one: Any, other: Any) -> bool:
    """Whether two values are the same."""
    arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    alike = arrays and (one.dtype, one.shape) == (other.dtype, other.shape)
    if alike and one.tobytes() == other.tobytes():  # the usual case, and much the quickest
        return True
    return one is other or identity(one) == identity(other)


def stacked(values: Sequence[Any], keys: Sequence[str] | None = None) -> Any:
    """One array with a row for each value; for dicts, such an array under each of `keys`."""
    if values and isinstance(values[0], Mapping):
        return {name: stacked([value[name] for value in values]) for name in keys or values[0]}
    if values and isinstance(values[0], tuple):  # its parts may differ in type
        return as_objects(values)
    try:
        return np.array(values)
    except ValueError:  # rows of different lengths
        return as_objects(values)


def as_objects(values: Sequence[Any]) -> np.ndarray:
    """A one-dimensional array of the values themselves."""
    return np.fromiter(values, dtype=object, count=len(values))


def unstacked(array: Any) -> list[Any]:
    """The rows that `stacked` was given."""
    if isinstance(array, Mapping):
        columns = [unstacked(column) for column in array.values()]
        return [dict(zip(array, row, strict=True)) for row in zip(*columns, strict=True)]
    return [str(row) if isinstance(row, np.str_) else row for row in array]
