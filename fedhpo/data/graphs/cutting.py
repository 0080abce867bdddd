"""Cutting one graph into the clients' subgraphs, and its labelled nodes into splits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedhpo.data.arrays import generated_names
from fedhpo.data.dataset import FederatedData, Split
from fedhpo.data.graphs.nodes import Nodes, Subgraph
from fedhpo.data.graphs.splitters import NodeLabels
from fedhpo.data.holdout import Ties
from fedhpo.data.labels import Labels
from fedhpo.data.partition import Clients, Partition, partition
from fedhpo.data.settings import DEFAULT_CLIENTS, DataSettings
from fedhpo.data.source import handles_of
from fedhpo.errors import ConfigError, DataError, logger
from fedhpo.register import SPLITTERS


def require_node_task(cfg: Any) -> None:
    """Refuse a model that classifies whole graphs."""
    if cfg.model.task.lower().startswith("graph"):
        raise ConfigError(
            f"model.task is {cfg.model.task}, but the data is one graph with labelled nodes. "
            "Set it to node, or leave it out."
        )


@dataclass(frozen=True, eq=False)
class Cut:
    """`dealt` has each labelled node once, by its place in `labelled`."""

    whole: Subgraph
    parts: list[Subgraph]
    labelled: np.ndarray
    dealt: Partition

    def fill(self, features: Any, data: FederatedData | None = None) -> FederatedData:
        """The data, given all nodes' features. `data` is what else `dealt` was filled with."""
        source = Nodes(features, self.whole, self.parts)
        rows = self.dealt.fill(lambda places: handles_of(self.labelled[places]))
        source.uncut, splits = rows.splits, {}
        clients = np.arange(len(self.parts))
        owners = clients.repeat(np.diff(source.starts[1:]))
        for name, uncut in rows.splits.items():
            places = np.full(len(self.whole.nodes), -1)
            places[uncut.x[:, 0]] = np.arange(len(uncut.y))
            places = places[source.node_of[source.starts[1] :]]
            held = np.flatnonzero(places >= 0)
            offsets = np.searchsorted(owners[held], np.append(clients, len(clients)))
            groups = None if uncut.groups is None else uncut.groups[places[held]]
            x = handles_of(held + source.starts[1])
            splits[name] = Split(x, uncut.y[places[held]], offsets.astype(np.int64), groups)
        if not len(splits["train"].y):
            raise DataError("No client has a node to train on. Check data.splitter_args.")
        data = data or rows
        understood = (*data.understood, self._described())
        return replace(data, splits=splits, source=source, understood=understood)

    def _described(self) -> str:
        count, edges = len(self.whole.nodes), self.whole.edges.shape[1] // 2
        pairs = [_numbered(part.nodes[part.edges], count) for part in self.parts]
        lost = edges - len(np.unique(np.concatenate(pairs))) // 2
        unlabelled = count - sum(map(len, self.dealt.rows.values()))
        return (
            f"graph: {count:,} nodes{f' ({unlabelled:,} without a label)' * bool(unlabelled)} and "
            f"{edges:,} undirected edges, of which no client has {lost:,}"
        )


def cut(
    whole: Subgraph,
    labels: Labels,
    labelled: np.ndarray,
    clients: Clients | None,
    splits: np.ndarray | None,
    settings: DataSettings,
    ties: Ties | None = None,
) -> Cut:
    """As `partition`. `labels`, `splits` and `ties` are of the nodes `labelled`, ascending."""
    lines: tuple[str, ...] = ()
    if clients is None:
        settings.without_effect(["subsample"], "the data has no clients of its own")
        name = SPLITTERS.spelling(settings.splitter or "louvain")
        parts = _run_splitter(name, whole, _for_splitter(labels, labelled, whole), settings)
        # A node that no client has still counts on the uncut graph.
        owners = whole.nodes % len(parts)
        for client, part in reversed(list(enumerate(parts))):
            owners[part.nodes] = client
        clients = generated_names(len(parts)), owners
        lines = (f"nodes were dealt to the clients by the splitter {name}",)
        settings = replace(settings, splitter="", splitter_args={}, subsample=1.0, client_num=0)
    names, owners = clients
    dealt = partition(labels, (names, owners[labelled]), splits, settings, ties or Ties())
    if not lines:
        index = {name: client for client, name in enumerate(names)}
        parts = [whole.part(np.flatnonzero(owners == index[name])) for name in dealt.names]
    return Cut(whole, parts, labelled, replace(dealt, understood=lines + dealt.understood))


def _for_splitter(labels: Labels, labelled: np.ndarray, whole: Subgraph) -> NodeLabels:
    y = labels.y[:, 0] if labels.y.shape[1:] == (1,) else labels.y
    blank = -1 if labels.classes else np.median(y, 0)
    given = np.full((len(whole.nodes), *y.shape[1:]), blank, y.dtype).view(NodeLabels)
    given[labelled], given.edge_index = y, whole.edges.copy()
    return given


def _run_splitter(
    name: str, whole: Subgraph, labels: NodeLabels, settings: DataSettings
) -> list[Subgraph]:
    count, nodes = settings.client_num or DEFAULT_CLIENTS, len(whole.nodes)
    if count > nodes:
        raise DataError(
            f"{nodes:,} nodes cannot be dealt to {count:,} clients. Lower federate.client_num."
        )
    splitter: Callable[..., Any] = SPLITTERS[name]
    owner = f"The splitter '{name}'"
    given = settings.call_with_args(splitter, owner, labels, count, settings.rng("clients"))
    hands = [np.asarray(hand) for hand in given] if isinstance(given, Iterable) else []
    if len(hands) != count or not all(
        hand.ndim == 1 and hand.dtype.kind in "iu" and hand.min() >= 0 and hand.max() < nodes
        for hand in hands
        if hand.size
    ):
        raise DataError(f"{owner} must return {count} arrays of nodes from 0 to {nodes - 1}.")
    parts = [whole.part(np.unique(hand).astype(np.int64)) for hand in hands]
    if left := nodes - len(np.unique(np.concatenate([part.nodes for part in parts]))):
        logger.info("%s left out %d of %d nodes.", owner, left, nodes)
    for client, dropped in enumerate(getattr(given, "dropped", ())):
        part = parts[client]
        pairs = _numbered(np.sort(part.nodes[part.edges], 0), nodes)
        parts[client] = replace(
            part, edges=part.edges[:, ~np.isin(pairs, _numbered(dropped, nodes))]
        )
    return parts


def _numbered(edges: np.ndarray, nodes: int) -> np.ndarray:
    return edges[0] * nodes + edges[1]
