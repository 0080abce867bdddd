"""Guessing the `data` section for a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.data.arrays import SPLIT_NAMES
from fedhpo.data.tables.table import ColumnOutline, outline

# Words in a column's name, the surest first.
_LABELS = ("label", "target", "class", "y", "outcome", "diagnosis", "response")
_CLIENTS = (
    *("client", "site", "hospital", "clinic", "centre", "center", "silo", "institution"),
    *("school", "branch", "device", "writer", "user"),
)
_SIMULATED = "no column names the clients, so rows are dealt out; else set client_column instead"


@dataclass(frozen=True)
class Guess:
    """A key's value, and the reason for it."""

    key: str
    value: Any
    why: str


SHARES = Guess("splits", [0.6, 0.2, 0.2], "each client's shares of train, validation and test")


def guess_data(name: str) -> list[Guess]:
    """The keys under `data` for a file, a folder or a glob."""
    path = Path(name).expanduser()
    where = Guess("file_path", str(path), "looked up beside this file")
    if path.suffix.lower() == ".npz":
        return [Guess("type", "npz", "by its ending"), where, SHARES]
    if any(path.glob("train/*.json")):
        return [Guess("type", "leaf", "it has JSON files in train/"), where, SHARES]
    columns = outline(path.absolute())
    if [column.name.lower() for column in columns] == ["client", "text"]:
        return [Guess("type", "shakespeare", "a table of client and text"), where, SHARES]
    guesses = [Guess("type", "csv", "a table"), where]
    split = next((column for column in columns if _holds_splits(column)), None)
    if split:
        guesses.append(Guess("split_column", split.name, "it holds train, val or test"))
    others = [column for column in columns if column is not split]
    client = _named([c for c in others if 1 < c.distinct <= c.rows / 3], _CLIENTS)
    if client and path.is_file():
        guesses.append(
            Guess("client_column", client.name, f"by its name; {client.distinct} clients")
        )
        others.remove(client)
    elif path.is_file():
        guesses.append(Guess("splitter", "iid", _SIMULATED))
    named = _named(others, _LABELS)
    label = named or others[-1]
    why = "by its name" if named else "the last column; change it if another is to be predicted"
    guesses.append(Guess("label_column", label.name, why))
    if ids := [column.name for column in others if column.id_like and column is not label]:
        guesses.append(Guess("drop_columns", ids, "they look like identifiers"))
    if not split or SPLIT_NAMES["val"] not in _splits_in(split):
        guesses.append(SHARES)
    return guesses


def _splits_in(column: ColumnOutline) -> set[int | None]:
    """The splits that a column names; None stands for any other value."""
    return {SPLIT_NAMES.get(value.strip().lower()) for value in column.examples}


def _holds_splits(column: ColumnOutline) -> bool:
    return SPLIT_NAMES["train"] in _splits_in(column) and None not in _splits_in(column)


def _named(columns: Sequence[ColumnOutline], words: Sequence[str]) -> ColumnOutline | None:
    """The column called by one of `words`, alone or with 'id' or 'name'."""
    plain = {re.sub(r"[\W_]*(id|name)$", "", c.name.strip().lower()): c for c in reversed(columns)}
    return next((plain[word] for word in words if word in plain), None)
