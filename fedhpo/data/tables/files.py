"""The table that a path names: one file, or a folder or glob with one file a client."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from fedhpo.data.arrays import joined_place
from fedhpo.data.dataset import listing
from fedhpo.data.settings import no_such_file
from fedhpo.data.tables.cells import Cells, is_unnamed
from fedhpo.data.tables.file import read_file
from fedhpo.errors import DataError, logger

_PACKED = {".gz", ".bz2", ".xz", ".zip"}
_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".arff"}
_OFTEN_TABLES = {".data", ".dat", ".tab", ".txt"}
_STRAY = re.compile(
    r"[.~].*|.*(~|\.bak|\.md|\.ya?ml)|(readme|licen[cs]e)\b.*|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


def read_cells(path: Path, verbatim: Collection[str], named: Collection[str] = ()) -> Cells:
    """The cells of the file, or of all clients' files; the arguments are those of `read_file`."""
    if path.is_file():
        return read_file(path, verbatim, named)
    found = _entries(path)
    files = [file for file in found if file.is_file() and not _STRAY.fullmatch(file.name)]
    kinds = Counter(map(_extension, files))
    usual = max(
        kinds, key=lambda k: (k in _TABLES | _OFTEN_TABLES, kinds[k], k in _TABLES), default=""
    )
    tables = {
        file: read_file(file, verbatim, named)
        for file in files
        if _extension(file) in {usual, *_TABLES}
    }
    if not tables:
        raise DataError(f"data.file_path: '{path}' holds no table. Name a file, or their folder.")
    expected = _named(next(iter(tables.values()))).keys()
    # A file of another kind is a client's only if it turns out to have the same columns.
    for file in (file for file in files if file not in tables):
        try:
            cells = read_file(file, verbatim, named)
        except DataError:
            continue
        if _named(cells).keys() == expected:
            tables[file] = cells
    if strays := [file.name for file in found if file not in tables]:
        logger.info("%s: passed over, as they are no client's table: %s.", path, listing(strays))
    return _joined(str(path), _client_names(list(tables)), list(tables.values()))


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


def _joined(source: str, clients: list[str], tables: list[Cells]) -> Cells:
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
                f"{table.source} {' and '.join(told)}, unlike {tables[0].source}. Give all files "
                "the same columns, or narrow data.file_path with a pattern such as site_*.csv."
            )
    sizes = [len(next(iter(table.columns.values()))) for table in tables]
    columns, faults = {}, {}
    for key, name in names.items():
        pairs = [(table, own[key]) for table, own in zip(tables, spellings, strict=True)]
        faults[name] = next(filter(None, (table.faults.get(own) for table, own in pairs)), "")
        parts = [table.columns.pop(own) for table, own in pairs]
        declared = all(part.dtype == "category" for part in parts)
        if not all(part.dtype.kind in "iuf" for part in parts):
            parts = [part.astype(object) for part in parts]
        column = pd.concat(parts, ignore_index=True)
        columns[name] = column.astype("category") if declared else column
    place = joined_place([table.place for table in tables], sizes)
    files = pd.Series(pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), sizes), clients))
    return Cells(source, columns, place, all(table.label_last for table in tables), faults, files)
