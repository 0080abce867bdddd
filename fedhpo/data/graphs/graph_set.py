"""Many small graphs, each of which is one row."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedhpo.data.source import Source
from fedhpo.errors import ConfigError

_KEYWORDS = {"x", "edge_index", "batch"}


class GraphSet(Source):
    """A batch is one graph without edges between its members, as in PyTorch Geometric."""

    kind = "a set of graphs"

    def __init__(
        self, x: np.ndarray, edges: np.ndarray, graph_of: np.ndarray, encoding: dict[str, Any]
    ) -> None:
        """`x` is [nodes, inputs] and `graph_of` [nodes]. `edges`, [edges, 2], are undirected."""
        order = np.argsort(graph_of, kind="stable")
        self._x, graph_of, nodes = x[order], graph_of[order], len(order)
        first, second = np.argsort(order)[edges[edges[:, 0] != edges[:, 1]]].T
        pairs = np.unique(np.concatenate([first * nodes + second, second * nodes + first]))
        senders, receivers = np.divmod(pairs, nodes)
        self._node_starts = np.searchsorted(graph_of, np.arange(graph_of[-1] + 2))
        self._edge_starts = np.searchsorted(senders, self._node_starts)
        # [2, edges], counting from each graph's first node
        self._edges = np.stack([senders, receivers]) - self._node_starts[graph_of[senders]]
        self.input_shape, self._encoding = x.shape[1:], encoding

    @property
    def edge_count(self) -> int:
        return self._edges.shape[1] // 2

    def inputs(self, handles: Tensor, training: bool) -> dict[str, Tensor]:
        graphs = handles.cpu().numpy()
        nodes, batch, firsts = _members(self._node_starts, graphs)
        edges, owners, _ = _members(self._edge_starts, graphs)
        edge_index = self._edges.take(edges, 1) + firsts[owners]
        arrays = {"x": self._x[nodes], "edge_index": edge_index, "batch": batch}
        return {name: torch.from_numpy(own).to(handles.device) for name, own in arrays.items()}

    def outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        """A model of one argument, such as `mlp`, gets the mean of each graph's nodes."""
        inputs = self.inputs(handles, training)
        signature = inspect.signature(getattr(forward, "forward", forward))
        kinds = {name: own.kind for name, own in signature.parameters.items()}
        if kinds.keys() >= _KEYWORDS or inspect.Parameter.VAR_KEYWORD in kinds.values():
            return forward(**inputs)
        if len(kinds) >= len(inputs) or inspect.Parameter.VAR_POSITIONAL in kinds.values():
            return forward(*inputs.values())
        if len(kinds) != 1 or kinds.keys() & {"data", "batch", "graph"}:
            raise ConfigError(
                f"model: its forward takes ({', '.join(kinds)}), and a set of graphs needs "
                "(x, edge_index, batch), with an output for each graph."
            )
        x, batch = inputs["x"], inputs["batch"]
        sums = x.new_zeros(len(handles), x.shape[1]).index_add_(0, batch, x)
        return forward(sums / torch.bincount(batch)[:, None])

    def fingerprint(self) -> bytes:
        digest = hashlib.sha256(repr(self._x.shape).encode())
        for array in (self._x, self._node_starts, self._edge_starts, self._edges):
            digest.update(array.tobytes())
        return digest.digest()

    def stored(self) -> dict[str, Any]:
        return {"reader": "graphs", "nodes": self._encoding}


def _members(starts: np.ndarray, graphs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices of those graphs' nodes or edges, the graph of each, and each graph's first."""
    sizes = starts[graphs + 1] - starts[graphs]
    owners, firsts = np.arange(len(graphs)).repeat(sizes), sizes.cumsum() - sizes
    return np.arange(len(owners)) + (starts[graphs] - firsts)[owners], owners, firsts
