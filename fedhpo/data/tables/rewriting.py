"""A table's rows as lines of plain CSV, in which its users' text stays text."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from fedhpo.data.tables.cells import MISSING_NUMBER, Cells, cell_text, is_unnamed
from fedhpo.data.tables.files import read_cells
from fedhpo.data.tables.new_rows import NewRows
from fedhpo.data.tables.number_forms import is_numeral
from fedhpo.store.encoding import FORMULA_STARTS


def csv_text(text: str) -> str:
    """A cell as it goes into a line. What a spreadsheet would run as a formula gets a leading '."""
    if _is_formula(text):
        text = f"'{text}"
    needs_quotes = any(mark in text for mark in ',"\r\n')
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def _is_formula(text: str) -> bool:
    return text.startswith(FORMULA_STARTS) and not (is_numeral(text) or text in MISSING_NUMBER)


def as_written(rows: NewRows) -> tuple[list[str], list[str]]:
    """The names of the columns, and a line for each row. Cells keep their spelling."""
    cells = rows.cells
    is_plain = not cells.renamed and not any(map(_has_formula, cells.columns.values()))
    lines = cells.lines() if cells.lines and is_plain else None
    if lines is None:
        alignment = (
            rows.alignment if cells.files is not None else replace(rows.alignment, rename={})
        )
        names = rows.alignment.with_old_names(cells.columns)
        # Positions stand for all columns, and unlike names they do not make a first row a header.
        every = [*map(str, range(len(names)))]
        cells = read_cells(rows.source, every, rows.alignment.with_old_names(rows.named), alignment)
        cells = _with_clients(cells)
        lines = list(map(",".join, zip(*map(_texts, cells.columns.values()), strict=True)))
    return ["" if is_unnamed(name) else name for name in cells.columns], lines


def _with_clients(cells: Cells) -> Cells:
    if cells.files is None or "client" in map(str.casefold, cells.columns):
        return cells
    return replace(cells, columns={"client": cells.files, **cells.columns})


def _has_formula(values: pd.Series) -> bool:
    if values.dtype.kind != "O":
        return False
    texts = (cell for cell in pd.unique(values.to_numpy(object)).tolist() if isinstance(cell, str))
    return any(_is_formula(text) for text in texts if text.startswith(FORMULA_STARTS))


def _texts(values: pd.Series) -> Iterable[str]:
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:  # cells that are lists
        codes, distinct = pd.factorize(values.map(str, na_action="ignore"))
    texts = [
        csv_text(cell if isinstance(cell, str) else cell_text(cell)) for cell in distinct.tolist()
    ]
    return np.array([*texts, ""], object)[codes].tolist()
