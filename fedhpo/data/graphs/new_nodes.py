"""The nodes of a graph that a trained model predicts for."""

import hashlib
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.data.graphs.edge_lists import read_edges
from fedhpo.data.graphs.nodes import Nodes, Subgraph, undirected
from fedhpo.data.graphs.planetoid import read_planetoid
from fedhpo.data.new_arrays import array_inputs, read_arrays
from fedhpo.data.readers import NewInputs
from fedhpo.data.source import handles_of
from fedhpo.data.tables import texts
from fedhpo.data.tables.cells import find_column
from fedhpo.data.tables.new_rows import NewRows
from fedhpo.errors import DataError, logger

_PAIR = "Give its edges too: with --edges, or as predict((nodes, edges))."


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """A pair of nodes and edges, or the graph of training: its table, or Planetoid's folder."""
    nodes, edges = _pair(rows)
    nodes = Path(os.path.expanduser(nodes)) if isinstance(nodes, str | os.PathLike) else nodes
    table, graph = None, None
    if "columns" in about:
        features, table = features_of(nodes, about)
    elif isinstance(nodes, Path) and (nodes.is_dir() or nodes.name.startswith("ind.")):
        folder = nodes if nodes.is_dir() else nodes.parent
        features, _, graph = read_planetoid(folder, about["planetoid"])
        if [features.shape[1]] != about["input_shape"]:
            raise DataError(
                f"{nodes}: its nodes have {features.shape[1]:,} features, and the model takes "
                f"{about['input_shape'][0]:,}. Give the graph that it was trained on."
            )
    elif isinstance(nodes, Path):
        features, table, _ = read_arrays(nodes, about)
    else:
        nodes = nodes.toarray() if hasattr(nodes, "toarray") else nodes
        features = array_inputs(nodes, "the nodes", about)
    if edges is not None:
        graph = _graph_of(edges, features, table, about)
    source = Nodes(features, graph or _without_edges(features, table, about))
    every = source.graphs[0].nodes
    names = {} if table else {"node": [*map(str, every.tolist())]}
    return NewInputs(handles_of(every), source, table, names=names)


def _pair(rows: Any) -> tuple[Any, Any]:
    if isinstance(rows, tuple) and len(rows) == 2:
        return rows
    for keys in (("x", "edge_index"), ("nodes", "edges")):
        if isinstance(rows, Mapping) and rows.keys() == set(keys):
            return rows[keys[0]], rows[keys[1]]
    return (rows.x, rows.edge_index) if hasattr(rows, "edge_index") else (rows, None)


def features_of(rows: Any, about: dict[str, Any]) -> tuple[Any, NewRows]:
    """The features of a table's rows, as a sparse array, and that table."""
    new: Any = texts.read_new(rows, about)
    return new.source.matrix, new.table


def identity_of(features: Any, graph: Subgraph) -> dict[str, Any]:
    """By which the graph of training is known again, even if its features were rounded."""
    sizes = abs(features).sum(1, dtype=np.float64)
    weights = np.random.default_rng(0).random(features.shape[0])
    digest = hashlib.sha256(graph.edges.tobytes()).hexdigest()[:32]
    return {"edges": digest, "features": float(weights @ np.asarray(sizes).reshape(-1))}


def _graph_of(edges: Any, features: Any, table: NewRows | None, about: dict[str, Any]) -> Subgraph:
    listed, name = read_edges(edges), about.get("nodes", {}).get("id_column")
    if table is None or "columns" not in about:
        return listed.numbered(features.shape[0])
    found = name and find_column(list(table.cells.columns), name)
    return listed.graph_of(table.cells, found or listed.id_column(table.cells, table.named))


def _without_edges(features: Any, table: NewRows | None, about: dict[str, Any]) -> Subgraph:
    if about["model"]["config"]["type"] in ("lr", "mlp") and not about["model"]["passed"]:
        return undirected(np.empty((2, 0), np.int64), features.shape[0])
    if "nodes" not in about:
        raise DataError(f"The model takes a graph. {_PAIR} Or name the folder of its files.")
    path = about["nodes"]["edges_path"]
    with suppress(DataError):
        graph = _graph_of(path, features, table, about)
        now, then = identity_of(features, graph), about["nodes"]["identity"]
        is_alike = math.isclose(now["features"], then["features"], rel_tol=1e-6)
        if is_alike and now["edges"] == then["edges"]:
            logger.info("These are the nodes of training, so their edges are those in %s.", path)
            return graph
    raise DataError(
        f"The model takes a graph, and these rows with {path} are not the one of training. {_PAIR}"
    )
