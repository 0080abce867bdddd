"""Trains variants of a search's config in a scratch folder, with the repeats of its winner."""

import math
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedhpo.course.runner import FederatedRunner
from fedhpo.course.trained import Trained
from fedhpo.errors import InputError
from fedhpo.trials.group import as_score
from fedhpo.trials.work import Job, Outcome, Stage

Stages = tuple[Stage, ...]


@dataclass(frozen=True)
class Reached:
    """All repeats of one candidate, which have a finite score after some round."""

    runner: FederatedRunner
    index: int  # of the candidate
    jobs: Sequence[Job]  # each with its checkpoint, which is gone once the next one is asked for
    outcomes: Sequence[Outcome]

    def score(self, metric: str) -> float:
        return float(np.mean([as_score(outcome.scored[metric]) for outcome in self.outcomes]))

    def by_client(self, metric: str, clients: Sequence[str]) -> np.ndarray:
        """A metric such as 'val_acc' for each of `clients`, of which it may score more."""
        tables = [outcome.client_table for outcome in self.outcomes]
        is_asked = np.isin(tables[0]["client"], clients)
        return np.mean([table[metric] for table in tables], 0)[is_asked]

    def models(self) -> list[Trained]:
        checkpoints = [(job, job.checkpoint) for job in self.jobs if job.checkpoint]
        return [self.runner.trained(job.stages, job.repeat, path) for job, path in checkpoints]


def train_candidates(
    runner: FederatedRunner,
    candidates: Sequence[Stages],
    starts: Sequence[Job],
    rounds: Sequence[int],
) -> Iterator[Reached]:
    """Train each candidate from `starts`, a job for each repeat, to each of `rounds` in turn.

    One that the config refuses, or that diverges, is left out from there on.
    """
    cohorts: dict[tuple[Hashable, int], list[int]] = {}
    for index, stages in enumerate(candidates):
        try:
            cohorts.setdefault(runner.cohort(replace(starts[0], stages=stages)), []).append(index)
        except InputError:
            continue
    for (_, limit), members in cohorts.items():
        size = max(limit // len(starts), 1)
        for first in range(0, len(members), size):
            with tempfile.TemporaryDirectory(prefix="fedhpo-") as scratch:
                live = {
                    index: [
                        replace(job, stages=candidates[index], logdir=Path(scratch, f"{index}_{k}"))
                        for k, job in enumerate(starts)
                    ]
                    for index in members[first : first + size]
                }
                yield from _advance(runner, live, rounds)


def _advance(
    runner: FederatedRunner, live: dict[int, list[Job]], rounds: Sequence[int]
) -> Iterator[Reached]:
    for round in rounds:
        ended = iter(runner.advance([job for jobs in live.values() for job in jobs], round))
        for index, jobs in list(live.items()):
            outcomes = [next(ended) for _ in jobs]
            if any(outcome.status not in ("ok", "stopped") for outcome in outcomes):
                del live[index]
                continue
            live[index] = [
                replace(
                    job,
                    round=own.round,
                    checkpoint=Path(job.logdir or "", own.checkpoints[own.round]),
                )
                for job, own in zip(jobs, outcomes, strict=True)
            ]
            yield Reached(runner, index, live[index], outcomes)


def signed(score: float | np.ndarray, larger_better: bool) -> np.ndarray:
    """Larger is better, and a score that is not finite is the worst."""
    return np.where(np.isfinite(score), score if larger_better else -score, -math.inf)
