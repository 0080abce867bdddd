"""How `auto` cuts a budget into brackets. docs/schedulers.md says how this was chosen."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise

from fedhpo.methods.halving.sha import Bracket

GROWTH = 1.5  # of the round, from one rung to the next
THINNING = 0.9  # candidates fall with this power of the round: 7 in 10 go on
FIRST_COURSES = 6  # the least for the first bracket


@dataclass(frozen=True)
class Recipe:
    """Budgets are in rounds of one repeat, and a course has `rounds` of them."""

    first_share: float  # of the budget
    first_rungs: int
    later_courses: int  # the most for a later bracket
    later_rungs: int

    def brackets(self, budget: int, rounds: int) -> list[Bracket]:
        """Brackets that cost at most `budget` together."""
        share = max(int(budget * self.first_share), FIRST_COURSES * rounds)
        if budget - share < 2 * rounds:  # too little for a model's proposals to compete
            return [fit_bracket(budget, _rungs(rounds, self.first_rungs))]
        first = fit_bracket(share, _rungs(rounds, self.first_rungs))
        return [first, *self.later_brackets(budget - first.rounds, rounds)]

    def later_brackets(self, budget: int, rounds: int) -> list[Bracket]:
        """Equal ones; none if `budget` is less than a course."""
        count = math.ceil(budget / (self.later_courses * rounds)) if budget >= rounds else 0
        brackets = []
        for left in range(count, 0, -1):
            brackets.append(fit_bracket(budget // left, _rungs(rounds, self.later_rungs)))
            budget -= brackets[-1].rounds
        return brackets


# The better the proposals, the less they differ, and the later they can be told apart.
WITHOUT_PRIOR, WITH_PRIOR = Recipe(1 / 2, 7, 6, 4), Recipe(1 / 4, 4, 4, 2)


def fit_bracket(budget: int, rungs: list[int], most: float = math.inf) -> Bracket:
    """The widest bracket that `budget` pays for, with at `most` so many candidates on a rung."""

    def starting(count: int) -> Bracket:
        shares = ((rungs[0] / rung) ** THINNING for rung in rungs)
        return Bracket([int(min(max(round(count * share), 1), most)) for share in shares], rungs)

    counts = range(1, budget + 1)
    bracket = starting(bisect_right(counts, budget, key=lambda count: starting(count).rounds))
    sizes = bracket.sizes
    for k, (start, rung) in enumerate(pairwise([0, *rungs])):  # what the rounding has left
        if bracket.rounds + rung - start <= budget and sizes[k] < (sizes[k - 1] if k else most):
            sizes[k] += 1
    return bracket


def _rungs(rounds: int, count: int) -> list[int]:
    return sorted({max(round(rounds / GROWTH**k), 1) for k in range(count)})
