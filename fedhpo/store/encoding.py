"""The folder's JSON and CSV. A number that is not finite is `null` in JSON."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import orjson

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _simpler(value: Any) -> Any:
    if hasattr(value, "tolist"):  # tensors, and arrays that are not contiguous
        return value.tolist()
    for kind in (float, int, str):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, tuple):
        return list(value)
    raise TypeError


def to_json(value: Any, *, indent: bool = False) -> bytes:
    """`value` as JSON; a `TypeError` if it is not JSON data, arrays or tensors."""
    return orjson.dumps(value, _simpler, _OPTIONS | (orjson.OPT_INDENT_2 if indent else 0))


def as_stored(value: Any) -> Any:
    """`value` as it would be read back, so that a run and its replay see the same."""
    return orjson.loads(to_json(value))


def loosely_stored(value: Any) -> Any:
    """Like `as_stored`, with a description in place of whatever is not JSON data."""

    def described(thing: Any) -> Any:
        try:
            return _simpler(thing)
        except TypeError:
            # Without its address, an object reads the same in every process.
            return getattr(thing, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(thing))

    try:
        return orjson.loads(orjson.dumps(value, described, _OPTIONS))
    except TypeError:  # an integer above 64 bits, a key that is a tuple, a cycle
        if isinstance(value, dict):
            return {str(name): loosely_stored(inner) for name, inner in value.items()}
        return repr(value)


def flattened(row: dict[str, Any], joint: str = "/") -> dict[str, Any]:
    """`row` with the entries of nested dicts under 'outer/inner'."""
    if dict not in map(type, row.values()):
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict) and value:
            flat |= {f"{name}{joint}{key}": leaf for key, leaf in flattened(value, joint).items()}
        else:
            flat[name] = value
    return flat


def csv_cell(value: Any) -> Any:
    """A value for a CSV cell; text that a spreadsheet would run as a formula gets a leading '."""
    if isinstance(value, list | dict):
        return to_json(value).decode()
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def to_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    """`rows`, of which the first is the header, as a CSV file."""
    # The writer quotes a cell for the characters of its own line ending, so that has both.
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerows([csv_cell(value) for value in row] for row in rows)
    return "".join(f"{line[:-2]}\n" for line in lines).encode()
