"""Reading one table's file into cells. Its content tells its format, whatever its extension."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from fedhpo import limits
from fedhpo.data.tables.arff import is_arff, read_arff
from fedhpo.data.tables.cells import Cells, column_names
from fedhpo.data.tables.delimited import OpenText, read_delimited
from fedhpo.data.tables.text_layout import SAVE_AS
from fedhpo.errors import DataError, logger

_OTHER_FORMATS = {".feather", ".xls", ".ods", ".json", ".jsonl", ".npz", ".npy", ".tar", ".tgz"}
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DAMAGE = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,
    UnicodeError,
)


def read_file(path: Path, verbatim: Collection[str], named: Collection[str] = ()) -> Cells:
    """Read the file. Columns in `verbatim` stay text as written, so that '03' is not 3.

    `named` are other columns that the config mentions, which help to tell a header from data.
    """
    if path.suffix.lower() in _OTHER_FORMATS:
        raise DataError(f"{path}: {path.suffix} files cannot be read as a table. {SAVE_AS}")
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            return _read_parquet(path)
        if start == b"PK\x03\x04" and "xl/workbook.xml" in _members(path):
            sheet = _sheet_as_csv(path)
            return read_delimited(
                str(path), lambda: nullcontext(io.StringIO(sheet)), verbatim, named, ","
            )
        return _read_text(path, verbatim, named)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise DataError(f"{path} is damaged ({error}). Copy or save it again.") from None


def _read_text(path: Path, verbatim: Collection[str], named: Collection[str]) -> Cells:
    def read(encoding: str) -> Cells:
        open_text: OpenText = partial(_text, path, encoding)
        with open_text() as file:
            if is_arff(file):
                file.seek(0)
                return read_arff(str(path), file)
        return read_delimited(str(path), open_text, verbatim, named)

    with _unpacked(path) as file:
        start = file.read(4)
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    try:
        try:
            return read(marked or "utf-8-sig")
        except UnicodeDecodeError:
            if marked or start.startswith(codecs.BOM_UTF8):
                raise
        cells = read("cp1252")
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. {SAVE_AS}") from None
    logger.info("%s is not UTF-8, so it is read as Windows-1252.", path)
    return cells


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with _unpacked(path) as packed, io.TextIOWrapper(packed, encoding) as file:
        yield file


def _members(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return [name for name in names if not name.endswith("/") and Path(name).name[:1] != "."]


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        start = file.read(8)
        file.seek(0)
        if start.startswith(b"PK\x03\x04"):
            if len(members := _members(path)) != 1:
                raise DataError(f"{path} holds {len(members)} files. Unpack it into a folder.")
            try:
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(members[0]))
            except RuntimeError as error:  # a password, or an unknown method
                raise DataError(f"{path} cannot be read: {error}. Unpack it.") from None
        for magic, unpack in _UNPACKERS.items():
            if start.startswith(magic):
                file = stack.enter_context(unpack(file))
        yield file


def _read_parquet(path: Path) -> Cells:
    try:
        import pyarrow
    except ImportError:
        raise DataError(f"{path}: Parquet needs pyarrow. pip install 'fedhpo[parquet]'") from None
    try:
        frame = pd.read_parquet(path)
    except (pyarrow.ArrowException, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is damaged ({error}). Copy or save it again.") from None
    if frame.empty:
        raise DataError(f"{path} has no rows. Add some.")
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    frame = frame.reset_index(drop=True)
    columns, faults = {}, {}
    names = column_names(str(path), map(str, frame.columns))
    for name, (_, values) in zip(names, frame.items(), strict=True):
        if values.dtype.kind in "iuf" and not isinstance(values.dtype, np.dtype):
            values = values.astype(np.float64) if values.hasnans else pd.Series(values.to_numpy())
        elif (
            values.dtype == object and not values.dropna().head(1).map(pd.api.types.is_scalar).all()
        ):
            faults[name] = (
                f"{path}, column '{name}': its cells are lists or records. Give each value a "
                "column, or list the column in data.drop_columns."
            )
        columns[name] = values
    return Cells(str(path), columns, lambda row: f"{path}, row {row + 1}", faults=faults)


def _sheet_as_csv(path: Path) -> str:
    """The first visible sheet with any cells, a line for each of its rows."""
    import openpyxl

    rows: dict[int, list[str]] = {}
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles, which do not matter here
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                rows = _filled_rows(path, sheet.values)
                if rows:
                    if len(sheets) > 1:
                        logger.info("%s: only the sheet '%s' is read.", path, sheet.title)
                    break
        except DataError:
            raise
        except Exception as error:  # openpyxl raises whatever its parsing trips over
            raise DataError(f"{path} is damaged ({error}). Copy or save it again.") from None
    width = max(map(len, rows.values()), default=0)
    margin = min((next(i for i, c in enumerate(row) if c) for row in rows.values()), default=0)
    text = io.StringIO()
    every = (rows.get(number, []) for number in range(1, max(rows, default=0) + 1))
    padded = ([*row, *[""] * (width - len(row))][margin:] for row in every)
    csv.writer(text, lineterminator="\n").writerows(padded)
    return text.getvalue()


def _filled_rows(path: Path, values: Iterable[Sequence[object]]) -> dict[int, list[str]]:
    """The rows that hold anything, by their numbers from 1, each up to its last such cell."""
    from openpyxl.utils import get_column_letter

    rows: dict[int, list[str]] = {}
    filled = empty = width = 0
    for number, row in enumerate(values, 1):
        if number > limits.SHEET_ROWS.most:
            limits.SHEET_ROWS.require(number, str(path), DataError)
        if not row:
            continue
        nothing = row.count(None)
        filled, empty = filled + len(row) - nothing, empty + nothing
        cells = [_sheet_cell(value) for value in row] if nothing < len(row) else []
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[number], width = cells, max(width, len(cells))
        place = f"{path}, up to row {number} and column {get_column_letter(max(width, 1))}"
        # Cells that hold only a format are read too, though they are not kept.
        limits.PADDING.require(
            max(number * width - filled if cells else 0, empty), place, DataError
        )
    return rows


def _sheet_cell(value: object) -> str:
    return "" if value is None else " ".join(str(value).splitlines())
