"""One unbroken run of a trainable: what it has reported, when it ends, and its checkpoints."""

import json
import numbers
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedhpo.errors import ConfigError
from fedhpo.store.atomic import write_atomically
from fedhpo.store.encoding import flattened, loosely_stored
from fedhpo.store.layout import CHECKPOINT_FOLDER
from fedhpo.trials.group import as_score
from fedhpo.trials.work import Job, Outcome

DEFAULT_METRIC = "_metric"
NOTES = ".fedhpo.json"


@dataclass
class Session:
    """The iterations from `checkpoint` up to `until`.

    Those up to `job.round` were recorded before, and are run again only to regain the state.
    While a value of the metric `awaited` is lacking, it goes on beyond `until`, up to `latest`.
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
    seed: tuple[int, int]  # the search's seed, and the repeat
    awaited: str = ""
    latest: int = 0

    @property
    def over(self) -> bool:
        """Whether no further iteration is wanted."""
        out_of_time = self.iteration > self.job.round and time.time() >= self.job.deadline
        end = max(self.until, self.latest) if self.awaited else self.until
        return self.outcome.status != "ok" or self.iteration >= end or out_of_time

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
        if self.awaited in flat | own:
            self.awaited = ""
        reached = (as_score(flat.get(name)) >= value for name, value in self.stop.items())
        if flat.get("done") or any(reached):
            self.outcome.status = "stopped"

    def saved(self, checkpoint: Path) -> None:
        """`checkpoint` holds the state after the present iteration."""
        self.checkpoint = checkpoint
        self.outcome.checkpoints[self.iteration] = checkpoint.name


def write_notes(
    checkpoint: Path, iteration: int, state: dict[str, Any] | None = None, **more: Any
) -> None:
    """Note the iteration, since a function names its checkpoints as it likes."""
    content = json.dumps({"iteration": iteration, "state": state, **more}, default=_listed)
    write_atomically(checkpoint / NOTES, content.encode())


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"save_checkpoint returned {value!r:.60}, which is not JSON data.")
    return value.tolist()


def read_notes(checkpoint: Path) -> dict[str, Any]:
    """A checkpoint's 'iteration' and 'state'. Without notes, its name gives the iteration."""
    if (checkpoint / NOTES).is_file():
        return json.loads((checkpoint / NOTES).read_bytes())
    named = CHECKPOINT_FOLDER.fullmatch(checkpoint.name)
    return {"iteration": int(named[1]) if named else 0, "state": None}


def checkpoint_to_restore(restore: str | os.PathLike[str]) -> Path:
    """The folder of the checkpoint that `run` is given, which may be named by a file in it."""
    path = Path(restore).expanduser().absolute()
    if not path.exists():
        raise ConfigError(f"restore: the checkpoint {path} does not exist.")
    return path if path.is_dir() else path.parent
