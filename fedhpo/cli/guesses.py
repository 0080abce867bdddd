"""Guessing the `data` section for a file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo import limits
from fedhpo.data.arrays import SPLIT_NAMES
from fedhpo.data.dataset import listing
from fedhpo.data.settings import DEFAULT_CLIENTS
from fedhpo.data.tables.cells import find_column
from fedhpo.data.tables.columns import AS_PLAIN_NUMBERS
from fedhpo.data.tables.outline import ColumnOutline, outline
from fedhpo.data.tables.sheets import EACH, has_several_sheets, sheets_as_csv
from fedhpo.errors import ConfigError, DataError, did_you_mean, logging_only

# Words in a column's name, the surest first.
_LABELS = ("label", "target", "class", "y", "outcome", "diagnosis", "response")
_CLIENTS = (
    *("client", "site", "hospital", "clinic", "centre", "center", "silo", "institution"),
    *("school", "branch", "device", "writer", "user"),
)
_SIMULATED = "no column names the clients, so rows are dealt out; else set client_column instead"
_MOST_STRAY_WORDS, _MOST_STRAY_SHARE = 10, 0.5
_LEAST_ROWS = 5  # of a simulated client
_SIDE = 32  # of an image that is resized
_FEW_CATEGORIES, _ROWS_A_CATEGORY = 50, 10


@dataclass(frozen=True)
class Guess:
    """A key's value, and the reason for it."""

    key: str
    value: Any
    why: str
    to_check: str = ""  # what the user should look at
    section: str = "data"


@dataclass(frozen=True)
class Flags:
    """The columns that the user has named."""

    label: Sequence[str] = ()
    client: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [*self.label, *filter(None, [self.client, self.group]), *self.drop]

    def require_none(self, what: str) -> None:
        if self.names:
            raise ConfigError(
                f"--label, --client, --group and --drop name a table's columns, but {what}."
            )


SHARES = Guess("splits", [0.6, 0.2, 0.2], "each client's shares of train, validation and test")


def guess_data(name: str, flags: Flags) -> list[Guess]:
    """The keys that say what the data is, for a file, a folder or a glob."""
    path = Path(name).expanduser()
    where = Guess("file_path", str(path), "looked up beside this file")
    if path.suffix.lower() == ".npz":
        flags.require_none(f"{path} holds arrays")
        return [Guess("type", "npz", "by its ending"), where, SHARES]
    if any(path.glob("train/*.json")):
        flags.require_none(f"{path} holds LEAF's files")
        return [Guess("type", "leaf", "it has JSON files in train/"), where, SHARES]
    if path.is_dir() and _holds_images(path):
        flags.require_none(f"{path} holds images")
        return [Guess("type", "imagefolder", "it has folders of images"), where, *_images(path)]
    guesses, columns = [Guess("type", "csv", "a table"), where], None
    if has_several_sheets(path) and len(sheets_as_csv(path, EACH)) > 1:
        with suppress(DataError):  # else they differ, and loading says that the first is read
            columns = outline(path.absolute(), EACH, flags.names)
            guesses.append(Guess("sheet", EACH, "the sheets have the same columns: a client each"))
    has_clients = columns is not None or not path.is_file()
    columns = columns or outline(path.absolute(), "", flags.names)
    if [column.name.lower() for column in columns] == ["client", "text"] and not flags.names:
        return [Guess("type", "shakespeare", "a table of client and text"), where, SHARES]
    return guesses + _Table(path, columns, flags).guesses(has_clients)


def _holds_images(folder: Path) -> bool:
    """Whether most of its files are images in subfolders."""
    from fedhpo.data.sets.image_folder import files_in

    images, others = files_in(folder)
    return sum(file.parent != folder for file in images) > len(others)


def _images(folder: Path) -> list[Guess]:
    from fedhpo.data.sets import image_folder, pictures

    with logging_only(lambda record: False):  # loading gives the notices
        layout = image_folder.layout_of(folder)
    channels, sizes = pictures.survey(layout.files)
    size, guesses = sizes[len(sizes) // 2], []
    if len(set(sizes)) > 1 or max(size) > 2 * _SIDE:
        why = "the images differ in size" if len(set(sizes)) > 1 else "small images train quickly"
        size = (_SIDE, _SIDE)
        guesses.append(Guess("transform", [["Resize", {"size": list(size)}]], why))
    if 4 * len(sizes) * channels * size[0] * size[1] > image_folder.MOST_EAGER_BYTES:
        guesses.append(Guess("lazy", True, "there are too many images to hold in memory"))
    if layout.clients is None:
        count = min(max(len(sizes) // _LEAST_ROWS, 1), DEFAULT_CLIENTS)
        guesses.append(Guess("splitter", "iid", "no folders name clients, so images are dealt out"))
        guesses.append(Guess("client_num", count, "simulated clients", section="federate"))
    splits = () if layout.splits is None else {name.strip().lower() for name in layout.splits}
    return guesses + [SHARES] * (SPLIT_NAMES["val"] not in map(SPLIT_NAMES.get, splits))


class _Table:
    """Gives the columns their roles, one after the other. `free` are those without one."""

    def __init__(self, path: Path, columns: list[ColumnOutline], flags: Flags) -> None:
        self._path, self._columns, self.free = path, columns, list(columns)
        self._labels = [self._flagged("label", name) for name in flags.label]
        self._client = self._flagged("client", flags.client) if flags.client else None
        self._group = self._flagged("group", flags.group) if flags.group else None
        self._dropped = [self._flagged("drop", name) for name in dict.fromkeys(flags.drop)]

    def _flagged(self, flag: str, key: str) -> ColumnOutline:
        names = [column.name for column in self._columns]
        if not (name := find_column(names, key)):
            raise ConfigError(
                f"--{flag}: {self._path} has no column '{key}'.{did_you_mean(key, names)} "
                f"Its columns: {listing(names, 30)}."
            )
        if (column := self._columns[names.index(name)]) not in self.free:
            raise ConfigError(f"--{flag}: the column '{name}' is named twice. Give it one role.")
        return self._take(column)

    def _take(self, column: ColumnOutline) -> ColumnOutline:
        self.free.remove(column)
        return column

    def guesses(self, has_clients: bool) -> list[Guess]:
        split = next(map(self._take, filter(_holds_splits, self.free)), None)
        guesses = (
            [Guess("split_column", split.name, "it holds train, val or test")] if split else []
        )
        guesses += [*self._clients(has_clients), *self._label(), *self._groups(), *self._drops()]
        guesses += self._cells()
        if not split or SPLIT_NAMES["val"] not in _splits_in(split):
            guesses.append(SHARES)
        return guesses

    def _clients(self, has_clients: bool) -> list[Guess]:
        if self._client:
            return [
                Guess(
                    "client_column", self._client.name, f"as given; {self._client.distinct} clients"
                )
            ]
        if has_clients:
            return []
        if client := _named([c for c in self.free if 1 < c.distinct <= c.rows / 3], _CLIENTS):
            why = f"by its name; {client.distinct} clients"
            return [Guess("client_column", self._take(client).name, why)]
        count = min(max(self._columns[0].rows // _LEAST_ROWS, 1), DEFAULT_CLIENTS)
        simulated = Guess("client_num", count, "simulated clients", section="federate")
        doubt = (
            f"No column is called client or site, so the rows are dealt to {count} simulated "
            f"clients. If one names the sites, {_again('client')}"
        )
        return [Guess("splitter", "iid", _SIMULATED, doubt), simulated]

    def _label(self) -> list[Guess]:
        why, doubt = "as given", ""
        if not self._labels:
            if not self.free:
                raise ConfigError(
                    f"{self._path} has no column left to predict. Name one with --label."
                )
            named = _named(self.free, _LABELS)
            self._labels = [self._take(named or self.free[-1])]
            why = (
                "by its name"
                if named
                else "the last column; change it if another is to be predicted"
            )
            if not named:
                doubt = (
                    f"No column is called label or target, so the last one, "
                    f"'{self._labels[0].name}', is predicted. For another, {_again('label')}"
                )
        names = [label.name for label in self._labels]
        guesses = [Guess("label_column", names if len(names) > 1 else names[0], why, doubt)]
        # Stray words count as missing, but they are left to correct.
        if blank := max(label.missing * (not label.stray_words) for label in self._labels):
            verb = "has" if blank == 1 else "have"
            told = f"{blank:,} of the {self._labels[0].rows:,} rows {verb} no label"
            guesses.append(
                Guess("skip_unlabelled", True, told, f"{told}. Such rows are passed over.")
            )
        return guesses

    def _groups(self) -> list[Guess]:
        if self._group:
            return [Guess("group_column", self._group.name, "as given")]
        ids = [column for column in self.free if column.groups_rows]
        if not ids:
            return []
        group = self._take(min(ids, key=lambda column: column.distinct))
        why = f"an id that recurs, so each of its {group.distinct:,} values stays in one split"
        return [Guess("group_column", group.name, why)]

    def _drops(self) -> list[Guess]:
        others = [column for column in self.free if not column.is_text]
        varied = list(filter(_is_too_varied, others))
        measured = [column for column in varied if column.unit]
        reasons = {
            "as given": self._dropped,
            "numbers with a unit are read as texts": measured,
            "they look like identifiers": [c for c in others if c.id_like or c.groups_rows],
            "too many different texts to learn from": varied,
            "they are constant": [
                c for c in self.free if c.distinct + bool(c.missing) < 2 and not c.fault
            ],
        }
        why_of: dict[str, str] = {}
        for why, columns in reasons.items():
            why_of |= {c.name: why for c in columns if c.name not in why_of}
        self.free = [column for column in self.free if column.name not in why_of]
        whys = list(dict.fromkeys(why_of.values()))
        if len(whys) > 1:
            whys = [f"{listing([n for n in why_of if why_of[n] == why], 4)}: {why}" for why in whys]
        doubt = " ".join(
            f"'{c.name}' is left out for its unit '{c.unit}'. {AS_PLAIN_NUMBERS}" for c in measured
        )
        return [Guess("drop_columns", list(why_of), "; ".join(whys), doubt)] if why_of else []

    def _cells(self) -> list[Guess]:
        """How the inputs' cells are read."""
        guesses = []
        types = {c.name: "date" for c in self.free if c.is_date}
        types |= {c.name: "log" for c in self.free if c.has_long_tail}
        types |= {c.name: "text" for c in self.free if c.is_text}
        if types:
            why = {
                "date": "date: it holds dates",
                "log": "log: a few values are far above the rest",
                "text": "text: it holds sentences, whose words are counted",
            }
            guesses.append(
                Guess("column_types", types, "; ".join(why[k] for k in why if k in types.values()))
            )
        stray = [
            c
            for c in self.free
            if 0 < len(c.stray_words) <= _MOST_STRAY_WORDS
            and c.missing < _MOST_STRAY_SHARE * c.rows
        ]
        if stray:
            recode = {column.name: dict.fromkeys(column.stray_words, "") for column in stray}
            cells = " ".join(column.fault.partition(" Correct it")[0] for column in stray)
            doubt = f"{cells} data.recode takes such cells as missing, or gives them a number."
            guesses.append(Guess("recode", recode, "words among numbers, taken as missing", doubt))
        if any(column.missing and not column.is_text for column in self.free):
            guesses.append(Guess("missing", "mark", "that a cell is blank may tell something"))
        return guesses


def _again(flag: str) -> str:
    return f"delete the config and run init with --{flag} COLUMN."


def _is_too_varied(column: ColumnOutline) -> bool:
    most = min(max(_FEW_CATEGORIES, column.rows / _ROWS_A_CATEGORY), limits.CATEGORIES.most)
    return not (column.numeric or column.fault or column.is_date) and column.distinct > most


def _splits_in(column: ColumnOutline) -> set[int | None]:
    """The splits that a column names; None stands for any other value."""
    return {SPLIT_NAMES.get(value.strip().lower()) for value in column.examples}


def _holds_splits(column: ColumnOutline) -> bool:
    return SPLIT_NAMES["train"] in _splits_in(column) and None not in _splits_in(column)


def _named(columns: Sequence[ColumnOutline], words: Sequence[str]) -> ColumnOutline | None:
    """The column called by one of `words`, alone or with a word such as 'id' or 'code'."""
    ending = r"[\W_]*(id|name|code|number|no|nr)\.?$"
    plain = {
        re.sub(ending, "", column.name.strip().lower()): column for column in reversed(columns)
    }
    return next((plain[word] for word in words if word in plain), None)
