"""Probes: short courses that give one score. They get a journal line, and no folder or row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.errors import RunError
from fedhpo.trials.group import as_score
from fedhpo.trials.work import Job, Outcome, Params, Stage


@dataclass(frozen=True)
class Probe:
    """`rounds` rounds under `params`, for each repeat. No rounds score the weights as they are."""

    params: Params
    clients: tuple[str, ...] | None = None  # only these train and are scored
    rounds: int = 1
    after_round: int = 0
    checkpoints: tuple[Path, ...] = ()  # for each repeat, the state at `after_round`

    def jobs(self, repeats: Sequence[int]) -> list[Job]:
        """A job for each repeat."""
        stages = (Stage(0, 0, self.params, self.clients),)
        starts = self.checkpoints or (None,) * len(repeats)
        return [
            Job("probe", repeat, stages, self.after_round, start)
            for repeat, start in zip(repeats, starts, strict=True)
        ]


def summed_up(
    outcomes: list[Outcome], jobs: list[Job], repeats: int, metric: str
) -> dict[str, Any]:
    """Each probe's mean score, which is not finite if any repeat's is not, and what all cost."""
    if all(outcome.status == "failed" for outcome in outcomes):
        raise RunError(f"The search stopped because its probes raised:\n{outcomes[0].error}")
    scores = [as_score(o.results[-1][metric]) if o.results else math.nan for o in outcomes]
    return {
        "scores": [sum(scores[k : k + repeats]) / repeats for k in range(0, len(scores), repeats)],
        "errors": sorted({outcome.error for outcome in outcomes if outcome.error}),
        "rounds": sum(o.round - job.round for o, job in zip(outcomes, jobs, strict=True)),
        "client_updates": sum(outcome.client_updates for outcome in outcomes),
        "local_steps": sum(outcome.local_steps for outcome in outcomes),
    }
