"""Reading a text table whose cells are parted by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import warnings
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from fedhpo import limits
from fedhpo.data.tables.cells import MISSING, Cells, find_column
from fedhpo.data.tables.number_forms import respell
from fedhpo.data.tables.text_layout import Layout, Record, find_layout, records
from fedhpo.errors import DataError

OpenText = Callable[[], AbstractContextManager[IO[str]]]
Rows = Callable[[Container[int] | None], Iterator[Record]]

_HEAD_CHARACTERS = 2**16
_LEAST_HEAD_LINES = 30
_CHUNK_CELLS = 2**21
_AT_ONCE = range(2**23, 2**28)  # bytes: smaller files gain nothing, and larger ones need the memory
_NARROW = 64  # columns: up to here, padding costs too little to read the file for it


def read_delimited(
    source: str,
    open_text: OpenText,
    verbatim: Collection[str],
    named: Collection[str],
    separator: str = "",
    path: Path | None = None,
) -> Cells:
    """Columns in `verbatim` stay text as written; those in `named` help to tell the header.

    `path` is the text as a plain file of UTF-8, if it is one.
    """
    with open_text() as file:
        head = [*file.readlines(_HEAD_CHARACTERS), *islice(file, _LEAST_HEAD_LINES)]
    layout = find_layout(source, head, [*verbatim, *named], separator)
    text = {name for key in verbatim if (name := find_column(layout.names, key))}

    def rows(only: Container[int] | None) -> Iterator[Record]:
        with open_text() as file:
            lines = islice(file, layout.skipped, None)
            yield from records(source, lines, layout.separator, layout.skipped, only)

    if (width := len(layout.names)) > _NARROW:
        # A row has a character for each cell. pandas pads one that is shorter.
        with open_text() as file:
            padding = sum(width - length for length in map(len, file) if length < width)
        limits.PADDING.require(padding, source, DataError)
    columns = None
    if path and layout.separator != " " and layout.skipped < 2 and path.stat().st_size in _AT_ONCE:
        columns = _parse_at_once(path, layout, text)
    if columns is None and layout.separator != " ":
        with open_text() as file, suppress(pd.errors.ParserError, pd.errors.ParserWarning):
            for _ in range(layout.skipped):
                file.readline()
            columns = _parse(file, layout.separator, layout, text)
    if columns is None:
        columns = _parse(_evened(source, rows, layout), ",", layout, text)
    blank = _blank_rows(source, rows, layout, columns)
    count, kept = len(blank), np.flatnonzero(~blank)
    if not len(kept):
        raise DataError(f"{source} has no rows under its header line. Add some.")

    def place(row: int) -> str:
        return f"{source}, row {next(rows({int(kept[row])})).line}"

    faults = {}
    for name, values in columns.items():
        if len(kept) < len(values):
            values = values.iloc[kept].reset_index(drop=True)
        if name not in text and values.dtype.kind == "O":

            def cell(row: int, name: str = name) -> str:
                return f"{place(row)}, column '{name}'"

            values, faults[name] = respell(values, layout.decimal, cell)
        columns[name] = values
    lines = (
        partial(_plain_lines, open_text, layout, count, kept) if layout.separator == "," else None
    )
    notation, gaps = layout.separator + layout.decimal, int(blank[kept[0] : kept[-1]].sum())
    label_last = not layout.has_header
    return Cells(
        source, columns, place, label_last, faults, notation=notation, gaps=gaps, lines=lines
    )


def _plain_lines(
    open_text: OpenText, layout: Layout, count: int, kept: np.ndarray
) -> list[str] | None:
    """The lines of the `kept` ones among `count` rows; None if some cell spans several lines."""
    with open_text() as file:
        lines, total = [], 0
        for _ in range(layout.skipped):
            file.readline()
        while block := file.read(_HEAD_CHARACTERS) + file.readline():
            lines += block.removesuffix("\n").split("\n")
            total += block.count(",")
    if len(lines) != count:
        return None
    width = len(layout.names)
    if len(kept) == count and total == count * (width - 1):  # no row has fewer, so none has more
        return lines
    lines = [lines[row] for row in kept.tolist()]
    commas = np.fromiter(map(str.count, lines, repeat(",")), np.int64, len(lines))
    for row in np.flatnonzero(commas != width - 1).tolist():  # quoted or trailing ones
        written = io.StringIO()
        cells = next(csv.reader([lines[row]], skipinitialspace=True))
        csv.writer(written, lineterminator="").writerow(cells[:width])
        lines[row] = written.getvalue()
    return lines


class _GrowingColumn:
    """Gathers numbers in place; keeping chunks to join them at the end takes twice the memory."""

    def __init__(self) -> None:
        self._numbers: np.ndarray = np.empty(0, np.int64)
        self._count = 0
        self._rest: list[pd.Series] = []  # from the first chunk that is not all numbers

    def add(self, chunk: pd.Series) -> None:
        if self._rest or chunk.dtype.kind not in "if":
            self._rest.append(chunk.copy())
            return
        end, dtype = self._count + len(chunk), np.result_type(self._numbers, chunk.dtype)
        if end > len(self._numbers) or dtype != self._numbers.dtype:
            larger = np.empty(4 * end, dtype)  # pages that are never written take no memory
            larger[: self._count] = self._numbers[: self._count]
            self._numbers = larger
        self._numbers[self._count : end] = chunk.to_numpy()
        self._count = end

    def whole(self) -> pd.Series:
        numbers = pd.Series(self._numbers[: self._count], copy=False)
        if not self._rest:
            return numbers
        parts = [numbers, *self._rest] if self._count else self._rest
        if len({part.dtype for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        return pd.concat(parts, ignore_index=True)


def _read_csv(source: Any, separator: str, layout: Layout, text: set[str], **more: Any) -> Any:
    return pd.read_csv(
        source,
        sep=separator,
        header=None,
        names=layout.names,
        index_col=False,
        skipinitialspace=True,
        skip_blank_lines=False,  # so that a row's index leads to its line
        decimal=layout.decimal or ".",
        keep_default_na=False,
        na_values={name: [""] if name in text else MISSING for name in layout.names},
        **{"dtype": dict.fromkeys(text | layout.doubtful, object)} | more,
    )


def _parse(file: IO[str], separator: str, layout: Layout, text: set[str]) -> dict[str, pd.Series]:
    columns = {name: _GrowingColumn() for name in layout.names}
    rows = max(1000, _CHUNK_CELLS // len(columns))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)
        for chunk in _read_csv(file, separator, layout, text, chunksize=rows):
            for name, values in chunk.items():
                columns[name].add(values)
    return {name: column.whole() for name, column in columns.items()}


def _parse_at_once(path: Path, layout: Layout, text: set[str]) -> dict[str, pd.Series] | None:
    """pandas reads a path with several threads. None where `_parse` could give other cells."""
    doubts = pd.errors.ParserWarning, pd.errors.DtypeWarning
    with warnings.catch_warnings(), suppress(pd.errors.ParserError, *doubts):
        for doubt in doubts:
            warnings.simplefilter("error", doubt)
        more = {"skiprows": layout.skipped, "encoding": "utf-8-sig", "compression": None}
        read = partial(_read_csv, path, layout.separator, layout, text, **more)
        # Words are read faster where pandas is left to find that they are words.
        first = read(dtype=None, nrows=_LEAST_HEAD_LINES)
        worded = {name for name in text if pd.api.types.is_string_dtype(first[name])}
        frame = read(dtype=dict.fromkeys(text - worded | layout.doubtful, object))
        return dict(frame.items())
    return None


def _evened(source: str, rows: Rows, layout: Layout) -> IO[str]:
    """The rows as plain CSV of one width, for files that pandas cannot take as they are."""
    width = len(layout.names)
    evened = io.StringIO()
    writer = csv.writer(evened, lineterminator="\n")
    for row in rows(None):
        _check_width(source, row, layout)
        writer.writerow(row.cells[:width] if row.filled else [""] * width)
    evened.seek(0)
    return evened


def _blank_rows(
    source: str, rows: Rows, layout: Layout, columns: dict[str, pd.Series]
) -> np.ndarray:
    """Which rows are empty. Short rows, which pandas pads as if cells were missing, are refused."""
    last = columns[layout.names[-1]]
    if last.dtype.kind == "O":
        words = pd.Series(last.unique(), dtype=object)
        empty = words[words.isna() | words.map(str).str.isspace()]
        suspect = last.isin(empty).to_numpy() if len(empty) else np.zeros(len(last), bool)
    else:
        suspect = last.isna().to_numpy()
    blank = np.zeros(len(last), bool)
    if suspect.any():
        for row in rows(set(np.flatnonzero(suspect).tolist())):
            _check_width(source, row, layout)
            blank[row.index] = not any(row.cells)
    return blank


def _check_width(source: str, row: Record, layout: Layout) -> None:
    width = len(layout.names)
    if any(row.cells[width:]) or (len(row.cells) < width and any(row.cells)):
        raise DataError(
            f"{source}, row {row.line} has {len(row.cells)} cells, and the "
            f"{'header' if layout.has_header else 'first row'} has {width}. Correct or remove "
            f"the row; a cell with {layout.separator!r} in it needs quotes."
        )
