"""Numbers with decimal commas or grouped digits, read only where they have one meaning."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fedhpo.data.arrays import Place
from fedhpo.data.tables.cells import MISSING

_SPACE = "[ '\u2019\u00a0\u2009\u202f]"
_SIGN = "[-+\u2212]?"
_LEADING = "[1-9][0-9]{0,2}"
_OTHER = {".": ",", ",": "."}
_CALLED = {".": "point", ",": "comma"}


def _plain(mark: str) -> re.Pattern[str]:
    whole = f"(?:[0-9]+|{_LEADING}(?:{_SPACE}[0-9]{{3}})+)"
    digits = f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    return re.compile(f"{_SIGN}{digits}(?:[eE][-+]?[0-9]+)?")


# By decimal mark: 1234.5 and 1 234.5; then 1,234.5.
_PLAIN = {mark: _plain(mark) for mark in _OTHER}
_GROUPED = {
    mark: re.compile(f"{_SIGN}{_LEADING}(?:[{other}][0-9]{{3}})+(?:[{mark}][0-9]*)?")
    for mark, other in _OTHER.items()
}
_AMBIGUOUS = re.compile(f"{_SIGN}{_LEADING}[.,][0-9]{{3}}")


def _fits(word: str, mark: str) -> bool:
    return bool(_PLAIN[mark].fullmatch(word) or _GROUPED[mark].fullmatch(word))


def is_numeral(word: str) -> bool:
    """Whether the word is a number with either decimal mark."""
    return _fits(word, ".") or _fits(word, ",")


def is_ambiguous(word: str) -> bool:
    """Whether the word, like 1,234 and 1.234, is a number that depends on the decimal mark."""
    return _AMBIGUOUS.fullmatch(word) is not None


def has_leading_zero(word: str) -> bool:
    """Whether the word is a code like 007."""
    return len(word) > 1 and word[0] == "0" and word.isdecimal()


def decimal_mark(words: Iterable[str]) -> str:
    """The mark that more of the words prove; empty if none proves one."""
    votes = [_fits(word, ",") - _fits(word, ".") for word in words if "," in word or "." in word]
    return "" if not any(votes) else "," if sum(votes) >= 0 else "."


def respell(cells: pd.Series, mark: str, place: Place) -> tuple[pd.Series, str]:
    """A column of text with its numbers in Python's spelling, and the fault that forbids that.

    `mark` is the file's decimal mark, if known. A column that is mostly words stays as it is.
    """
    codes, distinct = pd.factorize(cells)
    # pandas reads a long file in pieces, and has parsed the pieces that held only numbers.
    texts = {code: word.strip() for code, word in enumerate(distinct) if isinstance(word, str)}
    numerals = {code: word for code, word in texts.items() if is_numeral(word)}
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    worded = [code for code, word in texts.items() if code not in numerals and word not in MISSING]
    if not numerals or 2 * counts[worded].sum() > counts.sum():
        return cells, ""
    mark = mark or decimal_mark(numerals.values())
    grouping = bool(mark) and any(
        _GROUPED[mark].fullmatch(word) and not is_ambiguous(word) for word in numerals.values()
    )
    values = np.append(np.asarray(distinct, object), np.nan)
    for code, word in numerals.items():
        if problem := _problem(word, mark, grouping):
            return cells, f"{place(int((codes == code).argmax()))}: '{word}' {problem}"
        digits = re.sub(_SPACE, "", word).replace(_OTHER[mark or "."], "")
        values[code] = digits.replace(",", ".").replace("\u2212", "-")
    return pd.Series(values[codes], dtype=object), ""


def _problem(word: str, mark: str, grouping: bool) -> str:
    if is_ambiguous(word) and not grouping and not (mark and mark in word):
        whole, fraction = re.sub("[.,]", "", word), word.replace(",", ".") + "0"
        return (
            f"is ambiguous: its {_CALLED[word[-4]]} may part thousands or decimals. Write {whole} "
            f"or {fraction.replace('.', mark or '.')}: save the column without thousands "
            "separators, or with another number of decimals."
        )
    if mark and not _fits(word, mark):
        return (
            f"is not a number in a file whose other numbers have a decimal {_CALLED[mark]}. "
            "Use one decimal mark throughout, or list the column in data.drop_columns."
        )
    return ""
