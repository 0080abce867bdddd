"""Ruling candidates out untrained, by costs that are known beforehand."""

import math
from dataclasses import dataclass

from fedhpo.errors import InputError
from fedhpo.metrics.costs import is_cost
from fedhpo.trials.objectives import Objectives
from fedhpo.trials.work import Runner, Stage


@dataclass(frozen=True)
class Screen:
    """Holds a course's least costs against the constraints."""

    objectives: Objectives
    runner: Runner

    def excessive_costs(self, stages: tuple[Stage, ...], rounds: int) -> dict[str, float]:
        """The least costs of a course, if they break a constraint; else nothing."""
        if not any(is_cost(c.name) and c.high < math.inf for c in self.objectives.constraints):
            return {}
        try:
            least = self.runner.least_costs(stages, rounds)
        except InputError:  # which fails its trials, with the cause
            return {}
        return least if self.objectives.excess(least) else {}
