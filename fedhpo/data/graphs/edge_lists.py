"""Edge lists as people save them, and the nodes that they name."""

import csv
import gzip
import io
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedhpo.config.paths import require_path
from fedhpo.data.arrays import tidy
from fedhpo.data.dataset import listing
from fedhpo.data.decoding import text_of
from fedhpo.data.graphs.nodes import Subgraph, undirected
from fedhpo.data.tables.cells import Cells, cell_text, folded
from fedhpo.data.tables.file import read_file
from fedhpo.data.tables.suspects import has_id_name
from fedhpo.errors import DataError, did_you_mean, logger

ID_NAMES = ("id", "node", "node_id", "nodeid", "node id", "vertex")
_ENDS = (("source", "target"), ("src", "dst"), ("from", "to"), ("u", "v"), ("node1", "node2"))
_TWO_NODES = "Each line must name two nodes, with a comma, a tab or a space between."


def _key(cell: Any) -> str:
    """Equal for the spellings of one id: 7, 07 and 7.0e+00."""
    text = cell_text(cell)
    if text[:1].isdigit() or text[:1] in "+-.":
        with suppress(ArithmeticError):
            if (number := Decimal(text)).is_finite() and abs(number.adjusted()) < 40:
                return f"{number:f}".rstrip("0").rstrip(".") if number % 1 else str(int(number))
    return text


@dataclass(frozen=True, eq=False)
class EdgeList:
    """The first of `ends` may still be a header."""

    source: str
    ends: np.ndarray  # [2, edges]: indices into `names`
    names: list[str]
    place: Callable[[int], str]
    may_have_header: bool = False

    def id_column(self, cells: Cells, taken: Sequence[str]) -> str:
        """The column of `cells` that names the nodes; empty if their row numbers do."""
        free = [name for name in cells.columns if name not in taken]
        if usual := [name for key in ID_NAMES for name in free if folded(name) == key]:
            return usual[0]
        wanted, shares = set(map(_key, self.names)), {"": 0.5}
        keys = [*map(_key, self.names[2:])]  # the first two may be a header
        are_words = not all(key.isdecimal() for key in keys)
        are_rows = not are_words and all(len(key) < 19 and int(key) <= cells.rows for key in keys)
        for name in free:
            values = cells.columns[name]
            is_likely = name == free[0] or has_id_name(name) or are_words
            if is_likely and values.nunique() > len(values) / 2:
                ids = set(map(_key, values))
                # A column of counts may share many values with row numbers.
                if not are_rows or (len(ids) == len(values) and ids >= set(keys)):
                    shares[name] = len(wanted & ids) / max(len(wanted) - 2, 1)
        return max(shares, key=shares.__getitem__)

    def graph_of(self, cells: Cells, id_column: str) -> Subgraph:
        """The graph between the rows of `cells`."""
        if not id_column:
            way_out = f"{cells.source} has no column of ids, such as 'id', so its rows count from"
            return self.numbered(cells.rows, way_out)
        rows: dict[str, int] = {}
        for row, cell in enumerate(cells.columns[id_column]):
            place = f"column '{id_column}'"
            if pd.isna(cell) or not cell_text(cell):
                raise DataError(f"{cells.place(row)}, {place}: the node has no id. Give it one.")
            if (first := rows.setdefault(_key(cell), row)) != row:
                raise DataError(
                    f"{cells.place(row)}, {place}: the id '{cell_text(cell)}' is also that of "
                    f"{cells.place(first)}. Give each node one row."
                )
        return self._graph(rows, f"Add it to {cells.source}, column '{id_column}'")

    def numbered(self, count: int, way_out: str = "The nodes count from") -> Subgraph:
        """The graph between `count` nodes, which count from 0, or from 1 if the edges show that."""
        keys = set(map(_key, self.names))
        first = int(str(count) in keys and "0" not in keys)
        if first:
            logger.info("%s: the nodes count from 1, as there is a node %d.", self.source, count)
        rows = {str(row + first): row for row in range(count)}
        return self._graph(rows, f"{way_out} {first} to {count - 1 + first}. Correct it")

    def _graph(self, rows: dict[str, int], way_out: str) -> Subgraph:
        edges = np.array([rows.get(_key(name), -1) for name in self.names], np.int64)[self.ends]
        skipped = 0
        if self.may_have_header and (edges[:, 0] < 0).all():
            # Words are a header, and so is what pandas calls columns without names.
            first = [self.names[end] for end in self.ends[:, 0]]
            skipped = int(first == ["0", "1"] or not all(name[:1].isdigit() for name in first))
            skipped = self._through_header(edges) or skipped
        edges, ends = edges[:, skipped:], self.ends[:, skipped:]
        if len(strays := np.flatnonzero((edges < 0).any(0))):
            name = self.names[ends[edges[:, strays[0]].argmin(), strays[0]]]
            others = f" ({len(strays):,} edges name unknown nodes)" * (len(strays) > 1)
            hint = "" if name[:1].isdigit() or len(rows) > 10_000 else did_you_mean(name, rows)
            raise DataError(
                f"{self.place(int(strays[0]) + skipped)}: there is no node {name!r:.60}{others}."
                f"{hint} {way_out}, or remove the edge."
            )
        if not edges.size:
            logger.warning("%s has no edges, so each node stands alone.", self.source)
        return undirected(edges, len(rows))

    def _through_header(self, edges: np.ndarray) -> int:
        """The lines down to a usual header, if none of them names a node, as titles do not."""
        for line in range(min(edges.shape[1], 5)):
            if (edges[:, line] >= 0).any():
                break
            if tuple(folded(self.names[end]) for end in self.ends[:, line]) in _ENDS:
                return line + 1
        return 0


def read_edges(given: Any) -> EdgeList:
    """The edges in a path, a DataFrame, or an array [2, edges] or [edges, 2]."""
    if isinstance(given, str | os.PathLike):
        require_path(given, DataError)
        return _read_file(Path(os.path.expanduser(given)))
    return _of_array(given, "the edges")


def _of_array(given: Any, source: str) -> EdgeList:
    if isinstance(given, pd.DataFrame) and given.shape[1] > 1:
        given = given.iloc[:, _end_columns(source, [*map(str, given.columns)])].to_numpy(object).T
    ends = np.asarray(given.cpu() if hasattr(given, "cpu") else given, object)
    is_pairs = isinstance(given, list) and ends.shape == (2, 2) and isinstance(given[0], tuple)
    ends = ends.T if ends.shape[:1] != (2,) or is_pairs else ends
    if ends.ndim != 2 or len(ends) != 2:
        raise DataError(f"{source} must have two nodes for each edge, not the shape {ends.shape}.")
    return _listed(source, ends.T.reshape(-1), lambda edge: f"{source}, edge {edge + 1:,}")


def _listed(source: str, cells: Any, place: Callable[[int], str], header: bool = False) -> EdgeList:
    codes, distinct = pd.factorize(pd.Series(cells, dtype=object), use_na_sentinel=False)
    names = ["" if pd.isna(cell) else cell_text(cell) for cell in distinct]
    return EdgeList(source, codes.reshape(-1, 2).T, names, place, header)


def _end_columns(source: str, first: list[str]) -> list[int]:
    """Which two columns have the nodes, given the first row."""
    names = [folded(name) for name in first]
    start = int(len(names) > 2 and (not names[0] or names[0].startswith("unnamed: ")))  # an index
    ends = next((pair for pair in _ENDS if set(pair) <= set(names)), None)
    places = [names.index(name) for name in ends] if ends else [start, start + 1]
    if others := [str(k + 1) for k in range(start, len(names)) if k not in places and names[k]]:
        logger.info(
            "%s: edges have no weights or types here. Columns left out: %s.",
            source,
            listing(others),
        )
    return places


def _read_file(path: Path) -> EdgeList:
    if not path.is_file():
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise DataError(f"There is no file of edges '{path}'.{hint}")
    try:
        raw = path.read_bytes()
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        if raw.startswith(b"\x93NUMPY"):
            return _of_array(np.load(io.BytesIO(raw), allow_pickle=False), str(path))
        if raw.startswith((b"PAR1", b"PK\x03\x04")):
            (cells,) = read_file(path, ()).values()
            return _of_array(pd.DataFrame(cells.columns), str(path))
        return _of_text(str(path), text_of(raw, path))
    except DataError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, csv.Error) as error:
        raise DataError(f"{path} cannot be read as edges ({error}). {_TWO_NODES}") from None


def _of_text(source: str, text: str) -> EdgeList:
    lines = {
        number: line.rstrip("\n").strip(" ")
        for number, line in enumerate(io.StringIO(text, None), 1)
        if line.strip(" \t\n,;") and not line.lstrip().startswith(("#", "%", "sep="))
    }
    numbers, rows = list(lines), _rows(list(lines.values()))

    def place(edge: int) -> str:
        return f"{source}, line {numbers[edge]:,}"

    if len(rows) == 2 and len(rows[0]) == len(rows[1]) > 3 and rows[0][0][:1].isdigit():
        return _of_array(rows, source)  # an edge_index, saved as it lies
    columns = _end_columns(source, rows[0]) if rows else [0, 1]
    for edge, row in enumerate(rows):
        if len(row) <= max(columns):
            raise DataError(f"{place(edge)}: {lines[numbers[edge]]!r:.60} is no edge. {_TWO_NODES}")
    if rows and rows[0][:3] == ["", "0", "1"]:  # pandas' names, above its index
        del rows[0], numbers[0]
    return _listed(source, [row[k] for row in rows for k in columns], place, bool(rows))


def _rows(lines: list[str]) -> list[list[str]]:
    """Each line's cells, cut at the first separator that gives the first line several."""

    def cells(line: str, separator: str) -> list[str]:
        if '"' in line:
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        line = line.partition(" #")[0].partition(" {")[0]  # networkx adds attributes in braces
        return line.split() if separator == " " else line.split(separator)

    found = (mark for mark in "\t,;|" if lines and len(cells(tidy(lines[0]), mark)) > 1)
    separator = next(found, " ")
    rows = (cells(line, separator) for line in lines)
    return [
        row if len(row) > 1 else cells(line, " ") for row, line in zip(rows, lines, strict=True)
    ]
