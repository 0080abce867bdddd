"""Searchers that ignore results. Their k-th suggestion depends only on the seed and on k."""

import sys
from typing import Any

import numpy as np

from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space


class RandomSearcher(Searcher):
    """Independent draws, uniform on each key's own scale."""

    suggestions_at_once = sys.maxsize

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__()
        self.space = space
        self._rng = np.random.default_rng(seed)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        return self.space.sample(self._rng)


class SobolSearcher(Searcher):
    """A scrambled Sobol sequence, which covers the space more evenly than independent draws."""

    suggestions_at_once = sys.maxsize

    def __init__(self, space: Space, seed: int) -> None:
        from scipy.stats import qmc

        super().__init__()
        self.space = space
        self._sequence = qmc.Sobol(max(len(space), 1), seed=np.random.default_rng(seed))

    def suggest(self, trial_id: str) -> dict[str, Any]:
        return self.space.from_unit(self._sequence.random(1)[0, : len(self.space)])
