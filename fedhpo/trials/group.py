"""Trial groups, and the one ranking."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar

from fedhpo.store.encoding import flattened
from fedhpo.trials.work import Params, Stage, Status

G = TypeVar("G", bound="TrialGroup")
SCORE_ROUNDING = 1e-6  # of a score: equal courses differ by less in float32, which is no lead


def as_score(value: Any) -> float:
    """A reported value as a float; NaN if it is not a number."""
    try:
        return math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        return math.nan


def mean_and_std(values: Iterable[Any]) -> tuple[float, float]:
    """Mean and sample deviation of the finite values: NaN for none, a deviation of 0 for one."""
    finite = [score for score in map(as_score, values) if math.isfinite(score)]
    if not finite:
        return math.nan, math.nan
    if len(finite) == 1:
        return finite[0], 0.0
    mean = statistics.mean(finite)
    return mean, math.hypot(*(score - mean for score in finite)) / math.sqrt(len(finite) - 1)


@dataclass(eq=False)
class TrialState:
    """How far one repeat has come. It changes only by the journal's entries."""

    trial_id: str
    repeat: int
    round: int = 0
    begun: bool = False
    arrived: int = -1  # the target of the last advance that it is done with
    status: Status = "ok"
    score: float = math.nan
    last_result: dict[str, Any] = field(default_factory=dict)
    client_scores: dict[str, float | None] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)  # (round, score) of each result
    decisions: int = 0
    checkpoints: dict[int, str] = field(default_factory=dict)  # round -> path within the folder
    error: str | None = None
    trained: bool = False  # whether this run has worked on it, and not only reused it
    borrowed: bool = False  # whether its present round was reached by an earlier run alone

    def absorb(self, entry: dict[str, Any]) -> None:
        """Take in one entry of a `results` event."""
        self.borrowed = "reused" in entry or (self.borrowed and not entry["rounds"])
        self.round, self.status, self.begun = entry["round"], entry["status"], True
        self.error = entry.get("error", self.error)
        self.curve += [(round, as_score(score)) for round, score in entry.get("curve", ())]
        self.decisions += entry.get("decisions", 0)
        for round, name in entry.get("checkpoints", {}).items():
            self.checkpoints[int(round)] = f"{self.trial_id}/{name}"
        if "last" in entry:
            self.last_result = entry["last"]
            self.score = as_score(entry.get("score", self.curve[-1][1]))
            self.client_scores = dict(entry.get("client_scores", {}))
        elif "rebuilt" in entry:  # in place, for the group's settled copy
            self.client_scores |= entry.get("client_scores", {})
        if self.status in ("failed", "diverged"):
            self.score = math.nan
        if entry["done"]:
            self.arrived = entry["target"]
        elif "half_way" in entry:
            self.arrived = self.round

    def offspring(self, trial_id: str, at_round: int) -> "TrialState":
        """A trial that starts from this one's state at `at_round`, or ends as this one did."""
        child = TrialState(trial_id, self.repeat, round=min(at_round, self.round))
        child.borrowed = self.borrowed
        if saved := [round for round in self.checkpoints if round <= child.round]:
            child.checkpoints[max(saved)] = self.checkpoints[max(saved)]
        if self.status != "ok" and self.round <= at_round:
            child.status, child.error, child.score = self.status, self.error, self.score
            child.last_result, child.client_scores = self.last_result, self.client_scores
        return child


class TrialGroup:
    """All the repeats of one set of params, as of the last advance that they all completed.

    `Study.add` makes these.

    Attributes:
        group_id: Its name in `results.csv` and the summary.
        number: Its place in the order of creation, from 0.
        params: Its params, with dotted keys.
        round: The round that it has arrived at; a repeat that stopped early counts as there.
        score: The mean of the metric over the finite repeats; NaN if there is none.
        std: Their sample deviation; 0 for a single one.
        failed: How many repeats raised, or have no finite score.
        client_scores: Each client's value of the metric, as a mean over the finite repeats.
        metrics: The same for each number of the last evaluation, by its full name. Costs are the
            whole course's, also under `early_stop.keep_best`.
        violation: How far it is from keeping `hpo.constraints`; 0 if it keeps them. One that has a
            violation when it is added is ruled out by its costs, and is never trained.
        error: The traceback of the first repeat that raised; None if none did.
    """

    group_id: str
    number: int
    params: Params
    round: int
    score: float
    std: float
    failed: int
    client_scores: dict[str, float]
    metrics: dict[str, float]
    violation: float = 0.0
    error: str | None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # 0.1.0 pickled this class, with the fields of `Group` as private ones.
        self.__class__ = Group
        vars(self).update({name.removeprefix("_"): value for name, value in state.items()})

    def __repr__(self) -> str:
        return f"TrialGroup({self.group_id}, {self.params}, round={self.round}, score={self.score})"


class Group(TrialGroup):
    """A `TrialGroup` with its trials' states, which are fedhpo's own."""

    # A reused result may lack the clients' scores. In a live search, this trains to get them.
    rescore: "Callable[[Group], None] | None" = None
    # What the objectives and constraints name. Of a group that is ruled out, its least costs.
    values: Mapping[str, float] = MappingProxyType({})
    ruled_out = False

    def __init__(
        self,
        group_id: str,
        number: int,
        params: Params,
        trials: Sequence[TrialState],
        stages: tuple[Stage, ...] = (),
    ) -> None:
        self.group_id, self.number, self.params = group_id, number, params
        self.trials, self.stages = list(trials), stages
        self.round = min((s.after_round for s in stages if s.group == number), default=0)
        self.score = self.std = math.nan
        self.failed = 0
        self.settled: list[TrialState] = []  # copies of the trials, as they were at `round`

    @property
    def client_scores(self) -> dict[str, float]:  # type: ignore[override]
        if self.rescore:
            self.rescore(self)
        return _means([trial.client_scores for trial in self.sound()])

    @property
    def metrics(self) -> dict[str, float]:  # type: ignore[override]
        results = [flattened(trial.last_result) for trial in self.sound()]
        return _means([{k: v for k, v in r.items() if not isinstance(v, str)} for r in results])

    @property
    def error(self) -> str | None:  # type: ignore[override]
        return next((trial.error for trial in self.trials if trial.error), None)

    def sound(self) -> list[TrialState]:
        """The settled trials that have a finite score."""
        return [trial for trial in self.settled if math.isfinite(trial.score)]

    def settle(self, round: int) -> None:
        """Score the group, if all its repeats have arrived at `round`."""
        if all(trial.arrived >= round for trial in reversed(self.trials)):
            self.settled = [TrialState(**vars(trial)) for trial in self.trials]
            self.round = round
            self.score, self.std = mean_and_std(trial.score for trial in self.trials)
            self.failed = len(self.trials) - len(self.sound())


def _means(rows: list[dict[str, Any]]) -> dict[str, float]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: mean_and_std(row.get(name) for row in rows)[0] for name in names}


def rank(
    groups: Iterable[G], larger_better: bool, steadier: Mapping[G, float] | None = None
) -> list[G]:
    """Best first: fewer failed repeats, then trained further, then the score, then the older.

    A group's entry in `steadier` takes the place of its score, if that is finite.
    """

    def place(group: G) -> tuple[bool, int, int, float, int]:
        unscored = not math.isfinite(group.score)
        score = 0.0 if unscored else (steadier or {}).get(group, group.score)
        signed = -score if larger_better else score
        return unscored, group.failed, -group.round, signed, group.number

    return sorted(groups, key=place)
