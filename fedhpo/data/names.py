"""The names that data gives to clients, classes and splits, turned into indices."""

import re
import unicodedata

import numpy as np

from fedhpo.data.arrays import Place
from fedhpo.errors import DataError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
# 'NA' is not among these, as it names regions.
_NO_NAME = ("", "?", "nan", "n/a", "null")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")


def tidy(text: str) -> str:
    """The text without padding, and with one spelling for accents, which macOS stores apart."""
    return unicodedata.normalize("NFC", text.strip())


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
