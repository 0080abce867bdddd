"""`auto` without a prior: a Sobol design, then a Gaussian process on candidates' ranks."""

import math
from collections.abc import Iterator

import numpy as np

from fedhpo.search.improvement import GpSearcher
from fedhpo.search.model_based import Evidence
from fedhpo.search.sampling import SobolSearcher
from fedhpo.search.space import Space, nearest_points
from fedhpo.trials.work import Params


def least_distance(keys: int) -> float:
    """Between a bracket's candidates, as a root mean square. Few keys leave less room."""
    return min(0.15, 0.3 * 8 ** (-1 / keys))


class RankSearcher(GpSearcher):
    """Fits each candidate's rank: how many others beat it at the last round that both reached.

    Halving leaves few scores at the last round, and early ones mislead. A rank uses them all.
    """

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._sobol, self._design = SobolSearcher(space, seed), list[Params]()
        self._ranks: tuple[int, dict[str, float]] = (0, {})  # after so many results

    def _unguided(self) -> Iterator[Params]:
        while len(self._design) <= self._count:  # a replay counts without asking
            self._design.append(self._sobol.suggest(""))
        return iter(self._design[-1:])

    def _candidates(self, evidence: Evidence, rng: np.random.Generator) -> np.ndarray:
        units = super()._candidates(evidence, rng)
        return units[self._apart(nearest_points(self.space, units), evidence)]

    def _apart(self, points: np.ndarray, evidence: Evidence, share: float = 1.0) -> np.ndarray:
        """Under noise, expected improvement would spend a whole bracket on one spot."""
        points = np.nan_to_num(points, nan=0.5)
        apart, least = np.ones(len(points), bool), share * least_distance(len(self.space))
        for pending in np.nan_to_num(evidence.pending, nan=0.5):
            apart &= ((pending - points) ** 2).mean(axis=1) >= least**2
        return apart

    def _comparable(self) -> list[dict[str, float]]:
        results = sum(map(len, self._scores.values()))
        if self._ranks[0] != results or self._vectors:  # whose weights have changed
            self._ranks = results, self._count_defeats()
        return [self._ranks[1]]

    def _count_defeats(self) -> dict[str, float]:
        trials = [trial for trial in self._points if trial in self._told]
        sign, rounds = -1 if self.mode == "max" else 1, sorted(self._scores)
        last = np.zeros(len(trials), int)  # each trial's latest round, as an index
        # [trials, rounds]. One that skipped a round beats those that were dropped there.
        losses = np.full((len(trials), len(rounds)), -math.inf)
        rows = {trial: row for row, trial in enumerate(trials)}
        for column, round in enumerate(rounds):
            scored = [rows[trial] for trial in self._scores[round]]
            losses[scored, column] = [sign * score for score in self._scores[round].values()]
            last[scored] = column
        sound = np.isfinite(losses[np.arange(len(trials)), last])
        beaten = np.zeros(len(trials), int)
        for column, there in enumerate(losses.T):
            # Two trials meet at the round where the first of them ends.
            ended, further = last == column, last > column
            for own, rivals in ((ended, ended | further), (further, ended)):
                own = own & ~np.isnan(there)
                beaten[own] += np.searchsorted(np.sort(there[rivals & sound]), there[own])
        return dict(zip(trials, np.where(sound, sign * beaten, math.nan).tolist(), strict=True))
