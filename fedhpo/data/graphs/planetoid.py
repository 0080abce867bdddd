"""Cora, CiteSeer and PubMed, from the files of Planetoid (Yang, Cohen and Salakhutdinov 2016)."""

import collections
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fedhpo.data.dataset import FederatedData
from fedhpo.data.graphs.cutting import cut, require_node_task
from fedhpo.data.graphs.nodes import Subgraph, undirected
from fedhpo.data.holdout import TEST, TRAIN, VAL
from fedhpo.data.labels import Labels
from fedhpo.data.settings import DataSettings
from fedhpo.errors import DataError, logger

# FederatedScope's split: the training nodes of each class, and the validation nodes.
_SPLITS = {"cora": (232, 542), "citeseer": (332, 665), "pubmed": (3943, 3943)}
_SHARES = (0.6, 0.2, 0.2)  # what those numbers aim at
_PARTS = ("allx", "ally", "tx", "ty", "graph", "test.index")
_SOURCE = "Get the files ind.{name}.* from github.com/kimiyoung/planetoid, in its folder data."


def planetoid(cfg: Any) -> FederatedData:
    """The data of `data.type: cora`, `citeseer` or `pubmed`."""
    settings, name = DataSettings.read(cfg), cfg.data.type.lower()
    settings.reads_only("root", "splits", "splitter", "splitter_args")
    require_node_task(cfg)
    features, y, graph = read_planetoid(Path(settings.root), name)
    classes = tuple(map(str, range(max(y.max() + 1, 2))))
    labels, splits = Labels(y, classes, "labels: the topics of papers"), None
    if "splits" not in settings.changed():
        # A written config spells out every default, so that cannot count as a choice.
        if cfg.place_of("data.splits") and not cfg.tuned_on.data:
            logger.info("data.splits is at its default, so %s has FederatedScope's split.", name)
        splits = _federatedscope_splits(y, *_SPLITS[name], settings.rng("splits"))
        settings = replace(settings, splits=_SHARES) if splits is None else settings
    data = cut(graph, labels, graph.nodes, None, splits, settings).fill(features)
    return replace(data, preparation={"planetoid": name})


def _federatedscope_splits(
    y: np.ndarray, each: int, val: int, rng: np.random.Generator
) -> np.ndarray | None:
    """None for a graph that is too small for those numbers."""
    splits, order = np.full(len(y), TEST, np.int8), rng.permutation(len(y))
    for label in np.unique(y):
        splits[order[y[order] == label][:each]] = TRAIN
    others = rng.permutation(np.flatnonzero(splits == TEST))
    splits[others[:val]] = VAL
    return splits if len(others) > val else None


def read_planetoid(root: Path, name: str) -> tuple[Any, np.ndarray, Subgraph]:
    """The sparse features, each node's class and the graph."""
    folder = _folder(root, name)
    files = {part: folder / f"ind.{name}.{part}" for part in _PARTS}
    if missing := [file for file in files.values() if not file.is_file()]:
        raise DataError(f"{missing[0]} is missing. {_SOURCE.format(name=name)}")
    place = folder / f"ind.{name}.*"
    try:
        read = {}
        for part, place in files.items():
            read[part] = _numbers(place) if part == "test.index" else _unpickled(place)
        # These repeat rows of allx and ally. If they name code, the copy is not to be trusted.
        for place in sorted(folder.glob(f"ind.{name}.[xy]")):
            _unpickled(place)
        place = folder / f"ind.{name}.*"
        return _assembled(*read.values())
    except DataError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise DataError(
            f"{place} cannot be read as Planetoid's ({error}). {_SOURCE.format(name=name)}"
        ) from None


def _folder(root: Path, name: str) -> Path:
    """PyTorch Geometric and FederatedScope keep the files in <name>/raw, in any letter case."""

    def within(folder: Path, *names: str) -> list[Path]:
        return [own for own in sorted(folder.glob("*")) if own.name.lower() in names]

    homes = [root, *within(root, "planetoid")]
    homes += [own for home in homes for own in within(home, name)]
    homes += [own for home in homes for own in within(home, name)]
    for folder in [*homes, *(own for home in homes for own in within(home, "raw", "data"))]:
        if any(folder.glob(f"ind.{name}.*")):
            return folder
    raise DataError(
        f"data.root: there are no files of {name} in {root / name / 'raw'} or {root}. "
        f"{_SOURCE.format(name=name)}"
    )


def _numbers(path: Path) -> np.ndarray:
    return np.array(path.read_text("utf-8-sig").split(), np.int64)


class _Matrix:
    """A pickled csr_matrix's attributes, which are checked before SciPy's C code sees them."""

    def checked(self) -> Any:
        state = vars(self)
        parts = state["data"].astype(np.float32), state["indices"], state["indptr"]
        matrix = sparse.csr_array(parts, shape=state.get("_shape") or state["shape"])
        matrix.check_format(full_check=True)
        return matrix


def _bytes(text: str, _encoding: str) -> bytes:
    """Bytes, as Python 3 writes them under protocol 2. No codec is looked up."""
    return text.encode("latin1")


def _array(buffer: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
    """An array, as it is written under protocol 5."""
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    """Knows the names in Planetoid's files, also as Python 3 writes them, and no other."""

    refused = ""

    def find_class(self, module: str, name: str) -> Any:
        rebuild = np.empty(0).__reduce__()[0]
        known = {
            "scipy.sparse.csr.csr_matrix": _Matrix,
            "scipy.sparse._csr.csr_matrix": _Matrix,
            "numpy.core.multiarray._reconstruct": rebuild,
            "numpy._core.multiarray._reconstruct": rebuild,
            "numpy.core.numeric._frombuffer": _array,
            "numpy._core.numeric._frombuffer": _array,
            "_codecs.encode": _bytes,
            "numpy.dtype": np.dtype,
            "numpy.ndarray": np.ndarray,
            "collections.defaultdict": collections.defaultdict,
            "__builtin__.list": list,
            "builtins.list": list,
        }
        if f"{module}.{name}" not in known:
            self.refused = f"{module}.{name}"
            raise pickle.UnpicklingError(self.refused)
        return known[f"{module}.{name}"]


def _unpickled(path: Path) -> Any:
    with path.open("rb") as file:
        unpickler = _Unpickler(file, encoding="latin1")
        try:
            found = unpickler.load()
        except pickle.UnpicklingError:
            if not unpickler.refused:
                raise
            raise DataError(
                f"{path} is refused: it is a pickle that names {unpickler.refused!r:.80}, which "
                "Planetoid's files never do and which could run code. Get the original file."
            ) from None
    return found.checked() if isinstance(found, _Matrix) else found


def _assembled(
    allx: Any, ally: Any, tx: Any, ty: Any, neighbours: Any, tested: np.ndarray
) -> tuple[Any, np.ndarray, Subgraph]:
    known = np.concatenate([np.arange(len(ally)), tested])
    rows, count = sparse.vstack([sparse.csr_array(x) for x in (allx, tx)]).tocoo(), known.max() + 1
    if (allx.shape[0], tx.shape[0], len(ty)) != (len(ally), len(tested), len(tested)):
        raise ValueError("they have unlike numbers of rows")
    if known.min() < 0 or len(np.unique(known)) < len(known) or count > 2 * len(known):
        raise ValueError("test.index must name the nodes that follow those of allx, each once")
    if not np.isfinite(rows.data).all():
        raise ValueError("a feature is not a finite number")
    edges = np.array([(a, b) for a, own in neighbours.items() for b in own], np.int64).reshape(
        -1, 2
    )
    if ((edges < 0) | (edges >= count)).any():
        raise ValueError(f"the graph has a node outside 0 to {count - 1}")
    entries = rows.data.astype(np.float32), (known[rows.row], rows.col)
    # As in PyTorch Geometric, a node that the files pass over has no features and is of class 0.
    y = np.zeros(count, np.int64)
    y[known] = np.concatenate([ally, ty]).argmax(1)
    return sparse.csr_array(entries, (count, rows.shape[1])), y, undirected(edges.T, count)
