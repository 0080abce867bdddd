"""Expected improvement (Jones et al. 1998), under a Gaussian process or a random forest."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fedhpo.search.model_based import Evidence, ModelSearcher
from fedhpo.search.process import likeliest_process
from fedhpo.search.space import nearest_points
from fedhpo.trials.work import Params

Predictor = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # features -> mean, deviation

_SPREAD, _LEADS, _NEIGHBOURS = 400, 5, 30
_STEPS = (0.15, 0.05, 0.015)  # of the local search, in the unit cube
_WORST = 5.0  # about 150 times the lower quartile's gap to the best


def robust_losses(losses: np.ndarray) -> np.ndarray:
    """Standardised losses in which a runaway one is merely bad, and a failure a little worse.

    They are the capped logarithm of the gap to the best, in units of the gaps' lower quartile.
    """
    finite = np.isfinite(losses)
    gaps = losses[finite] / 2 - losses[finite].min() / 2  # halved, as a gap may overflow
    unit = np.quantile(gaps[gaps > 0], 0.25, method="lower") if gaps.any() else 1.0
    with np.errstate(over="ignore"):
        logs = np.minimum(np.log1p(gaps / unit), _WORST)
    values = np.full(len(losses), logs.max() + 0.5)
    values[finite] = logs
    return (values - values.mean()) / (values.std() or 1.0)


def expected_improvement(mean: np.ndarray, deviation: np.ndarray, best: float) -> np.ndarray:
    """The mean of max(best - y, 0) for a normal y."""
    from scipy.special import ndtr

    deviation = np.maximum(deviation, 1e-9)
    z = (best - mean) / deviation
    return deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))


class ImprovementSearcher(ModelSearcher):
    """Maximises expected improvement by random draws, then a local search around the best."""

    def _fit(
        self, x: np.ndarray, y: np.ndarray, pending: np.ndarray, rng: np.random.Generator
    ) -> tuple[Predictor, float]:
        """A model that allows for the pending points, and the value to improve on."""
        raise NotImplementedError

    def _proposals(self, evidence: Evidence, rng: np.random.Generator) -> Iterator[Params]:
        return (self.space.from_unit(unit) for unit in self._candidates(evidence, rng))

    def _candidates(self, evidence: Evidence, rng: np.random.Generator) -> np.ndarray:
        """[candidates, keys] in the unit cube, the most promising first."""
        x, y = self._features(evidence.points), robust_losses(evidence.losses)
        predict, best = self._fit(x, y, self._features(evidence.pending), rng)
        keys = len(self.space)
        leads = np.nan_to_num(evidence.points[np.argsort(y, kind="stable")[:_LEADS]], nan=0.5)
        units, gains = np.empty((0, keys)), np.empty(0)  # [candidates, keys], [candidates]
        for step in _STEPS:
            near = np.repeat(leads, _NEIGHBOURS, axis=0)
            near += step * rng.standard_normal(near.shape)
            # A small step never reaches another choice, so some keys are drawn anew.
            new = np.where(rng.random(near.shape) < 0.2 / keys, rng.random(near.shape), near)
            if not len(units):
                new = np.vstack([new, rng.random((_SPREAD, keys))])
            points = nearest_points(self.space, new)
            gains = np.r_[gains, expected_improvement(*predict(self._features(points)), best)]
            units = np.vstack([units, new.clip(0.0, 1.0)])
            order = np.argsort(-gains, kind="stable")
            leads = units[order[:_LEADS]]
        return units[order]

    def _features(self, points: np.ndarray) -> np.ndarray:
        """[points, features]: a column for a range or for rising numbers, else one a choice."""
        columns = []
        for dimension, units in zip(self.space.dimensions.values(), points.T, strict=True):
            choices = list(dimension.choices or ())
            if all(type(c) in (int, float) for c in choices) and choices == sorted(choices):
                columns.append(np.nan_to_num(units, nan=0.5))
            else:
                columns += [np.floor(units * len(choices)) == k for k in range(len(choices))]
            if dimension.conditional:
                columns.append(np.isnan(units))
        return np.column_stack(columns).astype(float)


class GpSearcher(ImprovementSearcher):
    """A Matérn 5/2 process with a length scale for each feature, and fitted noise."""

    # The results that the kernel was last fitted to, which the members of a batch share.
    _fitted: tuple[bytes, Any] = (b"", None)

    def _fit(
        self, x: np.ndarray, y: np.ndarray, pending: np.ndarray, rng: np.random.Generator
    ) -> tuple[Predictor, float]:
        if self._fitted[0] != (results := x.tobytes() + y.tobytes()):
            process = likeliest_process(x, y)
            white = process.whitening(x)
            self._fitted = results, (process, white.T @ (white @ y))
        process, weights = self._fitted[1]
        # Pending points are believed to score their mean, which leaves little to gain near them.
        everywhere = np.vstack([x, pending])
        means = process.between(everywhere, x) @ weights
        white = process.whitening(everywhere)
        whitened = white @ np.r_[y, means[len(y) :]]

        def predict(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            cross = process.between(features, everywhere) @ white.T  # [features, points]
            variance = process.variance - np.einsum("ij,ij->i", cross, cross)
            return cross @ whitened, np.sqrt(np.maximum(variance, 0.0))

        return predict, means.min()


class ForestSearcher(ImprovementSearcher):
    """A random forest whose trees' spread is the uncertainty, as in SMAC (Hutter et al. 2011)."""

    def _fit(
        self, x: np.ndarray, y: np.ndarray, pending: np.ndarray, rng: np.random.Generator
    ) -> tuple[Predictor, float]:
        from sklearn.ensemble import ExtraTreesRegressor

        # Random cuts make the trees disagree between results, where the best cuts would not.
        forest = ExtraTreesRegressor(24, random_state=int(rng.integers(2**32)))
        # Pending points are taken to be middling, which sends a batch's members apart.
        forest.fit(np.vstack([x, pending]), np.r_[y, np.full(len(pending), np.median(y))])

        def predict(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            votes = np.array([tree.predict(features) for tree in forest.estimators_])
            return votes.mean(axis=0), votes.std(axis=0)

        return predict, y.min()
