"""Checks of users' arrays: their numbers, and the names that they give to clients and splits."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedhpo.errors import DataError

Place = Callable[[int], str]  # where the user finds the row of this index
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
# 'NA' is not among these, as it names regions.
_NO_NAME = ("", "?", "nan", "n/a", "null")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")
# Leading zeros, or more digits than a float holds, make a code.
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.[0-9]*)?")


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


def as_array(values: Any, where: str) -> np.ndarray:
    """A tensor, a sparse matrix, a DataFrame or a list as an array."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if hasattr(values, "toarray"):
        return values.toarray()
    try:
        array = np.asarray(values)
        if array.dtype == object:
            # pandas holds text, and columns of mixed types, as objects.
            cells = [np.nan if cell is None else cell for cell in array.ravel().tolist()]
            array = np.array(cells).reshape(array.shape)
    except ValueError:
        raise DataError(
            f"{where}: the rows differ in shape. Pad or cut them to one, or pass collate=."
        ) from None
    return array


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


def tidy(text: str) -> str:
    """The text without padding, and with one spelling for accents, which macOS stores apart."""
    return unicodedata.normalize("NFC", text.strip())


def value_key(text: str) -> float | str:
    """Equal for spellings that a reader takes for one value: 1 and 1.0, TRUE and True."""
    text = tidy(text)
    if _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    return text.capitalize() if text.lower() in ("true", "false") else text


def is_number(name: str) -> bool:
    return _NUMBER.fullmatch(name) is not None


def generated_names(count: int) -> tuple[str, ...]:
    return tuple(f"client_{number}" for number in range(1, count + 1))


def sorted_codes(values: np.ndarray, place: Place, what: str) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct names in natural order (2 before 10), and each row's index among them."""
    found, codes = _distinct(values)
    blank = np.array([name.lower() in _NO_NAME for name in found])
    if blank.any():
        row = int(blank[codes].argmax())
        raise DataError(f"{place(row)}: the row has no {what}. Fill it in, or remove the row.")
    unique = sorted(set(found))
    names = sorted(unique, key=float if all(map(is_number, unique)) else _natural)
    index = {name: code for code, name in enumerate(names)}
    return tuple(names), np.array([index[name] for name in found], np.int64)[codes]


def split_codes(values: np.ndarray, place: Place) -> np.ndarray:
    """Each row's index in `SPLITS`, from a word or from that index itself."""
    found, codes = _distinct(values)
    # 0 and 1 alone could as well mean train and test, or test and train.
    known = SPLIT_NAMES | ({"0": 0, "1": 1, "2": 2} if "2" in found else {})
    splits = np.array([known.get(name.lower(), -1) for name in found], np.int8)[codes]
    if (splits < 0).any():
        row = int(splits.argmin())
        raise DataError(
            f"{place(row)}: '{found[codes[row]]}' is not a split. Write train, val or test."
        )
    return splits


def _distinct(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    distinct, codes = np.unique(values, return_inverse=True)
    return [_text(value) for value in distinct.tolist()], codes


def _text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return tidy(str(value))


def _natural(name: str) -> list[str | int]:
    pieces = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
