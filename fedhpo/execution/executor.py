"""Where cohorts are advanced."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from fedhpo.output import losable_output
from fedhpo.trials.work import Job, Outcome, Runner


@dataclass(frozen=True)
class Assignment:
    """One call of a runner's `advance`."""

    jobs: list[Job]
    to_round: int
    seconds: float = float("inf")

    def run(self, runner: Runner, on_rounds: Callable[[int], None] | None = None) -> list[Outcome]:
        """Carry it out."""
        seconds = min(self.seconds, self.jobs[0].deadline - time.time())
        with losable_output():
            return runner.advance(self.jobs, self.to_round, seconds, on_rounds)


def cut(jobs: Iterable[Job], runner: Runner) -> list[list[Job]]:
    """Cohorts, in the order of their first jobs."""
    cohorts: list[list[Job]] = []
    filling: dict[Hashable, list[Job]] = {}
    for job in jobs:
        key, limit = runner.cohort(job)
        if key not in filling or len(filling[key]) >= limit:
            filling[key] = []
            cohorts.append(filling[key])
        filling[key].append(job)
    return cohorts


class Executor(Protocol):
    """Runs tasks, in any order."""

    def run(
        self, queue: deque[Assignment], on_rounds: Callable[[int], None]
    ) -> Iterator[tuple[Assignment, list[Outcome]]]:
        """Yield each task with its outcomes. The caller may add to `queue` meanwhile."""


class InlineExecutor:
    """Runs tasks in this process, one after another."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def run(
        self, queue: deque[Assignment], on_rounds: Callable[[int], None]
    ) -> Iterator[tuple[Assignment, list[Outcome]]]:
        """Yield each task with its outcomes."""
        while queue:
            task = queue.popleft()
            yield task, task.run(self._runner, on_rounds)
