"""The built-in splitters: `fn(labels, client_num, rng, **args)` gives each client's rows.

`labels` are class indices [rows], or regression targets ([rows] if there is one).
"""

import numpy as np

from fedhpo.data.settings import count_arg, number_arg
from fedhpo.errors import DataError

_TARGET_BINS = 10
_ROWS_FOR_ALL_SPLITS = 3
_CHUNK = 50


def iid(labels: np.ndarray, client_num: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Random shares of equal size."""
    return np.array_split(rng.permutation(len(labels)), client_num)


def lda(
    labels: np.ndarray, client_num: int, rng: np.random.Generator, alpha: float = 0.5
) -> list[np.ndarray]:
    """Each class is dealt out in Dirichlet(alpha) shares (Yurochkin et al. 2019).

    Clients that end up nearly empty take rows from the largest. Drawing again until none is empty,
    as is common, may never end.
    """
    alpha = number_arg("alpha", alpha)
    if labels.dtype.kind == "f":
        target = _first_target(labels)
        edges = np.quantile(target, np.linspace(0, 1, _TARGET_BINS + 1)[1:-1])
        labels = np.searchsorted(edges, target)
    order = _by_label(labels, rng)
    owners = np.empty(len(labels), np.int64)
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        cuts = rng.dirichlet(np.full(client_num, alpha)).cumsum()[:-1] * len(rows)
        owners[rows] = np.searchsorted(cuts, np.arange(len(rows)) + 0.5)
    order = order[np.argsort(owners[order], kind="stable")]
    sizes = np.bincount(owners, minlength=client_num)
    return _fill_up(np.split(order, sizes.cumsum()[:-1]))


def shard(
    labels: np.ndarray, client_num: int, rng: np.random.Generator, shards_per_client: int = 2
) -> list[np.ndarray]:
    """Rows are sorted by label and cut into shards, dealt at random (McMahan et al. 2017)."""
    count = count_arg("shards_per_client", shards_per_client) * client_num
    if count > len(labels):
        raise DataError(
            f"{client_num} clients with {shards_per_client} shards each need {count} rows, and "
            f"there are {len(labels)}. Lower federate.client_num or shards_per_client."
        )
    shards = np.array_split(_by_label(_first_target(labels), rng), count)
    hands = rng.permutation(count).reshape(client_num, -1)
    return [np.concatenate([shards[index] for index in hand]) for hand in hands]


def rand_chunk(labels: np.ndarray, client_num: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each client gets up to 50 rows, and each other row goes to a random client (FederatedScope).

    The rows are shuffled first, as they are there, since sets such as PROTEINS are sorted by class.
    """
    chunks = np.arange(client_num).repeat(min(_CHUNK, len(labels) // client_num))
    owners = np.concatenate([chunks, rng.integers(client_num, size=len(labels) - len(chunks))])
    return np.split(rng.permutation(len(labels)), np.bincount(owners).cumsum()[:-1])


def _first_target(labels: np.ndarray) -> np.ndarray:
    return labels.reshape(len(labels), -1)[:, 0]


def _by_label(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


def _fill_up(parts: list[np.ndarray]) -> list[np.ndarray]:
    least = min(_ROWS_FOR_ALL_SPLITS, sum(map(len, parts)) // len(parts))
    donors = sorted(range(len(parts)), key=lambda client: len(parts[client]))
    for client in range(len(parts)):
        while (missing := least - len(parts[client])) > 0:
            rows = parts[donors[-1]]
            kept = max(len(rows) - missing, least)
            parts[donors[-1]] = rows[:kept]
            parts[client] = np.concatenate([parts[client], rows[kept:]])
            if kept == least:
                donors.pop()
    return parts
