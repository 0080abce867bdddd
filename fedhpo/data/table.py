"""A table: which of its columns are the label, the client, the split and the inputs."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.data.arrays import Place
from fedhpo.data.columns import type_column
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.encoding import Column, encode
from fedhpo.data.labels import Labels, column_labels
from fedhpo.data.names import SPLIT_NAMES, sorted_codes, split_codes
from fedhpo.data.partition import partition
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.data.table_file import Cells, is_unnamed, read_cells
from fedhpo.errors import DataError, did_you_mean

logger = logging.getLogger("fedhpo")

_KEYS = ("file_path", "label_column", "client_column", "split_column", "drop_columns")
_MOST_CATEGORIES = 1000
_LEAST_IDENTIFIERS = 50


def table(cfg: Any) -> FederatedData:
    """The data of `data.type: csv`."""
    settings = DataSettings.read(cfg)
    settings.reads_only(*_KEYS, "standardize", *PARTITION_KEYS)
    verbatim = [settings.client_column or "client", settings.split_column or "split"]
    cells = read_cells(settings.file(), verbatim)
    dropped = [_find(cells, name, "drop_columns") for name in settings.drop_columns]
    roles = _roles(cells, dropped, settings)
    labels = _labels(cells, roles["label"], settings)
    clients = splits = None
    if "client" in roles:
        clients = sorted_codes(*_text(cells, roles["client"]), "client")
    if "split" in roles:
        splits = split_codes(*_text(cells, roles["split"]))
    columns = _inputs(cells, {*roles.values(), *dropped})
    used = {*roles.values(), *(column.name for column in columns)}
    understood = [f"{role} column: {name}" for role, name in roles.items()]
    if left_out := [name for name in cells.columns if name not in used]:
        shown = ["(unnamed)" if is_unnamed(name) else name for name in left_out]
        understood.append(f"columns left out: {listing(shown, 30)}")
    dealt = partition(labels, clients, splits, settings)
    return encode(columns, dealt, settings.standardize, understood)


@dataclass(frozen=True)
class ColumnOutline:
    """What one column holds."""

    name: str
    numeric: bool
    distinct: int
    missing: int
    rows: int
    examples: tuple[str, ...]  # the first 20 distinct values, in order of size or alphabet
    id_like: bool


def outline(path: str | Path) -> list[ColumnOutline]:
    """The columns of a table, whichever of them is the label."""
    cells = read_cells(Path(path), ["client", "split"])
    found = []
    for name, values in cells.columns.items():
        if is_unnamed(name):
            continue
        column = type_column(name, values, cells.place, "Correct it.")
        distinct = np.unique(column.values[~column.missing])
        words = column.categories
        examples = tuple(words[v] if words else f"{v:.15g}" for v in distinct[:20])
        id_like = len(words or ()) > max(_LEAST_IDENTIFIERS, len(values) // 2)
        missing = int(column.missing.sum())
        found.append(
            ColumnOutline(name, not words, len(distinct), missing, len(values), examples, id_like)
        )
    return found


def _find(cells: Cells, name: str, key: str) -> str:
    for column in cells.columns:
        if column.casefold() == name.strip().casefold():
            return column
    raise DataError(
        f"{cells.source} has no column '{name}' (data.{key}).{did_you_mean(name, cells.columns)} "
        f"Its columns: {listing(list(cells.columns), 30)}."
    )


def _roles(cells: Cells, dropped: list[str], settings: DataSettings) -> dict[str, str]:
    """The columns that the config names; failing that, those called label, client and split."""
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
        if role == "client" and settings.splitter:
            logger.warning(
                "%s: the column '%s' is used as an input, since data.splitter is set. "
                "List it in data.drop_columns, or name it in data.client_column.",
                cells.source,
                name,
            )
        elif role in ("label", "client") or (
            role == "split" and str(values.iloc[0]).strip().lower() in SPLIT_NAMES
        ):
            roles[role] = name
    if "label" not in roles:
        raise DataError(
            f"{cells.source}: name the column to predict in data.label_column. "
            f"Its columns: {listing(list(cells.columns), 30)}."
        )
    return roles


def _text(cells: Cells, name: str) -> tuple[np.ndarray, Place]:
    values = cells.columns[name].fillna("").to_numpy(object).astype(str)
    return values, lambda row: f"{cells.place(row)}, column '{name}'"


def _labels(cells: Cells, name: str, settings: DataSettings) -> Labels:
    def place(row: int) -> str:
        return f"{cells.place(row)}, column '{name}'"

    column = type_column(name, cells.columns[name], cells.place, "Correct it, or remove the row.")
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


def _inputs(cells: Cells, taken: set[str]) -> list[Column]:
    columns = []
    way_out = "Correct it, or list the column in data.drop_columns."
    for index, (name, values) in enumerate(cells.columns.items()):
        is_index = is_unnamed(name) and (index == 0 or name == "Unnamed: 0" or values.isna().all())
        if name in taken or is_index:
            continue
        column = type_column(name, values, cells.place, way_out)
        distinct = len(column.categories or ())
        if distinct > max(_LEAST_IDENTIFIERS, len(values) // 2):
            logger.warning(
                "%s: the column '%s' is left out, as most of its rows have a text of their own. "
                "List it in data.drop_columns to confirm.",
                cells.source,
                name,
            )
        elif distinct > _MOST_CATEGORIES:
            raise DataError(
                f"{cells.source}, column '{name}': {distinct:,} different texts are too many to "
                f"one-hot encode (at most {_MOST_CATEGORIES:,}). Group them, or list the column "
                "in data.drop_columns."
            )
        else:
            columns.append(column)
    if not columns:
        raise DataError(
            f"{cells.source} has no column left to predict from. Check data.drop_columns."
        )
    return columns
