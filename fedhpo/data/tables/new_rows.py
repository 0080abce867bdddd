"""A table's rows as the inputs of a trained model, by the encoding that its file holds."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedhpo.data.arrays import as_array, value_key
from fedhpo.data.dataset import listing
from fedhpo.data.parts import is_table
from fedhpo.data.tables.aligning import Alignment
from fedhpo.data.tables.cells import Cells, cell_text, folded
from fedhpo.data.tables.columns import type_column
from fedhpo.data.tables.encoding import Column, Stored, inputs_of
from fedhpo.data.tables.files import read_cells
from fedhpo.data.tables.number_forms import is_numeral, respell
from fedhpo.data.tables.sheets import EACH, has_several_sheets, is_workbook
from fedhpo.errors import DataError, did_you_mean, logger

_WAY_OUT = "Correct it, or leave the cell empty."


class NewRows:
    """The table in `source`: a path, a DataFrame, or a mapping of sites to DataFrames."""

    def __init__(self, source: Any, encoding: dict[str, Any]) -> None:
        self.source, self._encoding = source, encoding
        given = {f.name: encoding[f.name] for f in fields(Alignment) if f.name in encoding}
        has_sheets = is_workbook if folded(given.get("sheet", "")) == EACH else has_several_sheets
        if "sheet" in given and not (isinstance(source, Path) and has_sheets(source)):
            del given["sheet"]
        self.alignment = Alignment(**given)
        stored = encoding["columns"]
        self._client_column = encoding.get("client_column", "")
        worded = {"categories", "date_format", "text"}
        as_text = [each["name"] for each in stored if worded & each.keys()]
        self.named = [
            *(each["name"] for each in stored),
            *encoding.get("labels", {}).get("names", ()),
        ]
        verbatim = [*as_text, *filter(None, [self._client_column])]
        self.cells: Cells = read_cells(source, verbatim, self.named, self.alignment)
        self._names = {folded(name): name for name in self.cells.columns}
        if gaps := self.cells.gaps:
            logger.warning("%s: %d empty rows get no prediction.", self.cells.source, gaps)

    def inputs(self) -> np.ndarray:
        """float32 [rows, inputs], without those of free text."""
        stored, cells = self._encoding["columns"], self.cells
        if lacking := [each["name"] for each in stored if folded(each["name"]) not in self._names]:
            raise DataError(
                f"{cells.source} has no column {listing([repr(name) for name in lacking])}, which "
                f"the model needs.{did_you_mean(lacking[0], cells.columns)} Its columns: "
                f"{listing(list(cells.columns), 30)}. A column whose values are unknown can be "
                "added with empty cells."
            )
        stored = [each for each in stored if "text" not in each]
        return inputs_of([self._column(each) for each in stored], stored)(np.arange(cells.rows))

    def free_text(self, name: str) -> Column:
        """A column of the type text."""
        values = self.alignment.cells_of(self.cells, self._names[folded(name)])
        return type_column(name, values, self.cells.place, _WAY_OUT, "text")

    def clients(self) -> pd.Series | None:
        """Each row's client, if the table says."""
        if name := self._names.get(folded(self._client_column)):
            return self.alignment.cells_of(self.cells, name, blanks=False)
        is_one_table = self.cells.files is None or self.cells.files.nunique() == 1
        if is_one_table and (name := self._names.get("client")):
            return self.cells.columns[name]
        return self.cells.files

    def _column(self, stored: Stored) -> Column:
        name = self._names[folded(stored["name"])]
        self._settle_decimal_mark(name)
        values = self.alignment.cells_of(self.cells, name)
        if "categories" in stored:
            return self._categories(name, values, stored["categories"])
        kind = "date" if "date_format" in stored else "number"
        return type_column(
            name, values, self.cells.place, _WAY_OUT, kind, stored.get("date_format", "")
        )

    def _settle_decimal_mark(self, name: str) -> None:
        """A few rows may not show it. With the same separator, it is that of training."""
        cells, known = self.cells, self._encoding.get("notation", "")
        if cells.faults.get(name) and known[1:] and cells.notation == known[0]:
            cells.columns[name], cells.faults[name] = respell(
                cells.columns[name], known[1], cells.place
            )

    def _categories(self, name: str, values: pd.Series, known: list[str]) -> Column:
        codes, distinct = pd.factorize(values)
        is_frame = not isinstance(self.source, Path)
        if is_frame and "None" in known and "None" not in distinct and (codes < 0).any():
            logger.warning(
                "%s, column '%s': it has blanks, and pandas may have made those of the category "
                "'None'. Pass the file's path, or read it with keep_default_na=False.",
                *(self.cells.source, name),
            )
        texts = same_texts(distinct, known)
        is_known = np.isin(np.array(texts, object), known)
        is_missing = ~is_known & np.isin(np.array(texts, object), self._encoding.get("missing", []))
        counts = np.bincount(codes[codes >= 0], minlength=len(texts))
        if len(unseen := np.flatnonzero(~is_known & ~is_missing)):
            logger.warning(
                "%s, column '%s': %s rows have a category that training never saw, which counts "
                "as none of the known ones: %s.",
                *(self.cells.source, name, f"{counts[unseen].sum():,}"),
                listing([f"'{texts[code]}' ({counts[code]:,})" for code in unseen], 5),
            )
        return Column(name, np.where(np.append(is_missing, True)[codes], -1, codes), tuple(texts))


def as_table(rows: Any, names: list[str]) -> Any:
    """`rows` as `NewRows` takes them. An array or a list has the columns `names`, in that order."""
    if isinstance(rows, Path) or is_table(rows):
        return rows
    if hasattr(rows, "detach") or hasattr(rows, "toarray"):
        rows = as_array(rows, "rows")
    cells = rows if isinstance(rows, np.ndarray) else np.array(rows, object)  # words beside numbers
    cells = cells[:, None] if cells.ndim == 1 and len(names) == 1 else cells
    if cells.shape[1:] != (len(names),):
        found = f"has the shape {cells.shape}" if cells.ndim > 1 else f"is a {type(rows).__name__}"
        raise DataError(
            f"rows {found}, but the model was trained on a table with the columns "
            f"{listing(names, 30)}. Give a DataFrame or a path."
        )
    return pd.DataFrame(cells, columns=names).infer_objects()


def same_texts(cells: Any, known: list[str]) -> list[str]:
    """Each cell as the one of `known` that it spells, or else as it is.

    Reading may have made 1 of 1.0, True of TRUE or a time of a date, in training or now.
    """

    def key(text: str) -> float | str:
        text = text.replace("\r\n", "\n")
        return value_key(
            text.replace(",", ".") if is_numeral(text) else text.removesuffix(" 00:00:00")
        )

    exact, by_key = set(known), {key(text): text for text in known}
    # pandas makes 7 of the code 007.
    by_number = {float(text): text for text in known if text.isascii() and text.isdecimal()}
    texts = []
    for cell in cells:
        text = cell_text(cell)
        near = by_key.get(key(text), text if isinstance(cell, str) else by_number.get(cell, text))
        texts.append(text if text in exact else near)
    return texts
