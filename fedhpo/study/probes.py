"""Probes: short courses that give one score. They get a journal line, and no folder or row."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.accounting import merged
from fedhpo.errors import RunError
from fedhpo.store.encoding import to_json
from fedhpo.trials.group import as_score
from fedhpo.trials.work import Job, Outcome, Params, Stage


@dataclass(frozen=True)
class Probe:
    """A short course for `Study.probe`, which runs it once for each repeat.

    Args:
        params: Config values, by dotted key.
        clients: The names of the only clients that train and are scored; None is all.
        rounds: How many it trains. With 0, the weights are scored as they are.
        after_round: The round that `checkpoints` were taken at.
        checkpoints: For each repeat, the state to start from, as `Study.checkpoints` gives them.
    """

    params: Params
    clients: Sequence[str] | None = None
    rounds: int = 1
    after_round: int = 0
    checkpoints: Sequence[Path | None] = ()


def jobs_of(probe: Probe, repeats: Sequence[int]) -> list[Job]:
    """A job for each repeat."""
    stages = (Stage(0, 0, probe.params, None if probe.clients is None else tuple(probe.clients)),)
    starts = zip(repeats, probe.checkpoints or [None] * len(repeats), strict=True)
    return [Job("probe", repeat, stages, probe.after_round, start) for repeat, start in starts]


def key_of(job: Job, rounds: int) -> str | None:
    """What an extension knows a probe's job by; None if it starts from a checkpoint."""
    if job.round or job.checkpoint:
        return None
    stage = job.stages[0]
    asked = to_json([sorted(stage.params.items()), stage.clients, job.repeat, rounds])
    return hashlib.blake2b(asked, digest_size=8).hexdigest()


def summed_up(
    outcomes: list[Outcome], jobs: list[Job], rounds: int, repeats: int, metric: str
) -> dict[str, Any]:
    """Each probe's mean score, which is not finite if any repeat's is not, and what all cost."""
    if all(outcome.status == "failed" for outcome in outcomes):
        raise RunError(f"The search stopped because its probes raised:\n{outcomes[0].error}")
    scores = [as_score(o.results[-1][metric]) if o.results else math.nan for o in outcomes]
    reused = sum(outcome.restored for outcome in outcomes)
    optional = {"reused": reused, "noised": merged(part for o in outcomes for part in o.noised)}
    return {name: value for name, value in optional.items() if value} | {
        "scores": [sum(scores[k : k + repeats]) / repeats for k in range(0, len(scores), repeats)],
        "errors": sorted({outcome.error for outcome in outcomes if outcome.error}),
        "rounds": sum(o.round - job.round for o, job in zip(outcomes, jobs, strict=True)) - reused,
        "client_updates": sum(outcome.client_updates for outcome in outcomes),
        "local_steps": sum(outcome.local_steps for outcome in outcomes),
        "jobs": {
            key: (outcome.round, score)
            for job, outcome, score in zip(jobs, outcomes, scores, strict=True)
            if outcome.status != "failed" and (key := key_of(job, rounds))
        },
    }
