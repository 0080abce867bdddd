"""One unbroken run of a trainable under one config: what it has reported, and when it ends."""

import numbers
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.store.encoding import flattened, loosely_stored
from fedhpo.trials.group import as_score
from fedhpo.trials.work import Job, Outcome

DEFAULT_METRIC = "_metric"


@dataclass
class Session:
    """The iterations from `checkpoint` up to `until`.

    Those up to `job.round` were recorded before, and are run again only to regain the state.
    """

    job: Job
    outcome: Outcome
    logdir: Path
    config: dict[str, Any]
    checkpoint: Path | None
    iteration: int
    until: int
    stop: Mapping[str, float]
    on_rounds: Callable[[int], None]

    @property
    def over(self) -> bool:
        """Whether no further iteration is wanted."""
        out_of_time = self.iteration > self.job.round and time.time() >= self.job.deadline
        return self.outcome.status != "ok" or self.iteration >= self.until or out_of_time

    def record(self, reported: Any) -> None:
        """Take the result of one more iteration."""
        if isinstance(reported, numbers.Real) or getattr(reported, "ndim", None) == 0:
            reported = {DEFAULT_METRIC: reported}
        if not isinstance(reported, Mapping):
            raise TypeError(f"A result is a dict of metrics or a number, not {reported!r:.60}.")
        self.iteration += 1
        if self.iteration <= self.job.round:
            return
        own = {"training_iteration": self.iteration, "trial_id": self.job.trial_id}
        self.outcome.results.append(loosely_stored({**reported, **own}))
        self.outcome.round = self.iteration
        self.on_rounds(1)
        flat = flattened(dict(reported))
        reached = (as_score(flat.get(name)) >= value for name, value in self.stop.items())
        if flat.get("done") or any(reached):
            self.outcome.status = "stopped"

    def saved(self, checkpoint: Path) -> None:
        """`checkpoint` holds the state after the present iteration."""
        self.checkpoint = checkpoint
        self.outcome.checkpoints[self.iteration] = checkpoint.name
