"""Networks that give one output for each graph, with FederatedScope's names of parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from fedhpo.errors import ConfigError
from fedhpo.models.graph_networks import GraphNetwork


def pooled(x: Tensor, batch: Tensor, how: str) -> Tensor:
    """The mean, sum ('add') or max of each graph's nodes: [nodes, width] to [graphs, width]."""
    sizes = torch.bincount(batch)
    zeros = x.new_zeros(len(sizes), x.shape[1])
    if how == "max":
        return zeros.scatter_reduce(0, batch[:, None].expand_as(x), x, "amax", include_self=False)
    sums = zeros.index_add(0, batch, x)
    return sums if how == "add" else sums / sizes[:, None].clamp(min=1)


class GraphClassifier(nn.Module):
    """A linear encoder, graph layers of a `kind`, pooling, and two linear layers."""

    def __init__(self, kind: str, model_cfg: Any, inputs: int) -> None:
        super().__init__()
        hidden, bias = model_cfg.hidden, model_cfg.use_bias
        self.pooling = model_cfg.graph_pooling
        self.encoder = nn.Linear(inputs, hidden, bias=bias)
        self.gnn = GraphNetwork(kind, model_cfg, hidden, hidden)
        self.linear = nn.Sequential(nn.Linear(hidden, hidden, bias=bias), nn.ReLU())
        self.dropout = nn.Dropout(model_cfg.dropout)
        self.clf = nn.Linear(hidden, model_cfg.out_channels, bias=bias)

    def forward(
        self, x: Tensor, edge_index: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        """[nodes, inputs], [2, edges] and each node's graph, [nodes], to [graphs, outputs]."""
        if edge_index is None or batch is None:
            raise ConfigError(
                "model.task is graph, but the data's rows are not whole graphs. Remove the key, or "
                "use a data.type such as tu."
            )
        graphs = pooled(self.gnn(self.encoder(x), edge_index), batch, self.pooling)
        outputs: Tensor = self.clf(self.dropout(self.linear(graphs)))
        return outputs


def classifier(kind: str, model_cfg: Any, input_shape: tuple[int, ...]) -> nn.Module:
    """The model `gcn`, `sage` or `gin` under `model.task: graph`."""
    return GraphClassifier(kind, model_cfg, input_shape[-1])
