"""Graph neural networks, with the parameters' names of PyTorch Geometric and FederatedScope."""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

from fedhpo.errors import ConfigError
from fedhpo.limits import LAYERS
from fedhpo.models.size import TooLarge
from fedhpo.models.sparse import Sparse


class Adjacency:
    """The matrices [nodes, nodes] of the edges `edge_index`, [2, edges], without their self-loops.

    A message goes from the first node of an edge to the second, so an undirected edge is two.
    """

    def __init__(self, edge_index: Tensor, nodes: int) -> None:
        self._senders, self._receivers = edge_index[:, edge_index[0] != edge_index[1]]
        self._shape = (nodes, nodes)
        self._degrees = torch.bincount(self._receivers, minlength=nodes).float()

    def _with_loops(self) -> tuple[Tensor, Tensor]:
        nodes = torch.arange(self._shape[0], device=self._senders.device)
        return torch.cat([self._receivers, nodes]), torch.cat([self._senders, nodes])

    @cached_property
    def sum(self) -> Sparse:
        """Adds up a node and its neighbours."""
        rows, columns = self._with_loops()
        return Sparse(rows, columns, torch.ones_like(rows, dtype=torch.float32), self._shape)

    @cached_property
    def mean(self) -> Sparse:
        """Averages a node's neighbours."""
        rows = self._receivers
        return Sparse(rows, self._senders, 1 / self._degrees[rows], self._shape)

    @cached_property
    def normalised(self) -> Sparse:
        """`sum`, scaled by degree^(-1/2) on both sides."""
        (rows, columns), scale = self._with_loops(), (self._degrees + 1).rsqrt()
        return Sparse(rows, columns, scale[rows] * scale[columns], self._shape)


_PREPARED = WeakIdKeyDictionary()


def _prepared(given: Tensor, nodes: int, prepare: Callable[[Tensor], Any]) -> Any:
    """`prepare(given)`, which is kept while the tensor lives and stays the same."""
    if given.is_inference():
        return prepare(given)
    state = given._version, nodes  # noqa: SLF001
    if _PREPARED.get(given, [None])[0] != state:
        _PREPARED[given] = state, prepare(given)
    return _PREPARED[given][1]


def _product(x: Tensor | Sparse, layer: Any) -> Tensor:
    """`layer(x)` without its bias."""
    return x @ layer.weight.T if isinstance(x, Sparse) else functional.linear(x, layer.weight)


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


class GCNLayer(nn.Module):
    """Kipf and Welling, ICLR 2017."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.lin = nn.Linear(inputs, outputs, bias=False)
        nn.init.xavier_uniform_(self.lin.weight)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor | Sparse, adjacency: Adjacency) -> Tensor:
        return _plus(adjacency.normalised @ _product(x, self.lin), self.bias)


class SAGELayer(nn.Module):
    """GraphSAGE with the mean (Hamilton, Ying and Leskovec, NeurIPS 2017)."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.lin_l = nn.Linear(inputs, outputs, bias=bias)  # of the neighbours
        self.lin_r = nn.Linear(inputs, outputs, bias=False)  # of the node itself

    def forward(self, x: Tensor | Sparse, adjacency: Adjacency) -> Tensor:
        neighbours = adjacency.mean @ _product(x, self.lin_l)
        return _plus(neighbours + _product(x, self.lin_r), self.lin_l.bias)


class GINLayer(nn.Module):
    """GIN-0 (Xu et al., ICLR 2019): a sum, then linear, batch norm, ReLU and linear."""

    def __init__(self, inputs: int, hidden: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        linears = [nn.Linear(inputs, hidden, bias=bias), nn.Linear(hidden, outputs, bias=bias)]
        self.nn: Any = nn.ModuleDict(
            {"linears": nn.ModuleList(linears), "norms": nn.ModuleList([nn.BatchNorm1d(hidden)])}
        )

    def forward(self, x: Tensor | Sparse, adjacency: Adjacency) -> Tensor:
        (first, second), (norm,) = self.nn.linears, self.nn.norms
        summed = _plus(adjacency.sum @ _product(x, first), first.bias)
        return second(torch.relu(norm(summed)))


class GraphNetwork(nn.Module):
    """`model_cfg.layer` layers of a `kind` (gcn, sage or gin), with dropout and ReLU between."""

    takes_sparse = True  # `x` may be a sparse tensor, and no input is written into

    def __init__(self, kind: str, model_cfg: Any, inputs: int, outputs: int) -> None:
        super().__init__()
        LAYERS.require(model_cfg.layer, "model.layer", TooLarge)
        self.kind, hidden, bias = kind, model_cfg.hidden, model_cfg.use_bias
        sizes = itertools.pairwise([inputs, *[hidden] * (model_cfg.layer - 1), outputs])
        plain = GCNLayer if kind == "gcn" else SAGELayer
        self.convs = nn.ModuleList(
            GINLayer(first, hidden, last, bias) if kind == "gin" else plain(first, last, bias)
            for first, last in sizes
        )
        if len(self.convs) > 1:
            self.dropout = nn.Dropout(model_cfg.dropout)

    def forward(self, x: Tensor | Sparse, edge_index: Tensor | Adjacency | None = None) -> Tensor:
        """[nodes, inputs] and [2, edges] to [nodes, outputs]."""
        if edge_index is None:
            raise ConfigError(
                f"model.type: '{self.kind}' needs a graph, and this data has no edges. Name a "
                "table's edges in data.edges_path, or use mlp."
            )
        nodes = x.shape[0]
        if isinstance(edge_index, Tensor):
            edge_index = _prepared(edge_index, nodes, lambda edges: Adjacency(edges, nodes))
        if isinstance(x, Tensor) and x.is_sparse:
            x = _prepared(x, nodes, Sparse.of)
        first, *others = self.convs
        hidden: Tensor = first(x, edge_index)
        for layer in others:
            hidden = layer(torch.relu(self.dropout(hidden)), edge_index)
        return hidden


def _network(kind: str, model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    if model_cfg.task.lower().startswith("graph"):
        from fedhpo.models.graph_classifiers import classifier

        return classifier(kind, model_cfg, input_shape)
    return GraphNetwork(kind, model_cfg, input_shape[-1], model_cfg.out_channels)


def gcn(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `gcn`."""
    return _network("gcn", model_cfg, input_shape)


def sage(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `sage`."""
    return _network("sage", model_cfg, input_shape)


def gin(model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `gin`."""
    return _network("gin", model_cfg, input_shape)
