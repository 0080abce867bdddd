"""Reading one table's file into cells. Its content tells its format, whatever its extension."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import pandas as pd

from fedhpo.data.decoding import encoding_of
from fedhpo.data.tables.arff import is_arff, read_arff
from fedhpo.data.tables.cells import Cells
from fedhpo.data.tables.delimited import OpenText, read_delimited
from fedhpo.data.tables.frames import frame_cells
from fedhpo.data.tables.sheets import is_workbook, sheets_as_csv
from fedhpo.data.tables.text_layout import SAVE_AS
from fedhpo.data.tables.unquoted import has_plain_quotes, requoted
from fedhpo.errors import DataError

_OTHER_FORMATS = {".feather", ".xls", ".ods", ".json", ".jsonl", ".npz", ".npy", ".tar", ".tgz"}
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,
    UnicodeError,
)


def read_file(
    path: Path, verbatim: Collection[str], named: Collection[str] = (), sheet: str = ""
) -> dict[str, Cells]:
    """The file's table under the name '', or the sheets that `data.sheet` asks for under theirs.

    Columns in `verbatim` stay text as written, so that '03' is not 3. `named` are other columns
    that the config mentions, which help to tell a header from data.
    """
    if path.suffix.lower() in _OTHER_FORMATS:
        raise DataError(f"{path}: {path.suffix} files cannot be read as a table. {SAVE_AS}")

    def read_sheet(title: str, text: str) -> Cells:
        source = f"{path}, sheet '{title}'" if sheet else str(path)
        return read_delimited(source, lambda: nullcontext(io.StringIO(text)), verbatim, named, ",")

    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            return {"": _read_parquet(path)}
        if start == b"PK\x03\x04" and is_workbook(path):
            sheets = sheets_as_csv(path, sheet)
            return {title: read_sheet(title, text) for title, text in sheets.items()}
        return {"": _read_text(path, verbatim, named)}
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise DataError(f"{path} is damaged ({error}). Copy or save it again.") from None


def _read_text(path: Path, verbatim: Collection[str], named: Collection[str]) -> Cells:
    with _unpacked(path) as packed:
        encoding, is_packed = encoding_of(packed, path), not isinstance(packed, io.BufferedReader)
    open_text: OpenText = partial(_text, path, encoding)
    with open_text() as file:
        if is_arff(file):
            file.seek(0)
            return read_arff(str(path), file)
    if has_plain_quotes(open_text):
        return read_delimited(str(path), requoted(open_text), verbatim, named, "\t")
    plain = None if is_packed or encoding != "utf-8-sig" else path
    return read_delimited(str(path), open_text, verbatim, named, path=plain)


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
    return frame_cells(frame, str(path), first_row=1)
