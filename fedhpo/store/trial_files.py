"""The files in a trial's folder.

They are written before the journal line that counts them, so after a kill a file may have lines
too many. Readers and writers both go by the journal's count.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from fedhpo.errors import FolderError
from fedhpo.store.atomic import write_atomically
from fedhpo.store.encoding import flattened, to_csv, to_json

PARAMS = "params.json"
HISTORY = "result.json"
PROGRESS = "progress.csv"
CLIENTS = "clients.json"
DECISIONS = "policy.jsonl"
ERROR = "error.txt"
TRIAL_FILES = (PARAMS, HISTORY, PROGRESS, CLIENTS, DECISIONS, ERROR)

Row = dict[str, Any]


def _first_lines(path: Path, count: int) -> list[bytes]:
    if count == 0:
        return []
    try:
        lines = path.read_bytes().splitlines()[:count]
    except OSError as error:
        raise FolderError(f"{path}: the experiment is damaged: {error.strerror}.") from None
    if len(lines) < count:
        raise FolderError(f"{path} is damaged: it has {len(lines)} of its {count} lines.")
    return lines


def read_lines(path: Path, count: int) -> list[Row]:
    """The first `count` rows of a file with one JSON object a line."""
    try:
        return [orjson.loads(line) for line in _first_lines(path, count)]
    except orjson.JSONDecodeError as error:
        raise FolderError(f"{path} is damaged: {error}.") from None


def extend_lines(path: Path, count: int, rows: Sequence[Row]) -> list[Row]:
    """Put `rows` after the file's first `count`, and return all that it then holds.

    Lines that were lost become empty objects: a missing log must not stop a search.
    """
    try:
        kept = read_lines(path, count)
    except FolderError:
        kept = [{}] * count
    kept += rows
    write_atomically(path, b"".join(to_json(row) + b"\n" for row in kept))
    return kept


@lru_cache(maxsize=4)
def _header(columns: tuple[str, ...]) -> bytes:
    return to_csv([columns])


def write_progress(path: Path, history: Sequence[Row]) -> None:
    """Write a trial's whole history as CSV, with every column that any result has."""
    history = [flattened(row) for row in history]
    columns = list(history[-1])
    if all(list(row) == columns for row in history):
        # Rows of bare numbers read the same in JSON and CSV, and orjson is ten times as quick.
        numbers = to_json([list(row.values()) for row in history])[2:-2].replace(b"],[", b"\n")
        numbers = numbers.replace(b"null", b"")
        bare = not numbers.translate(None, b"0123456789.,+-e\n")
        if bare and numbers.count(b"\n") == len(history) - 1:
            write_atomically(path, _header(tuple(columns)) + numbers + b"\n")
            return
    columns = list(dict.fromkeys(name for row in history for name in row))
    rows = ([row.get(name) for name in columns] for row in history)
    write_atomically(path, to_csv([columns, *rows]))
