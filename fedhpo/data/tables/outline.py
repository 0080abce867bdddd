"""What a table's columns hold, before it is known which is which: the ground for `init`."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedhpo.data.tables.aligning import Alignment
from fedhpo.data.tables.cells import Cells, folded, is_index
from fedhpo.data.tables.columns import CORRECT_OR_DROP, StrayWords, type_column
from fedhpo.data.tables.dates import looks_dated
from fedhpo.data.tables.encoding import Column
from fedhpo.data.tables.files import read_cells
from fedhpo.data.tables.suspects import (
    has_long_tail,
    is_free_text,
    looks_like_id,
    names_recurring_things,
    unit_of,
)
from fedhpo.errors import DataError

_EXAMPLES = 20


@dataclass(frozen=True)
class ColumnOutline:
    """What one column holds."""

    name: str
    numeric: bool
    distinct: int
    missing: int
    rows: int
    examples: tuple[str, ...]  # the first 20 distinct values, by size or alphabet
    id_like: bool
    groups_rows: bool  # it is an id, and some of its values recur
    is_date: bool
    is_text: bool  # free text
    has_long_tail: bool
    unit: str  # that its numbers are written with, which makes them texts
    stray_words: tuple[str, ...]  # among its numbers, which are then described without them
    fault: str  # why loading would refuse it


def outline(path: str | Path, sheet: str = "", named: Collection[str] = ()) -> list[ColumnOutline]:
    """The columns of a table. Those in `named` are known to be in its header."""
    cells = read_cells(Path(path), ["client", "split"], named, Alignment(sheet))
    return [_outlined(cells, name) for name in cells.columns if not is_index(cells, name)]


def _outlined(cells: Cells, name: str) -> ColumnOutline:
    def typed(kind: str, *missing: str) -> Column:
        values = Alignment(missing_values=missing).cells_of(cells, name)
        return type_column(name, values, cells.place, CORRECT_OR_DROP, kind)

    strays, fault, is_date = tuple[str, ...](), "", looks_dated(cells.columns[name])
    try:
        column = typed("date" if is_date else "category" if folded(name) == "client" else "")
    except StrayWords as error:
        strays, fault = error.words, str(error)
        column = typed("number", *strays)
    except DataError as error:
        fault = str(error)
        column = type_column(name, cells.columns[name].astype(str), cells.place, "", "category")
    distinct, words = np.unique(column.values[~column.missing]), column.categories
    return ColumnOutline(
        name=name,
        numeric=words is None,
        distinct=len(distinct),
        missing=int(column.missing.sum()),
        rows=len(column.values),
        examples=tuple(words[v] if words else f"{v:.15g}" for v in distinct[:_EXAMPLES]),
        id_like=not (fault or is_date) and looks_like_id(column),
        groups_rows=not is_date and names_recurring_things(column),
        is_date=is_date,
        is_text=not fault and is_free_text(column),
        has_long_tail=not is_date and has_long_tail(column),
        unit="" if fault else unit_of(column),
        stray_words=strays,
        fault=fault,
    )
