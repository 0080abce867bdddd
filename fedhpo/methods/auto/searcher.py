"""The searcher of `auto`: a design, then a Gaussian process on candidates' ranks."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedhpo.methods.auto.prior import Prior
from fedhpo.search.improvement import GpSearcher, expected_improvement, robust_losses
from fedhpo.search.model_based import Evidence
from fedhpo.search.sampling import SobolSearcher
from fedhpo.search.space import Space, nearest_points
from fedhpo.trials.work import Params

_LEADS, _NEIGHBOURS, _STEPS = 4, 40, (0.05, 0.1, 0.2)  # of the search around the best results
_PLAUSIBLE, _ANY = (
    300,
    150,
)  # the prior's likeliest and plain draws, which compete with those neighbours
_TRUST = 10  # after so many results, the prior counts as much as the expected improvement


def least_distance(keys: int) -> float:
    """Between a bracket's candidates, as a root mean square. Few keys leave less room."""
    return min(0.15, 0.3 * 8 ** (-1 / keys))


class _Field(NamedTuple):
    candidates: list[Params]
    points: np.ndarray
    features: np.ndarray
    plausibility: np.ndarray


class RankSearcher(GpSearcher):
    """Fits each candidate's rank: how many others beat it at the last round that both reached.

    Halving leaves few scores at the last round, and early ones mislead. A rank uses them all.
    With a `prior`, that makes the design, and weighs the proposals less with each result
    (Hvarfner et al. 2022).
    """

    prior: Prior | None = None

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._sobol, self._design = SobolSearcher(space, seed), list[Params]()
        self._ranks: tuple[int, dict[str, float]] = (0, {})  # after so many results
        self._field: tuple[bytes, _Field | None] = (b"", None)  # for these results

    @cached_property
    def _priors_design(self) -> Iterator[Params]:
        return self.prior.design() if self.prior else iter(())

    def _unguided(self) -> Iterator[Params]:
        if self.prior:  # `suggest` passes over those that a replay has recorded
            return self._priors_design
        while len(self._design) <= self._count:  # a replay counts without asking
            self._design.append(self._sobol.suggest(""))
        return iter(self._design[-1:])

    def _proposals(self, evidence: Evidence, rng: np.random.Generator) -> Iterator[Params]:
        if not self.prior:
            return super()._proposals(evidence, rng)
        field = self._field_for(evidence, self.prior)
        x, pending = (self._described(p, self.prior) for p in (evidence.points, evidence.pending))
        predict, best = self._fit(x, robust_losses(evidence.losses), pending, rng)
        gains = expected_improvement(*predict(field.features), best)
        gains *= field.plausibility ** (_TRUST / len(x)) * self._apart(field.points, evidence)
        return (field.candidates[k] for k in np.argsort(-gains, kind="stable"))

    def _field_for(self, evidence: Evidence, prior: Prior) -> "_Field":
        """The candidates of a bracket: plausible ones, any others, and the leaders' neighbours."""
        results = evidence.points.tobytes() + evidence.losses.tobytes()
        if self._field[0] == results and self._field[1]:
            return self._field[1]
        rng = np.random.default_rng([self._seed, len(self._told)])
        leads = evidence.points[np.argsort(evidence.losses, kind="stable")[:_LEADS]]
        near = np.repeat(np.nan_to_num(leads, nan=0.5), _NEIGHBOURS * len(_STEPS), axis=0)
        near += rng.choice(_STEPS, (len(near), 1)) * rng.standard_normal(near.shape)
        near = np.where(
            rng.random(near.shape) < 0.2 / len(self.space), rng.random(near.shape), near
        )
        drawn = np.vstack([near, rng.random((_ANY, len(self.space)))])
        candidates = [*map(self.space.from_unit, drawn), *prior.likeliest(_PLAUSIBLE)]
        points = np.array([self._point(params) for params in candidates])
        features = self._described(points, prior, candidates)
        self._field = results, _Field(candidates, points, features, prior.plausibility(candidates))
        return self._field_for(evidence, prior)

    def _described(
        self, points: np.ndarray, prior: Prior, candidates: list[Params] | None = None
    ) -> np.ndarray:
        """The features of the keys, and the quantities that several keys make together."""
        if candidates is None:
            candidates = [*map(self.space.from_unit, np.nan_to_num(points, nan=0.5))]
        found = prior.quantities(candidates)
        return np.column_stack([self._features(points), found["distance"] / 2, found["noise"] / 2])

    def _candidates(self, evidence: Evidence, rng: np.random.Generator) -> np.ndarray:
        units = super()._candidates(evidence, rng)
        return units[self._apart(nearest_points(self.space, units), evidence)]

    def _apart(self, points: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Under noise, expected improvement would spend a whole bracket on one spot."""
        points = np.nan_to_num(points, nan=0.5)
        apart, least = np.ones(len(points), bool), least_distance(len(self.space))
        for pending in np.nan_to_num(evidence.pending, nan=0.5):
            apart &= ((pending - points) ** 2).mean(axis=1) >= least**2
        return apart

    def _comparable(self) -> list[dict[str, float]]:
        if self._ranks[0] != (results := sum(map(len, self._scores.values()))):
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
