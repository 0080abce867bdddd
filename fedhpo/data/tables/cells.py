"""A table's cells by column, in whatever format they were saved."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fedhpo.data.arrays import Place, tidy
from fedhpo.errors import DataError

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
# Among numbers these mean a missing cell too; among words they may be categories.
MISSING_NUMBER = ("none", "na", "n/a", "n.a.", "nan", "null", "-", "--", ".", "\u2013", "\u2014")
LABEL_NAMES = ("label", "target", "class", "y")


@dataclass(frozen=True, eq=False)
class Cells:
    """A table's columns by their names, which are trimmed and distinct in any letter case.

    A column of pandas' type `category` is declared to hold categories.
    """

    source: str
    columns: dict[str, pd.Series]
    place: Place
    label_last: bool = False  # the format's custom is to end each row with its label
    # Why a column cannot be used; an error only if it is not dropped.
    faults: dict[str, str] = field(default_factory=dict)
    files: pd.Series | None = None  # with one file a client: each row's client
    part: str = "file"  # what such a client is
    renamed: dict[str, str] = field(default_factory=dict)  # by old name: its entry in data.rename
    notation: str = ""  # of a text file: its separator, and its decimal mark if that is known
    gaps: int = 0  # empty rows between the others, which are passed over
    # Each row as the line of plain CSV that it was in the file, if all were such.
    lines: Callable[[], list[str] | None] | None = None

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def only(self, rows: np.ndarray) -> "Cells":
        """The table of these rows."""

        def cut(values: pd.Series) -> pd.Series:
            return values.iloc[rows].reset_index(drop=True)

        return replace(
            self,
            columns={name: cut(values) for name, values in self.columns.items()},
            place=lambda row: self.place(int(rows[row])),
            files=None if self.files is None else cut(self.files),
            lines=None,
        )


def cell_text(cell: object) -> str:
    """A cell as text. A whole number has no decimals, whatever type it was read as."""
    return tidy(str(int(cell) if isinstance(cell, float) and cell % 1 == 0 else cell))


def folded(name: str) -> str:
    """Equal for names that mean one column."""
    return " ".join(tidy(name).split()).casefold()


def is_index(cells: Cells, name: str) -> bool:
    """Whether the column is an unnamed index, or unnamed and empty."""
    return is_unnamed(name) and (
        name in (next(iter(cells.columns)), "Unnamed: 0") or cells.columns[name].isna().all()
    )


def is_unnamed(name: str) -> bool:
    """Whether a column had no name, in this file or in one that pandas once read."""
    return re.fullmatch(r"Unnamed: [0-9.]+", name) is not None


def column_names(source: str, header: Iterable[str]) -> list[str]:
    names = [
        " ".join(tidy(name).split()) or f"Unnamed: {index}.0" for index, name in enumerate(header)
    ]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if seen.setdefault(name.casefold(), number) != number:
            raise DataError(
                f"{source}: columns {seen[name.casefold()]} and {number} are both named '{name}'. "
                "The header must give each column its own name."
            )
    return names


def find_column(names: Sequence[str], key: str) -> str | None:
    """The column called `key`; failing that, the one at that position (0: first, -1: last)."""
    key = folded(key)
    for name in names:
        if name.casefold() == key:
            return name
    if re.fullmatch(r"-?[0-9]{1,9}", key) and -len(names) <= int(key) < len(names):
        return names[int(key)]
    return None
