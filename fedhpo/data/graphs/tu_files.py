"""The text files of a set of graphs in TUDataset's format (Morris et al. 2020)."""

import io
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedhpo.data.dataset import listing
from fedhpo.data.decoding import text_of
from fedhpo.errors import DataError

_INDICATOR = "_graph_indicator.txt"
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Files:
    """The files `<name>_<part>.txt` of a folder. Nodes and graphs count from 1 in them."""

    folder: Path
    name: str

    def path(self, part: str) -> Path:
        return self.folder / f"{self.name}_{part}.txt"

    def has(self, part: str) -> bool:
        return self.path(part).is_file()

    def lines(self, part: str) -> list[str]:
        """The lines of a file, without the blank ones at its end."""
        try:
            content = self.path(part).read_bytes()
        except OSError as error:
            raise DataError(f"{self.path(part)} cannot be read: {error.strerror}.") from None
        text = text_of(content, self.path(part))
        return [line.rstrip("\n") for line in io.StringIO(text.rstrip(), newline=None)]

    def place(self, part: str, row: int) -> str:
        return f"{self.path(part)}, line {row + 1}"

    def require_count(self, part: str, found: int, count: int, things: str) -> None:
        if found != count:
            raise DataError(
                f"{self.path(part)} has {found:,} lines, but {self.name}{_INDICATOR} has "
                f"{count:,} {things}. Give a line for each."
            )

    def numbers(self, part: str, *, whole: bool, width: int = 0) -> np.ndarray:
        """[lines, width], from numbers between commas or spaces. By default, as wide as line 1."""
        lines = self.lines(part)
        spaced = [line.replace(",", " ") for line in lines]
        width = width or max(len(spaced[0].split()) if lines else 1, 1)
        values = _parsed(spaced, width, whole)
        if values is None:
            row = next(n for n, line in enumerate(spaced) if _parsed([line], width, whole) is None)
            wanted = f"{width} {'whole ' * whole}number{'s' * (width > 1)}"
            raise DataError(
                f"{self.place(part, row)}: {lines[row][:60]!r} is not {wanted}. Correct it; "
                "these files have no header and no blank lines."
            )
        return values.astype(np.int64) if whole else values

    def graph_of_nodes(self) -> np.ndarray:
        """[nodes], counting from 0. Every graph has a node."""
        part = "graph_indicator"
        graphs = self.numbers(part, whole=True, width=1)[:, 0] - 1
        if not len(graphs):
            raise DataError(f"{self.path(part)} is empty. Give each node's graph, one a line.")
        if graphs.min() < 0:
            raise DataError(f"{self.place(part, int(graphs.argmin()))}: graphs count from 1.")
        found = np.unique(graphs)
        if len(gaps := np.flatnonzero(found != np.arange(len(found)))):
            raise DataError(
                f"{self.path(part)}: graph {gaps[0] + 1} has no node. Number them without gaps."
            )
        return graphs

    def edges(self, graph_of: np.ndarray) -> np.ndarray:
        """[edges, 2], as they are listed, counting from 0."""
        ends = self.numbers("A", whole=True, width=2) - 1
        if len(rows := np.flatnonzero(((ends < 0) | (ends >= len(graph_of))).any(1))):
            raise DataError(
                f"{self.place('A', rows[0])}: the nodes count from 1 to {len(graph_of):,}, "
                f"through all graphs, so {tuple((ends[rows[0]] + 1).tolist())} is no edge."
            )
        graphs = graph_of[ends] + 1
        if len(rows := np.flatnonzero(graphs[:, 0] != graphs[:, 1])):
            first, second = graphs[rows[0]]
            raise DataError(
                f"{self.place('A', rows[0])}: the edge joins the graphs {first} and {second}. "
                "Nodes count from 1, through all graphs."
            )
        return ends


def _parsed(lines: list[str], width: int, whole: bool) -> np.ndarray | None:
    if not lines:
        return np.empty((0, width))
    try:
        with warnings.catch_warnings(action="ignore"):  # of a blank line
            values = np.loadtxt(lines, comments=None, ndmin=2)
    except ValueError:
        return None
    if (
        values.shape != (len(lines), width)
        or not (abs(values) < (2**53 if whole else _LARGEST)).all()
    ):
        return None
    return None if whole and (values % 1).any() else values


def _sets_in(folders: Iterable[Path]) -> list[Files]:
    """The sets of the first folder that has any."""
    for folder in folders:
        if paths := sorted(folder.glob(f"[!.]*{_INDICATOR}")):
            return [Files(folder, path.name.removesuffix(_INDICATOR)) for path in paths]
    return []


def files_at(path: Path) -> Files:
    """The set in a folder or in its `raw`, or the set of which `path` is a file."""
    if path.is_file():
        found = [own for own in _sets_in([path.parent]) if path.name.startswith(f"{own.name}_")]
        found = sorted(found, key=lambda own: len(own.name))[-1:]
    else:
        found = _sets_in([path, path / "raw", path / path.name])
    if len(found) > 1:
        names = listing([own.name for own in found])
        raise DataError(f"{path} holds the sets {names}. Name a file of one, such as its _A.txt.")
    if not found:
        problem = "holds no set of graphs" if path.exists() else "does not exist"
        raise DataError(
            f"'{path}' {problem}. Name a folder, unpacked, with TUDataset's files "
            f"<name>_A.txt and <name>{_INDICATOR}."
        )
    return found[0]


def files_under(root: Path, name: str) -> Files:
    """The set `name`, as PyTorch Geometric keeps it under `root` or as its archive unpacks."""
    homes = [home for home in sorted(root.glob("*")) if home.name.upper() == name]
    for folder in [*(home / below for home in homes for below in ("raw", "", name)), root]:
        for own in _sets_in([folder]):
            if own.name.upper() == name:
                return own
    raise DataError(
        f"data.root: '{root / name / 'raw' / name}{_INDICATOR}' is missing. Nothing is downloaded: "
        f"unpack https://www.chrsmrrs.com/graphkerneldatasets/{name}.zip in '{root}'."
    )
