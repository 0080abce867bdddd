"""`early_stop.keep_best`: which evaluation each trial of a cohort is scored at.

Only those at multiples of `eval.freq` are remembered. One at the end of an advance counts until the
trial goes on, so a score does not depend on where a scheduler has paused the course.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from fedhpo.course.scores.early_stop import EarlyStop
from fedhpo.course.state import Best, CourseState
from fedhpo.trials.work import Outcome


class BestSoFar:
    """Follows the trials of one advance, by their places in the cohort at its start."""

    def __init__(self, rule: EarlyStop, metric: str, kept: Sequence[Best | None]) -> None:
        self._rule, self._metric = rule, metric
        self._kept = {job: best for job, best in enumerate(kept) if best}
        self._leading: set[int] = set()  # whose latest evaluation is better, and not remembered

    def _remembered(self, job: int, state: CourseState) -> Best | None:
        """What is remembered of a trial that is now in `state`."""
        if state.progress.kept == math.inf:  # it is scored on other clients by now
            self._kept.pop(job, None)
        return self._kept.get(job)

    def see(self, job: int, now: Best, watched: bool) -> None:
        """Take in an evaluation, before early stopping has."""
        if not self._rule.is_best(now.state.progress, now.result[self._metric]):
            return
        if not watched:
            self._leading.add(job)
            return
        # Views would keep the weights of the whole cohort alive.
        weights = {name: w.clone() for name, w in now.state.weights.items()}
        self._kept[job] = replace(now, state=replace(now.state, weights=weights, policy=None))

    def closed(self, job: int, outcome: Outcome, state: CourseState) -> CourseState:
        """The last `state` with its best. A trial that diverges after that has merely stopped."""
        best = self._remembered(job, state)
        if best and outcome.status == "diverged":
            outcome.status, state = "stopped", replace(best.state, round=state.round)
        return replace(state, best=best, is_best=job in self._leading)
