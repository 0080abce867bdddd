"""One graph whose nodes are the rows, and of which each client holds a subgraph."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from fedhpo.data.dataset import Split
from fedhpo.data.source import Source
from fedhpo.errors import ConfigError
from fedhpo.metrics.logits import logits_of

SPARSE_SHARE = 0.15  # of entries that are not 0, up to which sparse products are the quicker ones


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Some nodes of the graph, and edges between them."""

    nodes: np.ndarray  # int64 [nodes], ascending
    edges: np.ndarray  # int64 [2, edges]: places in `nodes`, as `undirected` gives them

    def part(self, nodes: np.ndarray) -> Subgraph:
        """The ascending `nodes` of a whole graph, with all edges between them."""
        places = np.full(len(self.nodes), -1)
        places[nodes] = np.arange(len(nodes))
        edges = places[self.edges]
        return Subgraph(nodes, edges[:, (edges >= 0).all(0)])


def undirected(edges: np.ndarray, nodes: int) -> Subgraph:
    """The graph with each of `edges`, [2, edges], once in either direction, and no self-loop."""
    first, second = edges[:, edges[0] != edges[1]].astype(np.int64)
    pairs = np.unique(np.concatenate([first * nodes + second, second * nodes + first]))
    return Subgraph(np.arange(nodes), np.stack(np.divmod(pairs, nodes)))


class _Graph(NamedTuple):
    """For a `forward(data)`, which reads attributes or unpacks a pair."""

    x: Tensor
    edge_index: Tensor


class Nodes(Source):
    """A handle is a node within one of `graphs`: the uncut graph, and then each client's."""

    kind = "a graph"
    rows_at_once = 1 << 62  # a pass for a few nodes costs as much as one for all

    def __init__(self, features: Any, whole: Subgraph, parts: Sequence[Subgraph] = ()) -> None:
        """`features` are float32 [nodes, features]: an array, or a sparse one of SciPy's."""
        filled = features.nnz if sparse.issparse(features) else np.count_nonzero(features)
        self.is_sparse = bool(filled <= SPARSE_SHARE * features.shape[0] * features.shape[1])
        self.features: Any = sparse.csr_array(features) if self.is_sparse else as_dense(features)
        self.input_shape, self.graphs = (features.shape[1],), [whole, *parts]
        self.starts = np.cumsum([0, *(len(graph.nodes) for graph in self.graphs)])
        self.node_of = np.concatenate([graph.nodes for graph in self.graphs])  # by handle
        # Each labelled node once, by its handle in the uncut graph, under one of its clients.
        self.uncut: Mapping[str, Split] = {}
        self._joined: dict[tuple[int, ...], Subgraph] = {}
        self._prepared: dict[tuple[Subgraph, torch.device], tuple[Tensor, Tensor]] = {}

    def _graph_of(self, handles: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, handles, "right") - 1

    def joined(self, handles: np.ndarray) -> tuple[Subgraph, np.ndarray]:
        """The graph in which `handles` train as one batch, and their places in it.

        Clients that pool their rows also get back the edges between them.
        """
        members = tuple(np.unique(self._graph_of(handles)).tolist())
        if len(members) == 1:
            return self.graphs[members[0]], handles - self.starts[members[0]]
        if members not in self._joined:
            nodes = np.unique(np.concatenate([self.graphs[member].nodes for member in members]))
            self._joined[members] = self.graphs[0].part(nodes)
        graph = self._joined[members]
        return graph, np.searchsorted(graph.nodes, self.node_of[handles])

    def inputs(self, handles: Tensor, training: bool) -> dict[str, Tensor]:
        """`x` and `edge_index` of the whole graph that `handles` are in."""
        graph, _ = self.joined(handles.numpy(force=True))
        return self._copies(graph, handles.device)._asdict()

    def outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        """Runs each graph once, and picks the rows of `handles`."""
        rows, device, form = handles.numpy(force=True), handles.device, _form_of(forward)
        if form == "features":
            return forward(torch.from_numpy(as_dense(self.features[self.node_of[rows]])).to(device))
        members = np.zeros_like(rows) if training else self._graph_of(rows)
        order, parts = np.argsort(members, kind="stable"), []
        for own in np.split(rows[order], np.flatnonzero(np.diff(members[order])) + 1):
            graph, places = self.joined(own)
            result = logits_of(self._call(forward, form, graph, device))
            if not isinstance(result, Tensor) or result.shape[:1] != graph.nodes.shape:
                raise ConfigError(
                    f"model.type: for a graph of {len(graph.nodes):,} nodes, the model's forward "
                    "must return one tensor of shape [nodes, outputs]."
                )
            parts.append(result[torch.from_numpy(places).to(device)])
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts)[torch.from_numpy(np.argsort(order)).to(device)]

    def _call(self, forward: Any, form: str, graph: Subgraph, device: torch.device) -> Any:
        if form == "sparse":
            if (graph, device) not in self._prepared:
                self._prepared[graph, device] = self._tensors(graph, device)
            return forward(*self._prepared[graph, device])
        given = self._copies(graph, device)
        if form == "keywords":
            return forward(**given._asdict())
        return forward(given) if form == "data" else forward(*given)

    def _copies(self, graph: Subgraph, device: torch.device) -> _Graph:
        """Dense, and the model's to write into."""
        x = torch.from_numpy(as_dense(self.features[graph.nodes]))
        return _Graph(x.to(device), torch.tensor(graph.edges, device=device))

    def _tensors(self, graph: Subgraph, device: torch.device) -> tuple[Tensor, Tensor]:
        if not self.is_sparse:
            return self._copies(graph, device)
        own = self.features[graph.nodes].tocoo()
        places = torch.from_numpy(np.stack(own.coords).astype(np.int64))
        x = torch.sparse_coo_tensor(places, own.data, own.shape, check_invariants=False)
        return x.to(device), torch.tensor(graph.edges, device=device)

    def fingerprint(self) -> bytes:
        own, digest = self.features, hashlib.sha256(repr(self.features.shape).encode())
        arrays = [own.indptr, own.indices, own.data] if self.is_sparse else [own]
        arrays += [array for graph in self.graphs for array in (graph.nodes, graph.edges)]
        arrays += [array for split in self.uncut.values() for array in (split.x, split.y)]
        for array in arrays:
            digest.update(repr(array.shape).encode())
            digest.update(
                array.astype(np.int64 if array.dtype.kind == "i" else np.float32).tobytes()
            )
        return digest.digest()

    def stored(self) -> dict[str, Any]:
        return {"reader": "nodes"}


def as_dense(features: Any) -> np.ndarray:
    """An array for one that may be sparse."""
    return features.toarray() if sparse.issparse(features) else features


def _form_of(forward: Any) -> str:
    """How a module, or its `forward`, wants to be called."""
    module = getattr(forward, "__self__", forward)
    if getattr(module, "takes_sparse", False):
        return "sparse"
    if not isinstance(module, nn.Module):
        return _form_by_names(forward) or "keywords"
    if isinstance(module, torch.jit.ScriptModule):
        return "positions" if len(module.forward.schema.arguments) > 2 else "features"  # type: ignore[attr-defined]
    # One that takes anything wraps another.
    form, inner = _form_by_names(type(module).forward, 1), next(module.children(), None)
    return form or ("keywords" if inner is None else _form_of(inner).replace("sparse", "keywords"))


@functools.lru_cache(maxsize=64)
def _form_by_names(forward: Callable[..., Any], skipped: int = 0) -> str:
    given = list(inspect.signature(forward).parameters.values())[skipped:]
    named = [each for each in given if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    names = {each.name for each in named if each.kind is not each.POSITIONAL_ONLY}
    if names >= {"x", "edge_index"}:
        return "keywords"
    if "edge_index" in names or sum(each.default is each.empty for each in named) > 1:
        return "positions"
    if not named:
        return ""
    return "data" if named[0].name in ("data", "graph") else "features"
