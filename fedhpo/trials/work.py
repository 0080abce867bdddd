"""What a study asks of whatever trains its trials, and what it gets back."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

Params = dict[str, Any]  # dotted keys
ENDLESS = 2**31 - 1  # the last round of a trial that only ends by itself
Status = Literal["ok", "stopped", "diverged", "failed"]


@dataclass(frozen=True)
class Stage:
    """The params under which a trial trains in the rounds after `after_round`.

    A trial that was started from a parent has its ancestors' stages before its own.
    """

    after_round: int
    group: int
    params: Params
    clients: tuple[str, ...] | None = None  # only these train and are scored


@dataclass(frozen=True)
class Job:
    """One trial's share of an advance."""

    trial_id: str
    repeat: int
    stages: tuple[Stage, ...]
    round: int = 0  # rounds already trained
    checkpoint: Path | None = None  # the state at `round`; None at round 0
    logdir: Path | None = None  # where the new checkpoint goes; None saves nothing
    earlier: tuple[int, Path | None] = (0, None)  # without `checkpoint`: the latest before it
    deadline: float = float("inf")  # by time.time(): when the search's time budget ends
    scored: bool = False  # whether the trial has reported a finite value of the metric


@dataclass
class Outcome:
    """What became of a job. Everything in it is plain JSON data."""

    round: int  # the round reached: short of the target if it ended early or time ran out
    status: Status = "ok"  # 'stopped' is a sound early end; only an 'ok' trial goes on
    results: list[dict[str, Any]] = field(default_factory=list)  # with 'training_iteration'
    client_scores: dict[str, float] = field(default_factory=dict)  # of `scored`
    client_table: dict[str, list[Any]] = field(default_factory=dict)  # 'client', 'val_acc', ...
    decisions: list[dict[str, Any]] = field(default_factory=list)  # a learning policy's, by round
    checkpoints: dict[int, str] = field(default_factory=dict)  # round -> folder name in logdir
    client_updates: int = 0
    local_steps: int = 0
    noised: list[tuple[float, float, int]] = field(default_factory=list)  # for `accounting`
    restored: int = 0  # rounds that came with a checkpoint from outside, and were not trained
    repeated: int = 0  # rounds before the job's that were run again, for lack of a checkpoint
    error: str | None = None  # the traceback of a failed trial
    # A result, maybe of an earlier job, that beats the last. Its costs are the whole course's.
    best: dict[str, Any] | None = None

    @property
    def scored(self) -> dict[str, Any]:
        """The result that the score and the clients' scores are taken from."""
        return self.best or self.results[-1]


class Runner(Protocol):
    """Trains cohorts. It keeps no trial's state between calls: that is in the checkpoints."""

    @property
    def clients(self) -> tuple[str, ...]:
        """The names of the clients; none for a user's own training code."""

    @property
    def federation(self) -> Any:
        """The clients' `Federation`; None for a user's own training code."""

    @property
    def samples(self) -> int:
        """The rows of data."""

    @property
    def user_code(self) -> list[Any]:
        """The user's functions and classes that it holds. It is pickled to reach a worker."""

    def describe(self) -> list[str]:
        """Lines for `check` on what would be trained."""

    def header(self) -> dict[str, Any]:
        """For the folder's header: its 'kind', and what a resume compares beside the config."""

    def check(self, stages: tuple[Stage, ...]) -> None:
        """Raise an `InputError` if a trial with these stages cannot be trained."""

    def cohort(self, job: Job) -> tuple[Hashable, int]:
        """A key, equal for jobs that can advance together, and the most that should."""

    def client_updates(self, stages: tuple[Stage, ...], start: int, stop: int) -> int:
        """How many client updates the rounds after `start`, up to `stop`, take."""

    def least_costs(self, stages: tuple[Stage, ...], rounds: int) -> dict[str, float]:
        """What a course of so many `rounds` costs at least, by the costs' names."""

    def advance(
        self,
        jobs: Sequence[Job],
        to_round: int,
        seconds: float = float("inf"),
        on_rounds: Callable[[int], None] | None = None,
    ) -> list[Outcome]:
        """Train one cohort up to `to_round`, evaluate there and checkpoint.

        Once `seconds` have passed it checkpoints at the end of a round and returns, without an
        evaluation of its own, so that going on gives the same bits as never having paused.
        `on_rounds` is told how many more trial rounds are done. A trial that raises is 'failed'
        and leaves the others as they would have been.
        """

    def usable(self, checkpoint: Path | None) -> bool:
        """Whether a job can go on with this as its checkpoint. If not, the study rebuilds one."""

    def export(self, stages: tuple[Stage, ...]) -> Params:
        """Overrides on the config, under which `fedhpo train` runs exactly this trial."""


def chosen(factors: Sequence[Sequence[Params]], choices: Sequence[int]) -> Params:
    """The params of one choice from each factor, as a policy may record its decisions."""
    parts = (factor[k] for factor, k in zip(factors, choices, strict=True))
    return {key: value for part in parts for key, value in part.items()}
