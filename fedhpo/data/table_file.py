"""Reading a table's file into cells, without judging what its columns mean."""

import csv
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from fedhpo.data.arrays import Place
from fedhpo.errors import DataError

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_OTHER_FORMATS = {".parquet", ".pq", ".feather", ".xlsx", ".xls", ".arff", ".json", ".jsonl"}
_PACKED = {".npz", ".npy", ".gz", ".bz2", ".xz", ".zip"}
_WAY_OUT = "Save the table as CSV in UTF-8, with commas and a header line."


@dataclass(frozen=True, eq=False)
class Cells:
    """A table's columns by their names, which are trimmed and distinct in any letter case."""

    source: str
    columns: dict[str, pd.Series]
    place: Place


def read_cells(path: Path, verbatim: Collection[str]) -> Cells:
    """Read the file. Columns named in `verbatim` stay text as written, so that '03' is not 3."""
    if path.suffix.lower() in _OTHER_FORMATS | _PACKED:
        raise DataError(f"{path}: {path.suffix} files cannot be read as a table. {_WAY_OUT}")
    with _explained(path):
        return _read_csv(path, {name.strip().casefold() for name in verbatim})


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. {_WAY_OUT}") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise DataError(f"{path} cannot be read: {str(error).strip()}. {_WAY_OUT}") from None


def _read_csv(path: Path, verbatim: set[str]) -> Cells:
    with path.open(encoding="utf-8-sig") as file:
        first = next((line for line in file if line.strip()), "")
    separator = "\t" if first.count("\t") > first.count(",") or path.suffix == ".tsv" else ","
    start = [cells for _, cells in islice(_records(path, separator), 2)]
    if len(start) < 2:
        raise DataError(f"{path} has no rows under a header line. {_WAY_OUT}")
    if "\0" in first or len(start[0]) < 2:
        raise DataError(f"{path}: no commas or tabs part the header {first[:60]!r}. {_WAY_OUT}")
    names = _column_names(path, start[0])
    text = [name for name in names if name.casefold() in verbatim]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                path,
                sep=separator,
                header=0,
                names=names,
                index_col=False,
                skipinitialspace=True,
                encoding="utf-8-sig",
                dtype=dict.fromkeys(text, str),
                keep_default_na=False,
                na_values={name: [""] if name in text else MISSING for name in names},
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        _refuse_ragged(path, separator, len(names))
        raise
    # pandas pads a short row, which would pass for missing cells.
    if frame[names[-1]].isna().any():
        _refuse_ragged(path, separator, len(names))

    def place(row: int) -> str:
        with _explained(path):
            line, _ = next(islice(_records(path, separator), row + 1, None), (row + 2, None))
        return f"{path}, row {line}"

    return Cells(str(path), {name: frame[name] for name in names}, place)


def is_unnamed(name: str) -> bool:
    """Whether a column had no name, in this file or in one that pandas once read."""
    return re.fullmatch(r"Unnamed: [0-9.]+", name) is not None


def _column_names(path: Path, header: list[str]) -> list[str]:
    names = [name.strip() or f"Unnamed: {index}.0" for index, name in enumerate(header)]
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if seen.setdefault(name.casefold(), number) != number:
            raise DataError(
                f"{path}: columns {seen[name.casefold()]} and {number} are both named '{name}'. "
                "The first line must give each column its own name."
            )
    return names


def _records(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not blank, the header first."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                yield reader.line_num, cells


def _refuse_ragged(path: Path, separator: str, width: int) -> None:
    for line, cells in _records(path, separator):
        if len(cells) < width or "".join(cells[width:]) or len(cells) > width + 1:
            raise DataError(
                f"{path}, row {line} has {len(cells)} cells, and the header has {width}. "
                "Correct the row; a cell with a comma in it needs quotes."
            )
