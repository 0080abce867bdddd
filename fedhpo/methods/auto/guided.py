"""The searcher of `auto`: the prior makes its design, and weighs the model's proposals."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedhpo.methods.auto.prior import Prior
from fedhpo.methods.auto.searcher import RankSearcher
from fedhpo.search.improvement import expected_improvement, robust_losses
from fedhpo.search.model_based import Evidence
from fedhpo.trials.work import Params

_LEADS, _NEIGHBOURS, _STEPS = 4, 120, (0.05, 0.1, 0.2)  # of the search around the best results
_PLAUSIBLE, _ANY = 300, 150  # the prior's likeliest, and plain draws
_APART = 0.5  # of the usual distance between a bracket's candidates, as the brackets are smaller
_TRUST = 10  # after so many results, the prior counts as much as the expected improvement


class _Field(NamedTuple):
    """The candidates from which a bracket is chosen, after these `results`."""

    results: bytes
    candidates: list[Params]
    points: np.ndarray
    features: np.ndarray
    plausibility: np.ndarray


class GuidedSearcher(RankSearcher):
    """A `RankSearcher` whose `prior` counts less with each result (Hvarfner et al. 2022)."""

    prior: Prior | None = None
    _field: _Field | None = None

    @cached_property
    def _priors_design(self) -> Iterator[Params]:
        return self.prior.design() if self.prior else iter(())

    def _unguided(self) -> Iterator[Params]:
        # `suggest` passes over those that it knows, as it does those that a replay has recorded.
        return self._priors_design if self.prior else super()._unguided()

    def _proposals(self, evidence: Evidence, rng: np.random.Generator) -> Iterator[Params]:
        if not self.prior:
            return super()._proposals(evidence, rng)
        results = evidence.points.tobytes() + evidence.losses.tobytes()
        if not self._field or self._field.results != results:
            candidates = self._competing(evidence, self.prior)
            points = np.array([self._point(params) for params in candidates])
            described = self._described(points, self.prior), self.prior.plausibility(candidates)
            self._field = _Field(results, candidates, points, *described)
        field = self._field
        x, pending = (self._described(p, self.prior) for p in (evidence.points, evidence.pending))
        predict, best = self._fit(x, robust_losses(evidence.losses), pending, rng)
        gains = expected_improvement(*predict(field.features), best)
        gains *= field.plausibility ** (_TRUST / len(x)) * self._apart(
            field.points, evidence, _APART
        )
        return (field.candidates[k] for k in np.argsort(-gains, kind="stable"))

    def _competing(self, evidence: Evidence, prior: Prior) -> list[Params]:
        """The neighbours of the best results, any others, and the prior's likeliest."""
        rng, keys = np.random.default_rng([self._seed, len(self._told)]), len(self.space)
        leads = evidence.points[np.argsort(evidence.losses, kind="stable")[:_LEADS]]
        near = np.repeat(np.nan_to_num(leads, nan=0.5), _NEIGHBOURS, axis=0)
        near += rng.choice(_STEPS, (len(near), 1)) * rng.standard_normal(near.shape)
        near = np.where(rng.random(near.shape) < 0.2 / keys, rng.random(near.shape), near)
        drawn = np.vstack([near, rng.random((_ANY, keys))])
        return [*map(self.space.from_unit, drawn), *prior.likeliest(_PLAUSIBLE)]

    def _described(self, points: np.ndarray, prior: Prior) -> np.ndarray:
        """The features of the keys, and two quantities that several keys make together."""
        found = prior.quantities([*map(self.space.from_unit, np.nan_to_num(points, nan=0.5))])
        return np.column_stack([self._features(points), found["distance"] / 2, found["noise"] / 2])
