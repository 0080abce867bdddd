"""The splitters of a graph's nodes, as FederatedScope has them."""

from typing import Any

import numpy as np

from fedhpo.data.settings import count_arg, number_arg
from fedhpo.errors import ConfigError, logger


class NodeLabels(np.ndarray):
    """The `labels` that any splitter gets for a graph. A node without a class has -1."""

    edge_index: np.ndarray  # [2, edges], with both directions


class Hands(list[np.ndarray]):
    """Each client's nodes, which may overlap, and the edges [2, edges] that it does not get."""

    dropped: list[np.ndarray]


def louvain(
    labels: np.ndarray, client_num: int, rng: np.random.Generator, delta: int = 20
) -> list[np.ndarray]:
    """Louvain communities (Blondel et al. 2008), dealt out in turn from the largest.

    A client gets at most `delta` nodes above an equal share, unless a piece fits nowhere.
    """
    import networkx

    if not isinstance(labels, NodeLabels):
        raise ConfigError(
            "data.splitter: 'louvain' cuts a graph, and this data has no edges between its rows. "
            "Name a table's edges in data.edges_path, or use iid, lda or shard."
        )
    delta, share = count_arg("delta", delta, 0), len(labels) // client_num
    graph, edges = networkx.empty_graph(len(labels)), labels.edge_index
    graph.add_edges_from(edges[:, edges[0] < edges[1]].T.tolist())
    found = networkx.community.louvain_communities(graph, seed=int(rng.integers(2**31)))
    # In a small graph, delta would leave nothing of a share.
    size = share - delta if share > 2 * delta else share
    members = [sorted(community) for community in found]
    pieces = [own[start : start + size] for own in members for start in range(0, len(own), size)]
    owners, sizes, turn = np.empty(len(labels), np.int64), np.zeros(client_num, np.int64), 0
    for piece in sorted(pieces, key=lambda piece: (-len(piece), piece[0])):
        fits = np.roll(sizes + len(piece) <= share + delta, -turn)
        client = (turn + int(fits.argmax())) % client_num if fits.any() else int(sizes.argmin())
        owners[piece], turn = client, (client + 1) % client_num
        sizes[client] += len(piece)
    return [np.flatnonzero(owners == client) for client in range(client_num)]


def random(
    labels: np.ndarray,
    client_num: int,
    rng: np.random.Generator,
    sampling_rate: Any = None,
    overlapping_rate: float = 0,
    drop_edge: float = 0,
) -> list[np.ndarray]:
    """Random sets of nodes, equal or with the shares `sampling_rate`.

    All clients also get the same share `overlapping_rate`. Of the edges within that, the share
    `drop_edge` is missing, each at one client.
    """
    overlap, drop = _share("overlapping_rate", overlapping_rate), _share("drop_edge", drop_edge)
    if (overlap or drop) and not isinstance(labels, NodeLabels):
        raise ConfigError(
            "data.splitter_args: overlapping_rate and drop_edge are for a graph's nodes, and "
            "this data has no edges between its rows. Leave them out."
        )
    bounds = np.cumsum([overlap, *_shares(sampling_rate, client_num, 1 - overlap)])
    cuts = np.rint(bounds * len(labels)).astype(np.int64)
    common, *own, _ = np.split(rng.permutation(len(labels)), cuts)
    hands = Hands(np.concatenate([nodes, common]) for nodes in own)
    if not isinstance(labels, NodeLabels):
        return hands
    if drop and not overlap:
        logger.info("data.splitter_args: drop_edge has no effect without overlapping_rate.")
    edges = labels.edge_index
    edges = edges[:, (edges[0] < edges[1]) & np.isin(edges, common).all(0)]
    lost = rng.permutation(edges, axis=1)[:, : round(drop * edges.shape[1])]
    hands.dropped = np.array_split(lost, client_num, axis=1)
    return hands


def _share(name: str, value: Any) -> float:
    if (share := number_arg(name, value, zero_allowed=True)) > 1:
        raise ConfigError(f"data.splitter_args: {name} is a share from 0 to 1, not {value!r}.")
    return share


def _shares(given: Any, client_num: int, rest: float) -> list[float]:
    if given is None or given == "":
        return [rest / client_num] * client_num
    try:
        texts = given if isinstance(given, list | tuple) else str(given).split(",")
        shares = [_share("sampling_rate", float(text)) for text in texts]
    except (TypeError, ValueError):
        shares = []
    if len(shares) != client_num or sum(shares) > rest + 1e-6:
        raise ConfigError(
            f"data.splitter_args: sampling_rate must have a share for each of the {client_num} "
            f"clients, with commas between and a sum of at most {rest:g}, not {given!r}."
        )
    return shares
