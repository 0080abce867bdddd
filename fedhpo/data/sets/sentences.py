"""Sets of labelled sentences: LEAF's Sent140, and GLUE's SST-2 and CoLA."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedhpo.data.arrays import sorted_codes
from fedhpo.data.dataset import SPLITS, FederatedData
from fedhpo.data.holdout import TEST, TRAIN, VAL
from fedhpo.data.labels import array_labels
from fedhpo.data.partition import partition
from fedhpo.data.sets.leaf import read_leaf
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.data.tables.columns import type_column
from fedhpo.data.tables.file import read_file
from fedhpo.data.tables.texts import encode_columns
from fedhpo.errors import ConfigError, DataError

_TWEET, _TWEET_WORDS = 4, 140  # a row's x is id, date, query, user, text and source file
_LEAF = "LEAF's form is {'user_data': {user: {'x': [[id, date, query, user, text]], 'y': [0]}}}."
_GLUE = {"sst2": "SST-2", "cola": "CoLA"}  # with their folders in GLUE's own download
_HUB_SPLITS = {"train": "train", "dev": "validation", "test": "test"}


class _Row(NamedTuple):
    text: str
    label: int
    split: int
    user: str = ""


def twitter(cfg: Any) -> FederatedData:
    """Tweets and their sentiment, with a client for each user (Go et al. 2009)."""
    settings = _settings(cfg)
    if not (settings.max_length or settings.pretrained):
        settings = replace(settings, max_length=_TWEET_WORDS)
    files = _tweet_files(settings)
    rows = [row for path, split in files.items() for row in _tweets(path, split)]
    return _data(rows, "text", str(next(iter(files)).parent), settings)


def glue(cfg: Any) -> FederatedData:
    """`sst2@huggingface_datasets` and `cola@huggingface_datasets`, from local files."""
    settings = _settings(cfg)
    name = settings.type.rpartition("@")[0].lower()
    if name not in _GLUE:
        raise ConfigError(
            f"data.type '{settings.type}': only {' and '.join(_GLUE)} are read under this name. "
            "Save another set as CSV or Parquet, and use data.type csv with data.column_types."
        )
    folder = _glue_folder(name, settings)
    train, dev, test = (
        [row for path in _glue_files(folder, part) for row in _sentences(path, split)]
        for split, part in enumerate(_HUB_SPLITS)
    )
    notes = []
    if dev and not test:
        halves = settings.rng("dev rows").permutation(len(dev)) % 2
        dev = [row._replace(split=(VAL, TEST)[half]) for row, half in zip(dev, halves, strict=True)]
        notes.append("half of the dev rows test, as there are no test rows with labels")
    return _data([*train, *dev, *test], "sentence", str(folder), settings, *notes)


def _settings(cfg: Any) -> DataSettings:
    settings = DataSettings.read(cfg)
    place = "file_path" if settings.file_path else "root"
    settings.reads_only(place, "max_length", "text_features", *PARTITION_KEYS)
    return settings


def _data(
    rows: list[_Row], column: str, source: str, settings: DataSettings, *notes: str
) -> FederatedData:
    if not rows:
        raise DataError(f"The files in '{source}' have no rows with a label. Copy them again.")

    def place(row: int) -> str:
        return f"{source}, text {row + 1}"

    texts, y, splits, users = zip(*rows, strict=True)
    labels = array_labels(np.array(y), source, place, settings)
    clients = sorted_codes(np.array(users), place, "client") if any(users) else None
    dealt = partition(labels, clients, np.array(splits) if any(splits) else None, settings)
    typed = type_column(column, pd.Series(texts, dtype=object), place, "", "text")
    return encode_columns([typed], dealt, settings, notes)


def _tweet_files(settings: DataSettings) -> dict[Path, int]:
    """Each file with the split of its rows."""
    if given := settings.file_path:
        if Path(given).is_file():
            return {Path(given): TRAIN}
        homes = [Path(given)]
    else:
        homes = [Path(settings.root, name) for name in ("twitter", "sent140", "")]
    for folder in (home / inner for home in homes for inner in ("", "data", "raw")):
        by_split = {
            path: split
            for split, name in enumerate(SPLITS)
            for path in sorted((folder / name).glob("*.json"))
        }
        whole = sorted((folder / "all_data").glob("*.json")) or sorted(folder.glob("*.json"))
        if files := by_split or dict.fromkeys(whole, TRAIN):
            return files
    raise DataError(
        f"data.{'file_path' if settings.file_path else 'root'}: there is no .json file in "
        f"'{homes[0]}' or its folder train. Nothing is downloaded: make Sent140's files with the "
        "scripts of https://github.com/TalwalkarLab/leaf, and put them there."
    )


def _tweets(path: Path, split: int) -> Iterator[_Row]:
    for user, own in read_leaf(path, _LEAF)["user_data"].items():
        where = f"{path}, user '{user}'"
        x, y = (own.get(key) if isinstance(own, dict) else None for key in "xy")
        if not (isinstance(x, list) and isinstance(y, list) and len(x) == len(y)):
            raise DataError(f"{where} lacks the lists 'x' and 'y' of one length. {_LEAF}")
        for number, (cells, label) in enumerate(zip(x, y, strict=True), 1):
            text = cells[_TWEET] if isinstance(cells, list) and len(cells) > _TWEET else cells
            if not isinstance(text, str):
                raise DataError(f"{where}, row {number} has no text at index {_TWEET}. {_LEAF}")
            # JSON can hold half of an emoji, which is no Unicode text.
            text = text.encode(errors="replace").decode()
            yield _Row(text, _label(label, f"{where}, row {number}"), split, user)


def _label(cell: Any, where: str) -> int:
    if str(cell).strip() not in ("0", "1", "0.0", "1.0"):
        raise DataError(f"{where}: the label is {cell!r:.40}, and must be 0 or 1. Correct it.")
    return int(float(cell))


def _glue_folder(name: str, settings: DataSettings) -> Path:
    bases = [Path(settings.root, inner) for inner in ("", "glue", "glue_data")]
    folders = [base / own for base in bases for own in (name, _GLUE[name])]
    folders = [Path(settings.file_path)] if settings.file_path else folders
    for folder in folders:
        if _glue_files(folder, "train"):
            return folder
    raise DataError(
        f"data.{'file_path' if settings.file_path else 'root'}: there is no train.tsv in "
        f"'{folders[0]}'. Nothing is downloaded: get {_GLUE[name]} from "
        "https://gluebenchmark.com/tasks, and put its train.tsv and dev.tsv there."
    )


def _glue_files(folder: Path, part: str) -> list[Path]:
    """GLUE's own file, or else those of its copy on the Hugging Face hub."""
    return [*folder.glob(f"{part}.tsv")] or sorted(folder.glob(f"{_HUB_SPLITS[part]}*.parquet"))


def _sentences(path: Path, split: int) -> Iterator[_Row]:
    """The rows that have a label, which GLUE's test rows do not."""
    lines = _cells(path)
    header = [cell.strip().lower() for cell in lines[0]] if lines else []
    has_header = "sentence" in header
    if has_header and "label" not in header:
        return
    # Without a header: the text and the label, or CoLA's source, label, mark and text.
    unnamed = (3, 1) if len(header) == 4 else (0, 1)
    text, label = map(header.index, ("sentence", "label")) if has_header else unnamed
    for number, cells in enumerate(lines[has_header:], 1 + has_header):
        if not "".join(cells).strip():
            continue
        if len(cells) != max(len(header), 2):
            raise DataError(
                f"{path}, row {number} has {len(cells)} cells. Each row needs a text and a label, "
                "with a tab between them."
            )
        if cells[label].strip() != "-1":
            yield _Row(cells[text], _label(cells[label], f"{path}, row {number}"), split)


def _cells(path: Path) -> list[list[str]]:
    if path.suffix == ".parquet":
        columns = read_file(path, ())[""].columns
        rows = zip(*columns.values(), strict=True)
        return [list(columns), *([str(cell) for cell in row] for row in rows)]
    try:
        lines = path.read_text("utf-8-sig").strip("\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise DataError(f"{path} cannot be read as UTF-8 text: {error}. Copy it again.") from None
    return [line.split("\t") for line in lines]
