"""The part of a graph that reaches some nodes, for several clients side by side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from fedhpo.data.graphs.nodes import Subgraph
from fedhpo.engines.device import upload
from fedhpo.engines.dropout import hashes
from fedhpo.engines.graph.features import Features, on_device
from fedhpo.models.graph_networks import Adjacency


def normalised(graph: Subgraph) -> Any:
    """A GCN's matrix of `graph`, as SciPy's."""
    own = Adjacency(torch.from_numpy(graph.edges), len(graph.nodes)).normalised
    return sparse.csr_array(
        (own.values.numpy(), (own.rows.numpy(), own.columns.numpy())), own.shape
    )


class Reach(NamedTuple):
    """For each layer, the nodes whose outputs are needed, and their rows of the matrix."""

    nodes: list[np.ndarray]
    mixes: list[Any]  # the first has a column for each node of the uncut graph

    @classmethod
    def of(cls, matrix: Any, spread: Any, targets: np.ndarray, layers: int) -> "Reach":
        """`spread` turns the columns of `matrix` into those of the uncut graph."""
        nodes, mixes = [targets], []
        for _ in range(layers - 1):
            rows = matrix[nodes[-1]]
            nodes.append(np.unique(rows.indices).astype(np.int64))
            mixes.append(rows[:, nodes[-1]])
        return cls(nodes[::-1], [matrix[nodes[-1]] @ spread, *mixes[::-1]])


def spreading(nodes: np.ndarray, count: int) -> Any:
    """The matrix with a one in each row, in the column of its node."""
    ones, starts = np.ones(len(nodes), np.float32), np.arange(len(nodes) + 1)
    return sparse.csr_array((ones, nodes, starts), (len(nodes), count))


def padded(parts: Sequence[np.ndarray], length: int) -> np.ndarray:
    """[parts, length, ...], with zeros after each part."""
    filled = np.zeros((len(parts), length, *parts[0].shape[1:]), parts[0].dtype)
    for row, part in zip(filled, parts, strict=True):
        row[: len(part)] = part
    return filled


class Layout:
    """Each layer has `sizes[layer]` rows for each client. No edge leaves one that is padding."""

    def __init__(self, reaches: Sequence[Reach], features: Features, device: torch.device) -> None:
        self.clients, self._device = len(reaches), device
        by_layer = list(zip(*(reach.nodes for reach in reaches), strict=True))
        self.sizes = [max(map(len, nodes)) for nodes in by_layer]
        self._nodes = [padded(*pair) for pair in zip(by_layer, self.sizes, strict=True)]
        mixes = []
        for layer, rows in enumerate(self.sizes):
            mixes.append([reach.mixes[layer].copy() for reach in reaches])
            for mix in mixes[-1]:
                mix.resize((rows, self.sizes[layer - 1] if layer else mix.shape[1]))
        self.first = features.layer(mixes[0], device)
        self.mixes = [on_device(sparse.block_diag(own), device) for own in mixes[1:]]
        self._hashes: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def hashes(self, layer: int, units: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Dropout's, of the layer's rows [clients, rows] and of its units."""
        if layer not in self._hashes:
            nodes = self._nodes[layer]
            rows, columns = hashes(layer, int(nodes.max()) + 1, units, self._device)
            self._hashes[layer] = rows[upload(nodes, self._device)], columns
        return self._hashes[layer]
