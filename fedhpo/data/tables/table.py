"""A table: which of its columns are the label, the client, the split and the inputs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedhpo import limits
from fedhpo.data.arrays import SPLIT_NAMES, Place, sorted_codes, split_codes
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.labels import Labels, column_labels
from fedhpo.data.partition import Clients, partition
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.data.tables.cells import LABEL_NAMES, MISSING, Cells, find_column, is_unnamed
from fedhpo.data.tables.columns import type_column
from fedhpo.data.tables.encoding import Column, encode
from fedhpo.data.tables.files import read_cells
from fedhpo.data.tables.suspects import is_unique_text, leaks_label, looks_like_id
from fedhpo.errors import DataError, did_you_mean, logger

_KEYS = ("file_path", "label_column", "client_column", "split_column", "drop_columns")
_EXAMPLES = 20
_CORRECT_OR_DROP = "Correct it, or list the column in data.drop_columns."


def table(cfg: Any) -> FederatedData:
    """The data of `data.type: csv`."""
    settings = DataSettings.read(cfg)
    settings.reads_only(*_KEYS, "standardize", *PARTITION_KEYS)
    verbatim = [settings.client_column or "client", settings.split_column or "split"]
    named = filter(None, [settings.label_column, *settings.drop_columns])
    cells = read_cells(settings.path(), verbatim, list(named))
    dropped = [_find(cells, name, "drop_columns") for name in settings.drop_columns]
    roles = _roles(cells, dropped, settings)
    understood = [f"{role} column: {name}" for role, name in roles.items()]
    taken = {*roles.values(), *dropped}
    labels = _labels(cells, roles["label"], settings)
    clients = splits = None
    if cells.files is not None and not settings.client_column:
        clients = _clients(cells.files, cells.place)
        understood.append("each file is a client")
        if ignored := roles.pop("client", None):
            understood.remove(f"client column: {ignored}")
            logger.warning(
                "%s: each file is a client, so the column '%s' is left out. "
                "Name it in data.client_column to use it instead.",
                cells.source,
                ignored,
            )
    elif "client" in roles:
        clients = _clients(_usable(cells, roles["client"]), _cell(cells, roles["client"]))
        _warn_of_letter_case(cells, roles["client"], clients[0])
    if "split" in roles:
        words, place, codes = _words(_usable(cells, roles["split"]), _cell(cells, roles["split"]))
        splits = split_codes(words, place)[codes]
    columns = _inputs(cells, taken, labels)
    used = {*roles.values(), *(column.name for column in columns)}
    if left_out := [name for name in cells.columns if name not in used]:
        shown = ["(unnamed)" if is_unnamed(name) else name for name in left_out]
        understood.append(f"columns left out: {listing(shown, 30)}")
    dealt = partition(labels, clients, splits, settings)
    return replace(encode(columns, dealt, settings.standardize, understood), missing=MISSING)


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


def outline(path: str | Path) -> list[ColumnOutline]:
    """The columns of a table, whichever is the label. One that loading would refuse is text."""
    cells = read_cells(Path(path), ["client", "split"])
    outlines = []
    for name in (name for name in cells.columns if not _is_index(cells, name)):
        try:
            if name.casefold() == "client":
                names, codes = _clients(_usable(cells, name), cells.place)
                column = Column(name, codes, names)
            else:
                column = _typed(cells, name, _CORRECT_OR_DROP)
        except DataError as error:
            logger.warning("%s", error)
            texts = cells.columns[name].map(str, na_action="ignore").astype("category")
            column = type_column(name, texts, cells.place, _CORRECT_OR_DROP)
        distinct = np.unique(column.values[~column.missing])
        words = column.categories
        outlines.append(
            ColumnOutline(
                name=name,
                numeric=words is None,
                distinct=len(distinct),
                missing=int(column.missing.sum()),
                rows=len(column.values),
                examples=tuple(words[v] if words else f"{v:.15g}" for v in distinct[:_EXAMPLES]),
                id_like=looks_like_id(column),
            )
        )
    return outlines


def _find(cells: Cells, key: str, setting: str) -> str:
    names = list(cells.columns)
    if name := find_column(names, key):
        return name
    raise DataError(
        f"{cells.source} has no column '{key}' (data.{setting}).{did_you_mean(key, names)} "
        f"Its columns, at the positions 0 to {len(names) - 1}: {listing(names, 30)}."
    )


def _roles(cells: Cells, dropped: list[str], settings: DataSettings) -> dict[str, str]:
    """The columns that the config names; failing that, those with the customary names."""
    roles: dict[str, str] = {}
    for role in ("label", "client", "split"):
        if given := getattr(settings, f"{role}_column"):
            name = _find(cells, given, f"{role}_column")
            if name in roles.values() or (role == "label" and name in dropped):
                raise DataError(
                    f"{cells.source}: the column '{name}' is named in data.{role}_column and in "
                    "another data key. Give it one role."
                )
            roles[role] = name
    for name, values in cells.columns.items():
        role = name.casefold()
        if role in roles or name in dropped or name in roles.values():
            continue
        if role == "client" and settings.splitter and cells.files is None:
            logger.warning(
                "%s: the column '%s' is used as an input, since data.splitter is set. "
                "List it in data.drop_columns, or name it in data.client_column.",
                cells.source,
                name,
            )
        elif role in ("label", "client") or (
            role == "split" and any(str(v).strip().lower() in SPLIT_NAMES for v in values.unique())
        ):
            roles[role] = name
    if "label" not in roles:
        roles = {"label": _customary_label(cells, {*roles.values(), *dropped}), **roles}
    return roles


def _customary_label(cells: Cells, taken: set[str]) -> str:
    free = [name for name in cells.columns if name not in taken]
    # Where the label comes last by custom, a column y elsewhere is more likely a coordinate.
    keys = ("target", "class", "-1") if cells.label_last else LABEL_NAMES
    for key in keys:
        if name := find_column(free, key):
            logger.info(
                "%s: the %scolumn '%s' is taken as the label. Set data.label_column for another.",
                cells.source,
                "last " if key == "-1" else "",
                name,
            )
            return name
    raise DataError(
        f"{cells.source}: name the column to predict in data.label_column. "
        f"Its columns: {listing(list(cells.columns), 30)}."
    )


def _usable(cells: Cells, name: str) -> pd.Series:
    if fault := cells.faults.get(name):
        raise DataError(fault)
    return cells.columns[name]


def _cell(cells: Cells, name: str) -> Place:
    return lambda row: f"{cells.place(row)}, column '{name}'"


def _typed(cells: Cells, name: str, way_out: str) -> Column:
    column = type_column(name, _usable(cells, name), cells.place, way_out)
    if column.categories and not is_unique_text(column):
        _warn_of_letter_case(cells, name, column.categories)
    return column


def _warn_of_letter_case(cells: Cells, name: str, words: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for word in words:
        if seen.setdefault(word.casefold(), word) != word:
            logger.warning(
                "%s, column '%s': '%s' and '%s' count as different values. "
                "If they mean the same, spell them alike.",
                *(cells.source, name, seen[word.casefold()], word),
            )
            return


def _words(values: pd.Series, place: Place) -> tuple[np.ndarray, Place, np.ndarray]:
    """The distinct cells as text, the place of the first of each, and each row's index in them."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    words = [
        ""
        if pd.isna(word)
        else str(int(word) if isinstance(word, float) and word % 1 == 0 else word)
        for word in distinct
    ]
    return np.array(words), lambda index: place(int((codes == index).argmax())), codes


def _clients(values: pd.Series, place: Place) -> Clients:
    words, first_place, codes = _words(values, place)
    names, indices = sorted_codes(words, first_place, "client")
    return names, indices[codes]


def _labels(cells: Cells, name: str, settings: DataSettings) -> Labels:
    place = _cell(cells, name)
    column = _typed(cells, name, "Correct it, or remove the row.")
    if count := column.missing.sum():
        others = f" ({count:,} rows have none)" if count > 1 else ""
        raise DataError(
            f"{place(int(column.missing.argmax()))}: the row has no label{others}. "
            "Fill it in, or remove the row."
        )
    values = column.values
    if column.categories is not None:
        values = np.array(column.categories)[values]
    return column_labels(values, f"{cells.source}, column '{name}'", place, settings)


def _is_index(cells: Cells, name: str) -> bool:
    """Whether the column is an unnamed index, or unnamed and empty."""
    return is_unnamed(name) and (
        name in (next(iter(cells.columns)), "Unnamed: 0") or cells.columns[name].isna().all()
    )


def _inputs(cells: Cells, taken: set[str], labels: Labels) -> list[Column]:
    columns = []
    for name in cells.columns:
        if name in taken or _is_index(cells, name):
            continue
        column = _typed(cells, name, _CORRECT_OR_DROP)
        concern = ""
        if is_unique_text(column):
            concern = "is left out: it looks like an id, as most rows have a text of their own"
        else:
            columns.append(column)
            if looks_like_id(column):
                concern = "looks like an id or a running number, and is used as an input"
            elif leaks_label(column, labels):
                concern = "may leak the label, which it predicts perfectly on its own"
        if concern:
            logger.warning(
                "%s: the column '%s' %s. If it is not meant as an input, list it in "
                "data.drop_columns.",
                *(cells.source, name, concern),
            )
    if not columns:
        raise DataError(
            f"{cells.source} has no column left to predict from. Check data.drop_columns."
        )
    _check_one_hot_width(cells.source, columns)
    return columns


def _check_one_hot_width(source: str, columns: list[Column]) -> None:
    widths = sorted(((len(c.categories), c.name) for c in columns if c.categories), reverse=True)
    if not widths:
        return
    limits.CATEGORIES.require(widths[0][0], f"{source}, column '{widths[0][1]}'", DataError)
    widest = listing([f"{name} ({width:,})" for width, name in widths], 5)
    total, place = sum(width for width, _ in widths), f"{source}, the text columns {widest}"
    limits.ONE_HOT_INPUTS.require(total, place, DataError)
    limits.ONE_HOT_CELLS.require(total * len(columns[0].values), place, DataError)
