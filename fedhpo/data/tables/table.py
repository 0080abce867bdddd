"""From a table's cells to the clients' inputs and labels."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fedhpo import limits
from fedhpo.data.arrays import Place, sorted_codes, split_codes
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.holdout import Ties
from fedhpo.data.labels import Labels, column_labels, several_labels
from fedhpo.data.partition import Clients, Partition, partition
from fedhpo.data.settings import PARTITION_KEYS, TABLE_KEYS, DataSettings
from fedhpo.data.tables.aligning import Alignment
from fedhpo.data.tables.cells import MISSING, Cells, cell_text, is_index, is_unnamed
from fedhpo.data.tables.columns import AS_PLAIN_NUMBERS, CORRECT_OR_DROP, type_column
from fedhpo.data.tables.dates import looks_dated
from fedhpo.data.tables.encoding import Column
from fedhpo.data.tables.files import read_cells
from fedhpo.data.tables.number_forms import has_leading_zero
from fedhpo.data.tables.roles import find_roles, label_keys, require_column
from fedhpo.data.tables.sites import Sites
from fedhpo.data.tables.suspects import (
    has_id_name,
    is_free_text,
    is_tick_box,
    is_unique_text,
    leaks_label,
    looks_like_id,
    names_recurring_things,
    unit_of,
)
from fedhpo.data.tables.texts import encode_columns
from fedhpo.errors import DataError, logger

_SHOWN_SPELLINGS = 5
_NO_LABEL = "Fill it in, remove the row, or set data.skip_unlabelled."
_DROP = "If it is not meant as an input, list it in data.drop_columns."


def table(cfg: Any) -> FederatedData:
    """The data of `data.type: csv`."""
    settings = DataSettings.read(cfg)
    settings.reads_only("file_path", "sheet", *TABLE_KEYS, *PARTITION_KEYS)
    return table_of(settings.path(), settings)


def table_of(
    source: Any, settings: DataSettings, kind: "Callable[..., Table] | None" = None
) -> FederatedData:
    """The data in a path, a DataFrame or a mapping of sites to DataFrames."""
    alignment = Alignment(settings.sheet, settings.rename, settings.recode, settings.missing_values)
    worded = ("category", "date", "text")
    as_text = [name for name, kind in settings.column_types.items() if kind in worded]
    verbatim = [settings.client_column or "client", settings.split_column or "split", *as_text]
    verbatim += filter(None, [settings.group_column])
    named = [*label_keys(settings), *settings.drop_columns, *settings.column_types]
    cells = read_cells(source, verbatim, named, alignment)
    return (kind or Table)(cells, alignment, settings).data()


class Table:
    """Finds the roles and types of the columns, and deals out the rows."""

    def __init__(self, cells: Cells, alignment: Alignment, settings: DataSettings) -> None:
        self.cells, self.alignment, self.settings = cells, alignment, settings
        self.dropped = [require_column(cells, key, "drop_columns") for key in settings.drop_columns]
        self.roles = find_roles(cells, self.dropped, settings)
        self.types = {
            require_column(cells, key, "column_types"): kind
            for key, kind in settings.column_types.items()
        }
        recode = {require_column(cells, key, "recode"): own for key, own in settings.recode.items()}
        # By name, as a position would mean another column among new rows.
        by_name = {name: settings.rename[key] for name, key in cells.renamed.items()}
        self.alignment = replace(alignment, recode=recode, rename=by_name)
        if absent := [f"'{old}'" for old in settings.rename if old not in cells.renamed.values()]:
            logger.warning("data.rename: %s has no column %s.", cells.source, listing(absent))
        self.notes: list[str] = []

    def data(self) -> FederatedData:
        settings, roles = self.settings, self.roles
        label_columns = self._label_columns()
        labels, clients = self._labels(label_columns), self._clients()
        splits = groups = None
        if "split" in roles:
            words, place, codes = _words(*self._of_role("split"))
            splits = split_codes(words, place)[codes]
        if "group" in roles:
            groups = _groups(self.alignment.cells_of(self.cells, roles["group"][0]))
        inputs = self._inputs(labels)
        dealt = self._dealt(labels, clients, splits, Ties(groups, self._times()))
        sites = Sites(self.cells.source, dealt, are_real=clients is not None)
        sites.warn(label_columns, inputs, self._ids())
        if groups is not None:
            sites.warn_of_groups(roles["group"][0], groups)
        data = encode_columns(inputs, dealt, settings, self._understood(inputs))
        client = {"client_column": roles["client"][0]} if "client" in roles else {}
        notation = (
            {"notation": self.cells.notation} if self.cells.notation not in ("", ",.") else {}
        )
        return replace(
            data,
            missing=MISSING,
            targets=replace(data.targets, names=tuple(roles["label"])),
            preparation=data.preparation | self.alignment.stored() | client | notation,
            missing_shares=sites.missing_shares(inputs) + np.zeros(len(data.names)),
        )

    def _dealt(
        self, labels: Labels, clients: Clients | None, splits: np.ndarray | None, ties: Ties
    ) -> Partition:
        return partition(labels, clients, splits, self.settings, ties)

    def _understood(self, inputs: list[Column]) -> list[str]:
        lines = [f"{role} column: {listing(names)}" for role, names in self.roles.items()]
        used = {column.name for column in inputs}.union(*self.roles.values())
        if left_out := [name for name in self.cells.columns if name not in used]:
            shown = ["(unnamed)" if is_unnamed(name) else name for name in left_out]
            return [*lines, *self.notes, f"columns left out: {listing(shown, 30)}"]
        return lines + self.notes

    def _place(self, name: str) -> Place:
        return lambda row: f"{self.cells.place(row)}, column '{name}'"

    def _of_role(self, role: str) -> tuple[pd.Series, Place]:
        (name,) = self.roles[role]
        return self.alignment.cells_of(self.cells, name, blanks=False), self._place(name)

    def _typed(self, name: str, way_out: str, kind: str = "") -> Column:
        values = self.alignment.cells_of(self.cells, name)
        return type_column(
            name, values, self.cells.place, way_out, kind or self.types.get(name, "")
        )

    def _spelled(self, name: str, way_out: str) -> Column:
        column = self._typed(name, way_out)
        if column.categories and not (column.is_text or is_unique_text(column)):
            _warn_of_spellings(self.cells, name, column.categories)
        return column

    def _label_columns(self) -> list[Column]:
        """With `data.skip_unlabelled`, this takes the rows without a label out of the table."""
        for name in self.roles["label"]:
            if self.types.get(name) in ("date", "log", "text"):
                raise DataError(
                    f"data.column_types: '{name}' is the label, which is a number or a category."
                )
        columns = [
            self._spelled(name, "Correct it, or remove the row.") for name in self.roles["label"]
        ]
        missing = np.any([column.missing for column in columns], 0)
        if not (count := missing.sum()):
            return columns
        if not self.settings.skip_unlabelled or missing.all():
            row = int(missing.argmax())
            name = next(column.name for column in columns if column.missing[row])
            others = f" ({count:,} rows have none)" if count > 1 else ""
            way_out = "Check data.label_column." if missing.all() else _NO_LABEL
            raise DataError(f"{self._place(name)(row)}: the row has no label{others}. {way_out}")
        self._pass_over(missing)
        return [replace(column, values=column.values[~missing]) for column in columns]

    def _pass_over(self, unlabelled: np.ndarray) -> None:
        self.notes.append(f"rows without a label, passed over: {unlabelled.sum():,}")
        logger.info("%s: %s.", self.cells.source, self.notes[-1])
        self.cells = self.cells.only(np.flatnonzero(~unlabelled))

    def _labels(self, columns: list[Column]) -> Labels:
        values = {
            c.name: c.values if c.categories is None else np.array(c.categories)[c.values]
            for c in columns
        }
        source, name, settings = self.cells.source, columns[0].name, self.settings
        if len(columns) > 1:
            return several_labels(values, source, self.cells.place, settings)
        if self.types.get(name) == "number" and not settings.criterion:
            settings = replace(settings, criterion="MSELoss")
        place = self._place(name)
        labels = column_labels(values[name], f"{source}, column '{name}'", place, settings)
        cells = self.alignment.cells_of(self.cells, name)
        if labels.classes and columns[0].categories is None and cells.dtype.kind == "O":
            written = tuple(map(cell_text, cells.iloc[np.unique(labels.y, return_index=True)[1]]))
            if any(map(has_leading_zero, written)):
                return replace(labels, targets=replace(labels.targets, written=written))
        return labels

    def _clients(self) -> Clients | None:
        cells = self.cells
        if cells.files is not None and not self.settings.client_column:
            self.notes.append(f"each {cells.part} is a client")
            if ignored := self.roles.pop("client", None):
                self.dropped += ignored
                logger.warning(
                    "%s: each %s is a client, so the column '%s' is left out. "
                    "Name it in data.client_column to use it instead.",
                    *(cells.source, cells.part, ignored[0]),
                )
            return _named(cells.files, cells.place, "client")
        if "client" not in self.roles:
            return None
        clients = _named(*self._of_role("client"), "client")
        _warn_of_spellings(cells, self.roles["client"][0], clients[0])
        return clients

    def _times(self) -> np.ndarray | None:
        if "time" not in self.roles:
            return None
        (name,) = self.roles["time"]
        column = None
        with suppress(DataError):
            column = self._typed(name, "", "date" if self.types.get(name) == "date" else "number")
        column = column or self._typed(name, "", "date")
        if column.missing.any():
            place = self._place(name)(int(column.missing.argmax()))
            raise DataError(f"{place}: the row has no time. Fill it in, or remove the row.")
        return column.values

    def _inputs(self, labels: Labels) -> list[Column]:
        # The time is an input too if it is given a type.
        typed_time = self.types.keys() & self.roles.get("time", ())
        taken = set(self.dropped).union(*self.roles.values()) - typed_time
        names = [n for n in self.cells.columns if n not in taken and not is_index(self.cells, n)]
        columns, unused = [], []
        for name in self._for_transformer(names) if self.settings.pretrained else names:
            column = self._spelled(name, CORRECT_OR_DROP)
            is_kept = name in self.types or not is_unique_text(column)
            columns += [column] * is_kept
            unused += [column] * (not is_kept and is_free_text(column))
            if concern := self._concern(column, labels, is_kept):
                logger.warning("%s: the column '%s' %s", self.cells.source, name, concern)
        if not columns:
            way_out = _as_text(unused[0].name) if unused else "Check data.drop_columns."
            raise DataError(f"{self.cells.source} has no column left to predict from. {way_out}")
        _check_one_hot_width(self.cells.source, [c for c in columns if not c.is_text])
        return columns

    def _for_transformer(self, names: list[str]) -> list[str]:
        """Those of the columns `names` that it reads."""
        source, texts = self.cells.source, [n for n in names if self.types.get(n) == "text"]
        if not texts:
            columns = (self._typed(name, "", "category") for name in names)
            likely = next((c.name for c in columns if is_free_text(c)), "<its name>")
            raise DataError(
                f"{source}: a transformer reads a column of the type text, and there is none among "
                f"the inputs ({listing(names)}). {_as_text(likely)}"
            )
        if len(texts) > 2:
            raise DataError(
                f"{source}: a transformer reads one text or a pair, but {listing(texts)} have the "
                "type text. Join some, or list them in data.drop_columns."
            )
        if others := [name for name in names if name not in texts]:
            logger.warning(
                "%s: a transformer reads only text, so these columns are left out: %s. "
                "List them in data.drop_columns.",
                *(source, listing(others, 30)),
            )
        return texts

    def _concern(self, column: Column, labels: Labels, is_kept: bool) -> str:
        if column.is_text:
            if column.missing.all():
                raise DataError(f"{self.cells.source}: the text column '{column.name}' is empty.")
            return ""
        fate = "has an input for each text" if is_kept else "is left out"
        if column.categories and column.name not in self.types:
            if is_free_text(column):
                return f"holds free text, and {fate}. {_as_text(column.name)}"
            if looks_dated(pd.Series(column.categories)):
                return f"holds dates, and {fate}. To use it as a date, say so in data.column_types."
            if unit := unit_of(column):
                return f"holds numbers with the unit '{unit}', and {fate}. {AS_PLAIN_NUMBERS}"
        if not is_kept:
            return (
                f"is left out: it looks like an id, as most rows have a text of their own. {_DROP}"
            )
        if column.name not in self.types and looks_like_id(column):
            return f"looks like an id or a running number, and is used as an input. {_DROP}"
        if leaks_label(column, labels):
            return f"may leak the label, which it predicts perfectly on its own. {_DROP}"
        if self.settings.missing != "mark" and is_tick_box(column):
            return (
                "has one value beside its blanks, and is a constant once those are filled in. "
                "Set data.missing to mark."
            )
        return ""

    def _ids(self) -> list[Column]:
        """Columns without a role that name patients or the like, be they inputs or not."""
        taken, ids = set[str]().union(*self.roles.values()), []
        for name in self.cells.columns:
            if name not in taken and has_id_name(name):
                codes, _ = pd.factorize(self.cells.columns[name])
                ids.append(Column(name, np.where(codes < 0, np.nan, codes)))
        return list(filter(names_recurring_things, ids))


def _as_text(name: str) -> str:
    return f"To learn from a column's words, set data.column_types to {{{name}: text}}."


def _loosely(word: str) -> str:
    """Equal for 'St. Mary' and 'st mary'."""
    plain = unicodedata.normalize("NFKC", word).casefold()
    return " ".join(re.sub(r"(?<=\w)\.(?![0-9])", " ", plain).split())


def _warn_of_spellings(cells: Cells, name: str, words: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    others = {w: first for w in words if (first := seen.setdefault(_loosely(w), w)) != w}
    if others:
        shown = dict(islice(others.items(), _SHOWN_SPELLINGS))
        logger.warning(
            "%s, column '%s': %s count as different values. If they mean the same, spell them "
            "alike, or set data.recode to %s.",
            *(cells.source, name, ", ".join(f"'{a}' and '{b}'" for b, a in shown.items())),
            json.dumps({name: shown}, ensure_ascii=False),
        )


def _words(values: pd.Series, place: Place) -> tuple[np.ndarray, Place, np.ndarray]:
    """The distinct cells as text, the place of the first of each, and each row's index in them."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    words = ["" if pd.isna(word) else cell_text(word) for word in distinct]
    return np.array(words), lambda index: place(int((codes == index).argmax())), codes


def _named(values: pd.Series, place: Place, what: str) -> Clients:
    words, first_place, codes = _words(values, place)
    names, indices = sorted_codes(words, first_place, what)
    return names, indices[codes]


def _groups(values: pd.Series) -> np.ndarray:
    """A number for each row's group, in the order of the names. A row without one is its own."""
    words, _, codes = _words(values, str)
    groups = np.unique(words, return_inverse=True)[1][codes]
    is_single = np.isin(words, MISSING)[codes]
    return np.where(is_single, len(words) + is_single.cumsum(), groups)


def _check_one_hot_width(source: str, columns: list[Column]) -> None:
    widths = sorted(((len(c.categories), c.name) for c in columns if c.categories), reverse=True)
    if not widths:
        return
    limits.CATEGORIES.require(widths[0][0], f"{source}, column '{widths[0][1]}'", DataError)
    widest = listing([f"{name} ({width:,})" for width, name in widths], 5)
    total, place = sum(width for width, _ in widths), f"{source}, the text columns {widest}"
    limits.ONE_HOT_INPUTS.require(total, place, DataError)
    limits.ONE_HOT_CELLS.require(total * len(columns[0].values), place, DataError)
