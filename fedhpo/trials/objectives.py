"""Ranking under `hpo.objectives` and `hpo.constraints`, as in NSGA-II (Deb et al. 2002)."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedhpo.config.sections.objectives import known_mode, parts_of
from fedhpo.metrics.costs import BYTES_DOWN, BYTES_UP, LOCAL_STEPS, SECONDS, is_cost
from fedhpo.trials.group import Group, rank

Values = Mapping[str, float]  # by a metric's full name
_BY_THE_ROUND = (BYTES_UP, BYTES_DOWN, LOCAL_STEPS, SECONDS)
_ROUNDING = 1e-12  # of a bound: a mean that equals it may come out a bit beyond


@dataclass(frozen=True)
class Constraint:
    """The range in which a metric must lie."""

    name: str
    low: float = -math.inf
    high: float = math.inf

    def violation(self, value: float) -> float:
        """How far `value` lies outside, as a share of the bound; infinite for a NaN."""
        if math.isnan(value):
            return math.inf
        bound = min(max(value, self.low), self.high)
        share = 0.0 if value == bound else abs(value - bound) / (abs(bound) or 1.0)
        return share if share > _ROUNDING else 0.0


@dataclass(frozen=True)
class Objectives:
    """What a search is after. It is false if that is only the best `metric`."""

    metric: str = ""
    larger_better: bool = False
    modes: tuple[tuple[str, str], ...] = ()  # of `hpo.objectives`, which may be empty
    constraints: tuple[Constraint, ...] = ()

    @classmethod
    def of(cls, hpo: Mapping[str, Any]) -> "Objectives":
        """Those of a checked `hpo` section, which may be older than the keys."""
        written = map(parts_of, hpo.get("objectives", ()))
        modes = tuple((name, mode or str(known_mode(name))) for name, mode in written)
        constraints = tuple(
            Constraint(name, bound.get("min", -math.inf), bound.get("max", math.inf))
            for name, bound in hpo.get("constraints", {}).items()
        )
        return cls(hpo["metric"], hpo["larger_better"], modes, constraints)

    def __bool__(self) -> bool:
        return bool(self.modes or self.constraints)

    @property
    def aims(self) -> dict[str, str]:
        """The mode of each objective, or else of the metric. The first names the winner."""
        return dict(self.modes) or {self.metric: "max" if self.larger_better else "min"}

    @property
    def names(self) -> list[str]:
        """The metrics of `aims`, and then those of the constraints; none without either key."""
        constrained = (constraint.name for constraint in self.constraints)
        return list(dict.fromkeys([*self.aims, *constrained])) if self else []

    @property
    def follow_metric(self) -> bool:
        """Whether the metric alone orders the groups that keep the constraints."""
        return list(self.aims) == [self.metric]

    def violation(self, values: Values) -> float:
        """The sum over the constraints; 0 if all are kept."""
        return sum((c.violation(values.get(c.name, math.nan)) for c in self.constraints), 0.0)

    def excess(self, least: Values) -> float:
        """The violation that is certain if these costs are at `least` so high."""
        above = (c for c in self.constraints if least.get(c.name, -math.inf) > c.high)
        return sum((constraint.violation(least[constraint.name]) for constraint in above), 0.0)

    def losses(self, values: Values) -> list[float]:
        """The objectives, such that smaller is better. Costs span decades, and count by those."""
        losses = []
        for name, mode in self.aims.items():
            value = values.get(name, math.nan)
            loss = math.asinh(value) if is_cost(name) else value
            losses.append(-loss if mode == "max" else loss)
        return losses

    def judge(self, group: Group) -> None:
        """Give a group that has been scored its values and its violation."""
        means = group.metrics | {self.metric: group.score}
        group.values = {name: means.get(name, math.nan) for name in self.names}
        group.violation = self.violation(group.values)

    def outlook(self, group: Group, full: int) -> float:
        """The violation of a group, if its costs go on growing as they have up to round `full`."""
        if not 0 < group.round < full or all(trial.status != "ok" for trial in group.settled):
            return group.violation
        growth = dict.fromkeys(_BY_THE_ROUND, full / group.round)
        return self.violation({n: value * growth.get(n, 1) for n, value in group.values.items()})

    def is_scored(self, group: Group) -> bool:
        """Whether its score and all its objectives are finite."""
        return all(map(math.isfinite, [group.score, *self.losses(group.values)]))

    def rank(
        self, groups: Iterable[Group], full: int, steadier: Mapping[Any, float] | None = None
    ) -> list[Group]:
        """Best first: keeping the constraints, then trained further, then fewer failed repeats.

        Only groups that are alike in those are compared. A course has `full` rounds, and a
        group's entry in `steadier` takes the place of its score.
        """
        alike, unscored = defaultdict(list), []
        for group in groups:
            if self.is_scored(group):
                alike[self.outlook(group, full) > 0, -group.round, group.failed].append(group)
            else:
                unscored.append(group)
        ranked = []
        for _, peers in sorted(alike.items()):
            ranked += self._compared(peers, full, steadier or {})
        unscored = rank(unscored, self.larger_better)
        return ranked + sorted(unscored, key=lambda group: group.violation)

    def _compared(
        self, groups: list[Group], full: int, steadier: Mapping[Any, float]
    ) -> list[Group]:
        def losses(group: Group) -> list[float]:
            score = steadier.get(group, group.score)
            return [self.outlook(group, full), *self.losses({**group.values, self.metric: score})]

        # The score and then the age break ties.
        groups = sorted(rank(groups, self.larger_better, steadier), key=losses)
        points = np.array([losses(group) for group in groups])
        if not points[0, 0]:
            points = points[:, 1:]
        elif groups[0].round >= full:
            return groups
        # Half way, a bound on a score may yet be met. Coming near it is one more objective then.
        return [groups[index] for index in by_fronts(points)]

    def finalists(self, groups: Iterable[Group]) -> list[Group]:
        """The scored groups that were trained furthest. Only these can win."""
        scored = [group for group in groups if self.is_scored(group)]
        furthest = max((group.round for group in scored), default=0)
        return [group for group in scored if group.round == furthest]

    def front(self, groups: Iterable[Group]) -> list[Group]:
        """The finalists that keep the constraints and that no other dominates, the winner first."""
        kept = [group for group in self.finalists(groups) if not group.violation]
        fewest = min((group.failed for group in kept), default=0)
        kept = rank((group for group in kept if group.failed == fewest), self.larger_better)
        kept.sort(key=lambda group: self.losses(group.values))
        depths = front_numbers([self.losses(group.values) for group in kept])
        return [group for group, depth in zip(kept, depths, strict=True) if not depth]


def front_numbers(points: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
    """For each of [points, objectives]: 0 if none dominates it, 1 if only those do, and so on."""
    if len(points) < 2:
        return np.zeros(len(points), int)
    # Ranks keep the order of each column, and are finite.
    ranks = [np.unique(column, return_inverse=True)[1] for column in np.transpose(points)]
    if len(ranks) == 1:
        return ranks[0]
    import moocore

    depths = moocore.pareto_rank(np.column_stack(ranks).astype(float))
    return depths - depths.min()


def by_fronts(points: np.ndarray) -> np.ndarray:
    """Indices of `points`, front by front and the least crowded first. Ties keep their order."""
    depths, room = front_numbers(points), np.zeros(len(points))
    for depth in np.unique(depths) if points.shape[1] > 1 else ():
        members = np.flatnonzero(depths == depth)
        distinct, first = np.unique(points[members], axis=0, return_index=True)
        room[members[first]] = _crowding_distances(distinct)  # a twin adds nothing
    return np.lexsort((-room, depths))


def _crowding_distances(front: np.ndarray) -> np.ndarray:
    """The gaps between each point's neighbours, summed over the objectives; infinite at an end."""
    distances = np.full(len(front), np.inf if len(front) < 3 else 0.0)
    for column in np.clip(front.T, -1e300, 1e300):
        order = np.argsort(column, kind="stable")
        if span := column[order[-1]] - column[order[0]]:
            distances[order[1:-1]] += (column[order[2:]] - column[order[:-2]]) / span
            distances[order[[0, -1]]] = np.inf
    return distances
