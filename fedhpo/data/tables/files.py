"""A whole table: one file or DataFrame, or a file, a sheet or a DataFrame for each client."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedhpo.data.arrays import joined_place, tidy
from fedhpo.data.dataset import listing
from fedhpo.data.settings import no_such_file
from fedhpo.data.tables.aligning import Alignment
from fedhpo.data.tables.cells import Cells, folded, is_unnamed
from fedhpo.data.tables.file import read_file
from fedhpo.data.tables.frames import frame_cells
from fedhpo.data.tables.sheets import EACH
from fedhpo.data.tables.totals import warn_of_totals
from fedhpo.errors import DataError, logger

_PASSED = "the table passed in"
_NARROW = {
    "file": ", or narrow data.file_path with a pattern such as site_*.csv",
    "sheet": ", or hide the sheets that are no client's",
}
_PACKED = {".gz", ".bz2", ".xz", ".zip"}
_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".arff"}
_OFTEN_TABLES = {".data", ".dat", ".tab", ".txt"}
_STRAY = re.compile(
    r"[.~].*|.*(~|\.bak|\.md|\.ya?ml)|(readme|licen[cs]e)\b.*|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


def read_cells(
    source: Any, verbatim: Collection[str], named: Collection[str], alignment: Alignment
) -> Cells:
    """The cells in a path, a DataFrame or a mapping of sites to DataFrames, under their new names.

    `verbatim` and `named` are as for `read_file`.
    """

    def taken(cells: Cells) -> Cells:
        warn_of_totals(cells)
        return alignment.renamed(cells)

    if isinstance(source, pd.DataFrame):
        return taken(frame_cells(source, _PASSED))
    if isinstance(source, Mapping):
        if len(names := [tidy(str(name)) for name in source]) > len(set(names)):
            raise DataError(f"{_PASSED} has two sites of one name. Rename one.")
        frames = [
            taken(frame_cells(frame, f"{_PASSED}, site '{name}'")) for name, frame in source.items()
        ]
        return _joined(_PASSED, names, frames, "DataFrame")
    verbatim, named = alignment.with_old_names(verbatim), alignment.with_old_names(named)
    by_sheet = folded(alignment.sheet) == EACH

    def read(file: Path) -> Cells:
        parts = read_file(file, verbatim, named, alignment.sheet)
        tables = [*map(taken, parts.values())]
        if alignment.sheet and "" in parts:
            logger.info("data.sheet has no effect: %s has no sheets.", file)
        elif by_sheet:
            return _joined(str(file), list(parts), tables, "sheet")
        return tables[0]

    if source.is_file():
        return read(source)
    if by_sheet:
        _entries(source)
        raise DataError(f"data.sheet: each needs one xlsx file, and {source} may name several.")
    return _read_folder(source, read)


def _read_folder(path: Path, read: Callable[[Path], Cells]) -> Cells:
    found = _entries(path)
    files = [file for file in found if file.is_file() and not _STRAY.fullmatch(file.name)]
    kinds = Counter(map(_extension, files))
    usual = max(
        kinds, key=lambda k: (k in _TABLES | _OFTEN_TABLES, kinds[k], k in _TABLES), default=""
    )
    tables = {file: read(file) for file in files if _extension(file) in {usual, *_TABLES}}
    if not tables:
        raise DataError(f"data.file_path: '{path}' holds no table. Name a file, or their folder.")
    expected = _named(next(iter(tables.values()))).keys()
    # A file of another kind is a client's only if it turns out to have the same columns.
    for file in (file for file in files if file not in tables):
        try:
            cells = read(file)
        except DataError:
            continue
        if _named(cells).keys() == expected:
            tables[file] = cells
    if strays := [file.name for file in found if file not in tables]:
        logger.info("%s: passed over, as they are no client's table: %s.", path, listing(strays))
    return _joined(str(path), _client_names(list(tables)), list(tables.values()), "file")


def _entries(path: Path) -> list[Path]:
    if path.is_dir():
        try:
            return sorted(path.iterdir())
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    # Brackets in the name of a folder that exists are not a pattern.
    root = next(parent for parent in [*path.parents, Path()] if parent.is_dir())
    pattern = str(path.relative_to(root))
    if matches := glob.glob(pattern, root_dir=root, recursive=True):
        return sorted(root / match for match in matches)
    raise no_such_file(path)


def _unpacked_name(file: Path) -> Path:
    return file.with_suffix("") if file.suffix.lower() in _PACKED else file


def _extension(file: Path) -> str:
    return _unpacked_name(file).suffix.lower()


def _client_names(files: list[Path]) -> list[str]:
    """The files' stems; or their folders' names, if the files are all called the same."""
    names = [_unpacked_name(file).stem for file in files]
    if len(set(names)) == 1 and len({file.parent for file in files}) > 1:
        names = [file.parent.name for file in files]
    names = [os.fsencode(name).decode(errors="backslashreplace") for name in names]
    seen: dict[str, Path] = {}
    for name, file in zip(names, files, strict=True):
        if seen.setdefault(name.strip(), file) != file:
            raise DataError(
                f"{seen[name.strip()]} and {file} would both be the client '{name}'. "
                "Rename one, or narrow data.file_path with a pattern such as *.csv."
            )
    return names


def _named(cells: Cells) -> dict[str, str]:
    """The names of the columns by their folded form, less an unnamed index and empty columns."""
    return {
        name.casefold(): name
        for index, (name, values) in enumerate(cells.columns.items())
        if not (is_unnamed(name) and (index == 0 or values.isna().all()))
    }


def _joined(source: str, clients: list[str], tables: list[Cells], part: str) -> Cells:
    """The tables one below the other, with their columns aligned by name."""
    spellings = [_named(table) for table in tables]
    names = spellings[0]
    for table, own in zip(tables, spellings, strict=True):
        differences = {
            "lacks": [name for key, name in names.items() if key not in own],
            "has the extra columns": [name for key, name in own.items() if key not in names],
        }
        if told := [f"{verb} {listing(some)}" for verb, some in differences.items() if some]:
            raise DataError(
                f"{table.source} {' and '.join(told)}, unlike {tables[0].source}. Give each {part} "
                f"the same columns, or align their names with data.rename{_NARROW.get(part, '')}."
            )
    sizes = [table.rows for table in tables]
    columns, faults = {}, {}
    for key, name in names.items():
        pairs = [(table, own[key]) for table, own in zip(tables, spellings, strict=True)]
        faults[name] = next(filter(None, (table.faults.get(own) for table, own in pairs)), "")
        pieces = [table.columns.pop(own) for table, own in pairs]
        declared = all(piece.dtype == "category" for piece in pieces)
        if not all(piece.dtype.kind in "iuf" for piece in pieces):
            pieces = [piece.astype(object) for piece in pieces]
        column = pd.concat(pieces, ignore_index=True)
        columns[name] = column.astype("category") if declared else column
    place = joined_place([table.place for table in tables], sizes)
    files = pd.Series(pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), sizes), clients))
    label_last = all(table.label_last for table in tables)
    renamed = {name: entry for table in tables for name, entry in table.renamed.items()}
    notations, gaps = {table.notation for table in tables}, sum(table.gaps for table in tables)
    notation = notations.pop() if len(notations) == 1 else ""
    return Cells(source, columns, place, label_last, faults, files, part, renamed, notation, gaps)
