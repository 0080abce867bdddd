"""The policy of `cem`: a Gaussian on the unit cube for each stretch of a course."""

import math

import numpy as np

FIRST_STD = 0.3
# A few elites would let a deviation collapse before its mean has arrived.
FIRST_LEAST_STD, LAST_LEAST_STD = 0.15, 0.05
HALF_PARTED = 10  # episodes for each number of a schedule, after which half its noise is its own


class SchedulePolicy:
    """The stretches share one draw at first, and part as episodes are played.

    A few episodes can place one value for each key, but not one for each key and stretch.
    """

    def __init__(self, stretches: int, keys: int) -> None:
        self.mean = np.full((stretches, keys), 0.5)
        self._std = np.full_like(self.mean, FIRST_STD)
        self._played = 0

    @property
    def parted(self) -> float:
        """The share of a draw's variance that each stretch has for itself."""
        return self._played / (self._played + HALF_PARTED * max(self.mean.size, 1))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The actions of so many episodes: [episodes, stretches, keys]."""
        if not self._played:
            self._played = count
            return self._spread(count, rng)
        shared = rng.standard_normal((count, 1, self.mean.shape[1]))
        own = rng.standard_normal((count, *self.mean.shape))
        noise = math.sqrt(1 - self.parted) * shared + math.sqrt(self.parted) * own
        self._played += count
        return (self.mean + self._std * noise).clip(0, 1)

    def _spread(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A Latin hypercube of constant schedules. A Gaussian would seldom reach a range's ends."""
        stretches, keys = self.mean.shape
        parts = rng.permuted(np.tile(np.arange(count), (keys, 1)), axis=1).T
        units = (parts + rng.random((count, keys))) / count
        return np.repeat(units[:, None], stretches, axis=1)

    def refit(self, elite: np.ndarray) -> None:
        """Move to the best episodes' actions."""
        least = FIRST_LEAST_STD + self.parted * (LAST_LEAST_STD - FIRST_LEAST_STD)
        # Spread around the old mean, so that it stays wide while the mean is on the move.
        self._std = np.sqrt(np.mean((elite - self.mean) ** 2, axis=0)).clip(least, FIRST_STD)
        self.mean = elite.mean(axis=0)
