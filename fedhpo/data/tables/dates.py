"""Dates and times as days since 1970, read by pandas where they have one meaning."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fedhpo.data.arrays import Place
from fedhpo.errors import DataError

_ISO = "ISO8601"
_DATE = r"[0-9]{1,4}([-/.])[0-9A-Za-z]{1,3}\1[0-9]{2,4}\b.*|.*\b[A-Za-z]{3,9}\.? [0-9, ]*[0-9]{4}"
_WAY_OUT = "Write the dates as 2024-12-31."


def read_dates(words: pd.Series, place: Place, usual: str = "") -> tuple[np.ndarray, str]:
    """The days of `words`, NaN for an empty one, and their format. `usual` decides a tie."""
    filled = (words != "").to_numpy()
    if not np.isnan((days := _days(words, _ISO))[filled]).any():
        return days, usual or _ISO
    first = words[filled].iloc[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that 13/01 cannot have its month first
        guessed = [guess_datetime_format(first, dayfirst=order) for order in (True, False)]
    guessed = guessed if any(guessed) else [*_short_year_forms(first)]
    guessed += [form.replace("%B", "%b") for form in guessed if form]  # 'May' is long and short
    forms = [form for form in dict.fromkeys([usual, *guessed]) if form and form != _ISO]
    readings = {_ISO: days} | {form: _days(words, form) for form in forms}
    unread = {form: np.isnan(days) & filled for form, days in readings.items()}
    fitting = [form for form in forms if not unread[form].any()]
    if not fitting:
        index = int(min(unread.values(), key=np.sum).argmax())
        raise DataError(f"{place(index)}: '{words.iloc[index]}' is not read as a date. {_WAY_OUT}")
    differs = filled & (readings[fitting[0]] != readings[fitting[-1]])
    if differs.any() and usual not in fitting:
        index = int(differs.argmax())
        raise DataError(
            f"{place(index)}: '{words.iloc[index]}' may have its day or its month first, and no "
            f"other date in the column tells. {_WAY_OUT}"
        )
    return readings[fitting[0]], fitting[0]


def _short_year_forms(word: str) -> list[str]:
    """pandas reads a year of two digits, but does not guess its format."""
    if not (parts := re.fullmatch(r"[0-9]{1,2}([-/. ])\w{1,3}\1[0-9]{2}( [0-9:]+)?", word)):
        return []
    time = " %H:%M:%S"[: 3 * (word.count(":") + 1)] if parts[2] else ""
    orders = ["%d %m %y", "%d %b %y", "%m %d %y", *["%y %m %d"] * (parts[1] == "-")]
    return [order.replace(" ", parts[1]) + time for order in orders]


def _days(words: pd.Series, form: str) -> np.ndarray:
    dated = words.where(~words.isin(("now", "today")), "")  # pandas would ask the clock
    moments = pd.to_datetime(dated, format=form, errors="coerce", utc=True).dt.tz_localize(None)
    return (moments.to_numpy("datetime64[ms]") - np.datetime64(0, "ms")) / np.timedelta64(1, "D")


def looks_dated(values: pd.Series) -> bool:
    """Whether most of its first cells have the shape of a date, and pandas can read them."""
    if values.dtype.kind in "iufb":
        return False
    first = values.dropna().head(50).astype(str).str.strip()
    shaped = first[first.str.fullmatch(_DATE).to_numpy(bool)]
    read = sum(pd.notna(pd.to_datetime(cell, format="mixed", errors="coerce")) for cell in shaped)
    return read > 0.8 * len(first)
