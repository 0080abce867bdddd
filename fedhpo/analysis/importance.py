"""Which params mattered: a stepwise analysis of variance of the groups' standings.

Standings, not scores, are explained, so that one huge loss cannot drown the rest and a diverged
group simply comes last. Optuna's evaluators are not used because importing them and fitting their
forests takes longer than a small search.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.wording import is_number
from fedhpo.trials.ledger import Ledger

MIN_GROUPS = 4
_MAX_GROUPS = 2000
_MAX_LEVELS = 20
_MAX_PAIRED = 8
_TINY = 1e-9

Terms = dict[tuple[str, ...], np.ndarray]  # the keys of an effect -> [groups, columns]


def importances(experiment: Experiment) -> dict[str, float]:
    """Each param's share of what is explained, largest first; empty with too few results."""
    standings = _standings(experiment.ledger)
    numbers = sorted(standings)
    if len(numbers) > _MAX_GROUPS:  # not every k-th, which could follow the period of a grid
        numbers = np.random.default_rng(0).choice(numbers, _MAX_GROUPS, replace=False).tolist()
    if len(numbers) < MIN_GROUPS:
        return {}
    params = [experiment.groups[number].params for number in numbers]
    fit = _Fit(np.array([standings[number] for number in numbers]))
    bases = {key: _basis(params, key) for key in experiment.searched}
    varied = {key: basis for key, basis in bases.items() if basis.shape[1]}
    alone = {key: fit.gain(basis)[0] for key, basis in varied.items()}
    credit = fit.take({(key,): basis for key, basis in varied.items()}, hurdle=1.0)
    paired = sorted(varied, key=lambda key: -alone[key])[:_MAX_PAIRED]
    pairs: Terms = {
        (a, b): (varied[a][:, :2, None] * varied[b][:, None, :2]).reshape(len(params), -1)
        for a, b in itertools.combinations(paired, 2)
    }
    # There are many pairs, so one must do far better than chance to be believed.
    credit |= fit.take(pairs, hurdle=4.0 + math.log(len(pairs) or 1))
    shares = dict.fromkeys(bases, 0.0)
    for keys, explained in (credit or {(key,): gain for key, gain in alone.items()}).items():
        for key in keys:
            shares[key] += explained / len(keys)
    total = sum(shares.values())
    if total < _TINY:
        return {}
    return {key: shares[key] / total for key in sorted(shares, key=lambda key: -shares[key])}


def _standings(ledger: Ledger) -> dict[int, float]:
    """Each group's place, in (0, 1), among those that were first scored at the same round.

    So a Hyperband bracket or a PBT generation gets no credit for starting later.
    """
    first = {number: round for _, number, round, _ in reversed(ledger.timeline)}
    sign = -1 if ledger.larger_better else 1
    rivals: dict[int, dict[int, tuple[float, ...]]] = {}
    for group in ledger.groups:
        if group.number in first:
            scored = math.isfinite(group.score)
            standing = (group.failed, -group.round, sign * group.score) if scored else (math.inf,)
            rivals.setdefault(first[group.number], {})[group.number] = standing
    return {
        number: place
        for standings in rivals.values()
        if len(standings) > 1
        for number, place in zip(standings, _places(list(standings.values())), strict=True)
    }


def _places(values: Sequence[Any]) -> np.ndarray:
    """Ranks within (0, 1); equal values share their mean rank."""
    order = {value: index for index, value in enumerate(sorted(set(values)))}
    levels = np.array([order[value] for value in values])
    counts = np.bincount(levels)
    return ((counts.cumsum() - counts / 2) / len(values))[levels]


def _basis(params: list[dict[str, Any]], key: str) -> np.ndarray:
    """[groups, columns]: smooth waves over a number's rank, or a column for each choice.

    Where a conditional param is inactive the columns are 0, which leaves its parent the credit.
    """
    active = np.array([key in one for one in params])
    values = [one[key] for one in params if key in one]
    if values and all(map(is_number, values)):
        waves = min(len(set(values)) - 1, max(2, len(values) // 6), 6)
        columns = np.cos(np.pi * np.outer(_places(values), np.arange(1, waves + 1)))
    else:
        _, levels, counts = np.unique(
            [repr(value) for value in values], return_inverse=True, return_counts=True
        )
        common = np.argsort(-counts, kind="stable")[: min(len(counts) - 1, _MAX_LEVELS)]
        columns = (levels[:, None] == common).astype(float)
    basis = np.zeros((len(params), columns.shape[1]))
    if columns.size:
        basis[active] = columns - columns.mean(axis=0)
    return basis


class _Fit:
    """A least-squares fit that grows by one effect at a time."""

    def __init__(self, target: np.ndarray) -> None:
        self.residual = target - target.mean()  # [groups]
        self.span = np.full((len(target), 1), len(target) ** -0.5)  # [groups, columns], orthonormal

    def gain(self, basis: np.ndarray) -> tuple[float, np.ndarray]:
        """The sum of squares that `basis` would explain, and the directions that it would add."""
        fresh = basis - self.span @ (self.span.T @ basis)
        sizes, axes = np.linalg.eigh(fresh.T @ fresh)
        kept = sizes > _TINY
        directions = fresh @ axes[:, kept] / np.sqrt(sizes[kept])
        return float(np.square(self.residual @ directions).sum()), directions

    def take(self, terms: Terms, hurdle: float) -> dict[tuple[str, ...], float]:
        """Add the terms whose F ratio passes `hurdle`, best first, with their gain over chance."""
        credit: dict[tuple[str, ...], float] = {}
        while terms and (left := float(self.residual @ self.residual)) > _TINY:
            offers = {}
            for keys, basis in terms.items():
                gain, directions = self.gain(basis)
                width = directions.shape[1]
                free = len(self.residual) - self.span.shape[1] - width
                chance = width * max(left - gain, 0.0) / free if free > 0 else math.inf
                if gain > hurdle * chance + _TINY:
                    offers[keys] = (gain - chance, directions)
            if not offers:
                break
            best = max(offers, key=lambda keys: offers[keys][0])
            credit[best], directions = offers[best]
            self.residual = self.residual - directions @ (self.residual @ directions)
            self.span = np.hstack([self.span, directions])
            terms = {keys: basis for keys, basis in terms.items() if keys != best}
        return credit
