"""Whether a table's column holds numbers, dates or text."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedhpo.data.arrays import Place, finite_floats, tidy
from fedhpo.data.tables.cells import MISSING, MISSING_NUMBER, cell_text
from fedhpo.data.tables.dates import read_dates
from fedhpo.data.tables.encoding import Column
from fedhpo.errors import DataError

CORRECT_OR_DROP = (
    "Correct it, or list it in data.missing_values, or list the column in data.drop_columns."
)
AS_PLAIN_NUMBERS = "Save the column as plain numbers, without a unit, a currency or a percent sign."
_FORMATTED_NUMBER = r"\(?[-+]?[$€£]?\s?[-+]?[0-9][0-9.,\s]*[%$€£]?\)?-?"
_MOST_LEVELS = 10
_LEAST_LEVEL_SHARE = 0.02


class StrayWords(DataError):
    """A column of numbers has these `words`."""

    words: tuple[str, ...] = ()


def type_column(
    name: str, cells: pd.Series, place: Place, way_out: str, kind: str = "", date_format: str = ""
) -> Column:
    """The column as `kind`, one of `data.column_types`, or else as numbers or categories.

    A stray word among numbers is refused. `date_format` is that of earlier rows.
    """
    if kind == "log":
        return replace(type_column(name, cells, place, way_out, "number"), is_log=True)

    def cell(row: int) -> str:
        return f"{place(row)}, column '{name}'"

    if cells.dtype.kind in "iuf" and kind in ("", "number"):
        return _numbers(name, cells.to_numpy(), cell)
    # Only distinct cells are examined. Index -1, a missing cell, picks the empty word at the end.
    codes, distinct = pd.factorize(cells)
    texts = map(cell_text, distinct) if kind else (tidy(str(word)) for word in distinct)
    words = pd.Series([*texts, ""], dtype=object)
    counts = np.bincount(codes % len(words), minlength=len(words))
    if cells.dtype == "category" and kind in ("", "category"):
        return _categories(name, words, words == "", codes)
    if kind == "text":
        return replace(_categories(name, words, words == "", codes), is_text=True)
    missing = words.isin(MISSING).to_numpy()
    if kind == "category":  # pandas writes 1 as 1.0 in a file whose column has a blank
        return _categories(
            name, words.str.replace(r"^(-?[0-9]+)[.,]0$", r"\1", regex=True), missing, codes
        )
    if kind == "date":
        days, form = read_dates(
            words.where(~missing, ""), lambda code: cell(int((codes == code).argmax())), date_format
        )
        return Column(name, days[codes], date_format=form)
    numbers = pd.to_numeric(words, errors="coerce").to_numpy(np.float64)
    numeric = ~np.isnan(numbers)
    worded = ~numeric & ~missing & ~words.str.lower().isin(MISSING_NUMBER).to_numpy()
    if not worded.any() and (numeric.any() or missing.all() or kind):
        return _numbers(name, numbers[codes], cell)

    # '15%' and '$3' are numbers too, in a form that could be misread.
    like_numbers = numeric | (words.str.fullmatch(_FORMATTED_NUMBER).to_numpy(bool) & worded)
    mostly_numbers = counts[like_numbers].sum() >= max(counts[worded & ~like_numbers].sum(), 1)
    # In '2, 3, 4, 5more' the word is a level like the others: it recurs, and levels are few.
    recurring = counts[worded] >= max(2, _LEAST_LEVEL_SHARE * len(codes))
    if kind or (mostly_numbers and not (like_numbers.sum() <= _MOST_LEVELS and recurring.all())):
        row = int(worded[codes].argmax())
        if (signed := counts[worded & like_numbers].sum()) > counts[numeric].sum():
            drop = " Or list it in data.drop_columns." * (way_out == CORRECT_OR_DROP)
            way_out = f"Cells of such a form: {signed:,}. {AS_PLAIN_NUMBERS}{drop}"
            row = int((worded & like_numbers)[codes].argmax())
        error = StrayWords(f"{cell(row)}: '{words.iloc[codes[row]]}' is not a number. {way_out}")
        error.words = tuple(words[worded])
        raise error
    return _categories(name, words, missing, codes)


def _categories(name: str, words: pd.Series, missing: np.ndarray, codes: np.ndarray) -> Column:
    merged, categories = pd.factorize(words.where(~missing), sort=True)
    return Column(name, merged[codes], tuple(categories))


def _numbers(name: str, values: np.ndarray, cell: Place) -> Column:
    if np.fmax.reduce(np.abs(values)) > np.finfo(np.float32).max:
        finite_floats(np.where(np.isnan(values), 0, values), cell, "value")
    return Column(name, values)
