"""The server's side. It is given omegas, and never a client's points or scores."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedhpo import accounting


class Relay:
    """Hands each target the omegas of its peers, in random order and each at most once."""

    def __init__(self, omegas: np.ndarray, peers: Sequence[int], seed: list[int]) -> None:
        self._omegas, self._peers, self._seed = omegas, peers, seed  # omegas: [clients, features]
        self._lent: dict[int, int] = defaultdict(int)

    def pooled(self) -> np.ndarray:
        """The mean of the peers' omegas, which is the mean of their functions."""
        return np.asarray(self._omegas[list(self._peers)].mean(axis=0))

    def lend(self, target: int) -> tuple[int, np.ndarray] | None:
        """The next peer and its omega; None once all are used."""
        order = np.random.default_rng([*self._seed, target]).permutation(self._peers)
        unused = order[order != target][self._lent[target] :]
        if not len(unused):
            return None
        self._lent[target] += 1
        return int(unused[0]), self._omegas[unused[0]]


@dataclass(frozen=True)
class Mechanism:
    """The trusted server's subsampled Gaussian mechanism, with q, S, z and P."""

    sample_rate: float
    clip: float
    noise_multiplier: float
    regions: int

    def weights(self, clients: int, step: int) -> np.ndarray:
        """[boxes, clients]. A box favours the clients that began in it, less so from step 11 on."""
        own = np.arange(clients) % self.regions == np.arange(self.regions)[:, None]
        powers = np.exp(np.where(own, np.interp(step, (10, 40), (16, 1)), 1.0))
        return powers / powers.sum(axis=1, keepdims=True)

    def deviations(self, clients: int, step: int) -> np.ndarray:
        """[boxes, 1]: that of the noise on each number of a broadcast."""
        heaviest = self.weights(clients, step).max(axis=1, keepdims=True)
        return np.asarray(self.noise_multiplier * self.clip * heaviest / self.sample_rate)

    def broadcast(self, omegas: np.ndarray, step: int) -> np.ndarray:
        """[clients, features] -> [boxes, features]: each box's noisy mean of the omegas kept.

        Epsilon counts on the noise and on who was kept being secret, so neither has a seed.
        """
        secret, (clients, features) = random.SystemRandom(), omegas.shape
        kept = np.array([secret.random() < self.sample_rate for _ in range(clients)])
        bound = self.clip / math.sqrt(self.regions)
        clipped = omegas / np.maximum(np.linalg.norm(omegas, axis=1, keepdims=True) / bound, 1)
        mean = self.weights(clients, step)[:, kept] @ clipped[kept] / self.sample_rate
        noise = [[secret.normalvariate() for _ in range(features)] for _ in range(self.regions)]
        return mean + self.deviations(clients, step) * np.array(noise)

    def epsilon(self, broadcasts: int, delta: float) -> float:
        """The privacy loss of that many broadcasts, by Rényi differential privacy.

        A client moves each of the P boxes by at most 1 / (z sqrt(P)) deviations of its noise,
        and so all by 1 / z: a broadcast is one Gaussian mechanism on a Poisson sample.
        """
        return accounting.epsilon(self.sample_rate, self.noise_multiplier, broadcasts, delta)
