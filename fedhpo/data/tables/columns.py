"""Whether a table's column holds numbers or text."""

import numpy as np
import pandas as pd

from fedhpo.data.arrays import Place, finite_floats, tidy
from fedhpo.data.tables.cells import MISSING, MISSING_NUMBER
from fedhpo.data.tables.encoding import Column
from fedhpo.errors import DataError

_FORMATTED_NUMBER = r"\(?[-+]?[$€£]?\s?[-+]?[0-9][0-9.,\s]*[%$€£]?\)?-?"
_MOST_LEVELS = 10
_LEAST_LEVEL_SHARE = 0.02


def type_column(name: str, cells: pd.Series, place: Place, way_out: str) -> Column:
    """The column as numbers or as categories; a stray word among numbers is refused."""

    def cell(row: int) -> str:
        return f"{place(row)}, column '{name}'"

    if cells.dtype.kind in "iuf":
        return _numbers(name, cells.to_numpy(), cell)
    # Only distinct cells are examined. Index -1, a missing cell, picks the empty word at the end.
    codes, distinct = pd.factorize(cells)
    words = pd.Series([*(tidy(str(word)) for word in distinct), ""], dtype=object)
    counts = np.bincount(codes % len(words), minlength=len(words))
    if cells.dtype == "category":
        return _categories(name, words, words == "", codes)
    missing = words.isin(MISSING).to_numpy()
    numbers = pd.to_numeric(words, errors="coerce").to_numpy(np.float64)
    numeric = ~np.isnan(numbers)
    worded = ~numeric & ~missing & ~words.str.lower().isin(MISSING_NUMBER).to_numpy()
    if not worded.any() and (numeric.any() or missing.all()):
        return _numbers(name, numbers[codes], cell)

    # '15%' and '$3' are numbers too, in a form that could be misread.
    like_numbers = numeric | (words.str.fullmatch(_FORMATTED_NUMBER).to_numpy(bool) & worded)
    mostly_numbers = counts[like_numbers].sum() >= max(counts[worded & ~like_numbers].sum(), 1)
    # In '2, 3, 4, 5more' the word is a level like the others: it recurs, and levels are few.
    recurring = counts[worded] >= max(2, _LEAST_LEVEL_SHARE * len(codes))
    if mostly_numbers and not (like_numbers.sum() <= _MOST_LEVELS and recurring.all()):
        row = int(worded[codes].argmax())
        raise DataError(f"{cell(row)}: '{words.iloc[codes[row]]}' is not a number. {way_out}")
    return _categories(name, words, missing, codes)


def _categories(name: str, words: pd.Series, missing: np.ndarray, codes: np.ndarray) -> Column:
    merged, categories = pd.factorize(words.where(~missing), sort=True)
    return Column(name, merged[codes], tuple(categories))


def _numbers(name: str, values: np.ndarray, cell: Place) -> Column:
    if np.fmax.reduce(np.abs(values)) > np.finfo(np.float32).max:
        finite_floats(np.where(np.isnan(values), 0, values), cell, "value")
    return Column(name, values)
