"""Which clients take part in a round."""

from dataclasses import dataclass, field

import numpy as np

from fedhpo.engines.streams import Purpose, generator


@dataclass(frozen=True)
class Pool:
    """The clients that a course may use, as sorted indices. Trials that share one share a draw."""

    only: tuple[str, ...]  # federate.only_clients
    members: np.ndarray = field(compare=False)
    trainable: np.ndarray = field(compare=False)  # the members with training rows
    scorable: np.ndarray = field(compare=False)  # those with rows in the split of `hpo.metric`


def draw(
    clients: np.ndarray, count: int, seed: int, repeat: int, purpose: Purpose, round: int
) -> np.ndarray:
    """`count` of `clients` without replacement, sorted, at a cost that follows `count`."""
    if count >= len(clients):
        return clients
    rng = generator(seed, repeat, purpose, round)
    return clients[np.sort(rng.choice(len(clients), count, replace=False, shuffle=False))]
