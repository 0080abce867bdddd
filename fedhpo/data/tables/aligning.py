"""Aligning the sites' names and values: `data.rename`, `.recode` and `.missing_values`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fedhpo.data.arrays import tidy, value_key
from fedhpo.data.tables.cells import MISSING, Cells, cell_text, find_column, folded
from fedhpo.errors import DataError


@dataclass(frozen=True)
class Alignment:
    """The keys of that name under `data`. A model file holds them, to read new rows alike."""

    sheet: str = ""
    rename: Mapping[str, str] = field(default_factory=dict)
    recode: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    missing_values: Collection[str] = ()

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    def with_old_names(self, names: Collection[str]) -> list[str]:
        """`names`, and the names that become one of them."""
        wanted = set(map(folded, names))
        return [*names, *(old for old, new in self.rename.items() if folded(new) in wanted)]

    def renamed(self, cells: Cells) -> Cells:
        """Columns that get one name become one column, if no row has a cell in both."""
        names = list(cells.columns)
        found = {old: name for old in self.rename if (name := find_column(names, old))}
        if not found:
            return cells
        new_names = {name: " ".join(tidy(self.rename[old]).split()) for old, name in found.items()}
        columns: dict[str, pd.Series] = {}
        faults, spellings = dict[str, str](), dict[str, str]()
        for old, values in cells.columns.items():
            new = new_names.get(old) or old
            new = spellings.setdefault(new.casefold(), new)
            if new in columns:
                if (both := (columns[new].notna() & values.notna()).to_numpy()).any():
                    raise DataError(
                        f"{cells.place(int(both.argmax()))}: data.rename gives two columns the "
                        f"name '{new}', and this row has a cell in both. Choose another name."
                    )
                values = values.astype(object).fillna(columns[new].astype(object)).infer_objects()
            columns[new] = values
            faults[new] = faults.get(new) or cells.faults.get(old, "")
        renamed = {name: old for old, name in found.items()}
        return replace(cells, columns=columns, faults=faults, renamed=renamed)

    def changes(self, name: str) -> Mapping[str, str]:
        """What `recode` says of the column `name`."""
        return next((own for key, own in self.recode.items() if folded(key) == folded(name)), {})

    def cells_of(self, cells: Cells, name: str, *, blanks: bool = True) -> pd.Series:
        """A column after `recode` and, with `blanks`, after `missing_values`."""
        if fault := cells.faults.get(name):
            raise DataError(fault)
        changes = dict.fromkeys(self.missing_values if blanks else (), "") | {**self.changes(name)}
        return _recoded(cells.columns[name], changes) if changes else cells.columns[name]


def _recoded(values: pd.Series, changes: Mapping[str, str]) -> pd.Series:
    """A key such as 1 also matches 1.0, and one such as NA an empty cell."""
    by_key = {value_key(old): new for old, new in changes.items()}
    for_blank = next((new for old, new in changes.items() if old.strip() in MISSING), "")
    if values.dtype.kind in "iuf" and not for_blank:
        # Among a million different numbers, only those that change are looked at.
        hits = {old: new for old, new in by_key.items() if isinstance(old, float)}
        numbers = {old: value_key(new) if new else np.nan for old, new in hits.items()}
        if all(isinstance(new, float) for new in numbers.values()):
            return values.astype(np.float64).replace(numbers) if numbers else values
    codes, distinct = pd.factorize(values)
    texts = [cell_text(cell) for cell in distinct]
    new_texts = [by_key.get(value_key(text), text) or np.nan for text in texts]
    recoded = pd.Series(np.array([*new_texts, for_blank or np.nan], object)[codes], dtype=object)
    return recoded.astype("category") if values.dtype == "category" else recoded
