"""The row of totals that a spreadsheet may have below its table."""

import re

import numpy as np
import pandas as pd

from fedhpo.data.tables.cells import Cells
from fedhpo.errors import logger

_HEADING = re.compile(r"((grand|sub) ?)?totals?:?|sum(me)?:?|(ins)?gesamt\w*:?", re.IGNORECASE)
_LEAST_TERMS = 3


def warn_of_totals(cells: Cells) -> None:
    """Warn if the last row is headed 'Total' or the like, or holds the sums of the others."""
    if cells.rows <= _LEAST_TERMS:
        return
    filled = [values for values in cells.columns.values() if values.iloc[-1:].notna().all()]
    sums = [_ends_in_sum(values.to_numpy()) for values in filled if values.dtype.kind in "iuf"]
    if (filled and _is_headed(filled[0])) or 2 * sum(sums) > len(sums):
        logger.warning(
            "%s looks like a row of totals, but is read like any other. If it is one, remove it.",
            cells.place(cells.rows - 1),
        )


def _is_headed(values: pd.Series) -> bool:
    last = values.iloc[-1]
    is_heading = isinstance(last, str) and _HEADING.fullmatch(last.strip())
    return bool(is_heading and (values == last).sum() == 1)


def _ends_in_sum(values: np.ndarray) -> bool:
    terms, last = values[:-1], float(values[-1])
    with np.errstate(all="ignore"):
        is_sum = np.isclose(np.nansum(terms, dtype=np.float64), last, rtol=1e-3, atol=0)
    return bool(is_sum and (terms > 0).sum() >= _LEAST_TERMS and last > np.nanmax(terms))
