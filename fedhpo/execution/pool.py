"""Running tasks on workers that may die or hang."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Protocol

from fedhpo.errors import logger
from fedhpo.execution.executor import Assignment
from fedhpo.trials.work import Outcome

TRIES = 3  # of a trial by itself, before it counts as what kills its worker
_POLL_SECONDS = 0.1


class WorkerLostError(Exception):
    """A worker died before it finished its task."""


@dataclass(frozen=True)
class Done:
    """What a worker sends back."""

    outcomes: list[Outcome]
    warnings: list[str]


class Workers(Protocol):
    """Somewhere to run tasks. Each runs its task by `worker.run_task`."""

    @property
    def size(self) -> int:
        """How many tasks can run at once."""

    def submit(self, task: Assignment) -> Future[Done]:
        """Start a task. If its worker dies, the future raises `WorkerLostError`."""

    def started(self, future: Future[Done]) -> bool:
        """Whether the task is past waiting for its worker to start up."""

    def kill(self, future: Future[Done]) -> None:
        """End a task, and its worker if need be."""


@dataclass
class _Running:
    task: Assignment
    losses: int  # of workers, in this task's earlier tries
    since: float | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self.since is None else time.monotonic() - self.since


class PoolExecutor:
    """Retries a lost cohort once as it is, and then trial by trial, to find the one at fault."""

    def __init__(self, workers: Workers, trial_timeout: float) -> None:
        self._workers, self._timeout = workers, trial_timeout or math.inf
        self._seconds: dict[str, float] = defaultdict(float)  # that each trial has had
        self._warned: set[str] = set()

    def run(
        self, queue: deque[Assignment], on_rounds: Callable[[int], None]
    ) -> Iterator[tuple[Assignment, list[Outcome]]]:
        """Yield each task with its outcomes, as it ends."""
        running: dict[Future[Done], _Running] = {}
        losses: dict[int, int] = {}  # by the id of a task that waits for another try
        while queue or running:
            while queue and len(running) < self._workers.size:
                task = queue.popleft()
                running[self._workers.submit(task)] = _Running(task, losses.pop(id(task), 0))
            wait(running, _POLL_SECONDS, FIRST_COMPLETED)
            for future, run in list(running.items()):
                if run.since is None and self._workers.started(future):
                    run.since = time.monotonic()
                if future.done():
                    outcomes = self._collect(future, run, queue, losses)
                elif run.seconds > self._time_left(run.task):
                    self._workers.kill(future)
                    cause = f"The trial ran longer than hpo.trial_timeout, {self._timeout:g} s."
                    outcomes = _isolate(run.task, queue, cause)
                else:
                    continue
                del running[future]
                if outcomes:
                    pairs = zip(outcomes, run.task.jobs, strict=True)
                    on_rounds(sum(outcome.round - job.round for outcome, job in pairs))
                    yield run.task, outcomes

    def _time_left(self, task: Assignment) -> float:
        return self._timeout - max(self._seconds[job.trial_id] for job in task.jobs)

    def _collect(
        self, future: Future[Done], run: _Running, queue: deque[Assignment], losses: dict[int, int]
    ) -> list[Outcome] | None:
        task = run.task
        try:
            done = future.result()
        except WorkerLostError as error:
            if run.losses + 1 >= (TRIES if len(task.jobs) == 1 else 2):
                return _isolate(task, queue, f"The trial killed its worker {TRIES} times: {error}")
            logger.warning("A worker was lost with %s, which runs again.", task.jobs[0].trial_id)
            losses[id(task)] = run.losses + 1
            queue.appendleft(task)
            return None
        for job in task.jobs:
            if job.logdir:  # probes are many trials under one name
                self._seconds[job.trial_id] += run.seconds / len(task.jobs)
        for message in done.warnings:
            if message not in self._warned:
                self._warned.add(message)
                logger.warning(message)
        return done.outcomes


def _isolate(task: Assignment, queue: deque[Assignment], cause: str) -> list[Outcome] | None:
    """Fail a trial that ran by itself; queue those of a cohort one by one."""
    if len(task.jobs) == 1:
        return [Outcome(task.jobs[0].round, "failed", error=cause)]
    queue.extendleft(replace(task, jobs=[job]) for job in reversed(task.jobs))
    return None
