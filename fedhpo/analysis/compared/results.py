"""Each method's result, and its paired difference from the first."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fedhpo.analysis.certainty import edges, interval
from fedhpo.analysis.compared.fairness import unlike_keys
from fedhpo.analysis.compared.index import FORMAT_VERSION, Entry, read_index
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.front import front_of, nearest_in_words, why_no_winner
from fedhpo.analysis.privacy import privacy_of
from fedhpo.analysis.summary import lost_repeats, rounds_trained
from fedhpo.errors import FolderError
from fedhpo.metrics.costs import is_cost
from fedhpo.store import layout
from fedhpo.store.encoding import as_stored
from fedhpo.trials.group import Group, TrialState, as_score, mean_and_std
from fedhpo.trials.ledger import Spent


@dataclass(frozen=True)
class Estimate:
    """A mean over repeats."""

    mean: float
    std: float
    count: int

    @classmethod
    def of(cls, values: list[float]) -> "Estimate":
        return cls(*mean_and_std(values), sum(map(math.isfinite, values)))

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval; NaN for fewer than two repeats."""
        return interval(self.mean, self.std, self.count)


@dataclass(frozen=True, eq=False)
class Row:
    """One method. Only one that is 'finished' has scores."""

    entry: Entry
    status: str  # 'finished', 'failed' or 'unfinished'
    error: str = ""
    experiment: Experiment | None = None
    final: Group | None = None  # its winner, on the fresh repeats
    unlike: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.entry.label

    @cached_property
    def repeats(self) -> list[TrialState]:
        """The fresh repeats that have a finite score."""
        return self.final.sound() if self.final else []

    @property
    def params(self) -> dict[str, Any]:
        return self.final.params if self.final and self.entry.tuned else {}

    @property
    def edges(self) -> dict[str, str]:
        return edges(self.experiment) if self.experiment and self.params else {}

    @property
    def spent(self) -> Spent:
        return self.experiment.ledger.spent if self.experiment else Spent()

    @property
    def rounds(self) -> int:
        """Of the winner's course."""
        return rounds_trained(self.final) if self.final else 0

    @property
    def names(self) -> list[str]:
        """Of all that its last evaluation holds."""
        return [name for trial in self.repeats[:1] for name in trial.last_result]

    @property
    def tests(self) -> list[str]:
        """The names of its scores on the test rows."""
        return [name for name in self.names if is_test(name)]

    @cached_property
    def costs(self) -> dict[str, float]:
        """Of a whole course, also where `early_stop.keep_best` scores an earlier round."""
        means = self.final.metrics if self.final else {}
        return {name: mean for name, mean in means.items() if is_cost(name)}

    def values(self, name: str) -> dict[int, float]:
        """A metric at the end of each fresh repeat, by the repeat's index."""
        return {trial.repeat: as_score(trial.last_result.get(name)) for trial in self.repeats}

    def score(self, name: str) -> Estimate:
        return Estimate.of(list(self.values(name).values()))


def is_test(name: str) -> bool:
    """Whether a metric is one of the test rows. A plugin's name may hold a dot."""
    return any(part.startswith("test_") for part in name.split(".")[:2])


@dataclass(frozen=True)
class Comparison:
    """A snapshot of a finished, running or interrupted comparison."""

    path: Path
    rows: list[Row]
    status: str

    @classmethod
    def open(cls, folder: Path) -> "Comparison":
        """Read a folder, and change nothing in it."""
        index, running = read_index(folder), layout.is_locked(folder)
        rows = [_row(entry, folder / entry.folder, index.shared) for entry in index.methods]
        status = "running" if running else "interrupted"
        return cls(folder, rows, status if "unfinished" in (r.status for r in rows) else "finished")

    @property
    def scored(self) -> list[Row]:
        return [row for row in self.rows if row.final]

    @property
    def baseline(self) -> Row | None:
        """The first method that has a result."""
        return next(iter(self.scored), None)

    def difference(self, row: Row, name: str) -> Estimate:
        """The method less the baseline, over the repeats in which both are finite.

        Equal repeats share initial weights, clients and batches, so pairing cancels that luck.
        """
        base = self.baseline.values(name) if self.baseline else {}
        return Estimate.of(
            [v - base.get(repeat, math.nan) for repeat, v in row.values(name).items()]
        )

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        head = {"format_version": FORMAT_VERSION, "status": self.status}
        methods = {row.label: self._summary(row) for row in self.rows}
        baseline = self.baseline.label if self.baseline else None
        return as_stored(head | {"baseline": baseline, "methods": methods})

    def _summary(self, row: Row) -> dict[str, Any]:
        scores = {name: row.score(name) for name in row.tests}
        differences = {name: self.difference(row, name) for name in row.tests}
        fields = {
            "status": row.status,
            "error": row.error or None,
            "params": row.params,
            "test": {name: score.mean for name, score in scores.items()},
            "test_std": {name: score.std for name, score in scores.items()},
            "difference": {name: gap.mean for name, gap in differences.items()},
            "interval": {name: gap.interval for name, gap in differences.items()},
            "repeats": len(row.repeats),
            "rounds": row.rounds,
            "costs": row.costs,
            "spent": asdict(row.spent),
            "at_edge": row.edges,
            "unequal_keys": row.unlike,
            "folder": row.entry.folder,
        }
        if row.experiment:
            fields |= front_of(row.experiment) | privacy_of(row.experiment)
        return fields


def _row(entry: Entry, folder: Path, shared: dict[str, Any]) -> Row:
    experiment, error = None, entry.error
    if (folder / layout.HEADER).exists():
        try:
            experiment = Experiment.open(folder)
        except FolderError as damage:
            error = error or str(damage)
    if experiment and experiment.header["created"] == entry.outdated:
        experiment = None
    if error:  # a search that had ended is one under earlier settings
        return Row(
            entry, "failed", error, None if experiment and experiment.ledger.ended else experiment
        )
    if experiment is None or experiment.status != "finished":
        return Row(entry, "unfinished", experiment=experiment)
    unlike = unlike_keys(shared, experiment.config, entry.tuned)
    if error := _why_no_result(experiment):
        return Row(entry, "failed", error, experiment, unlike=unlike)
    return Row(entry, "finished", "", experiment, experiment.ledger.final, unlike)


def _why_no_result(experiment: Experiment) -> str:
    final = experiment.ledger.final
    if experiment.winner and final and final.sound():
        return ""
    if experiment.ledger.ended == "time":
        return "hpo.time_budget ended its search before the retest. Run the command again to go on."
    if experiment.winner and not (final and final.settled):
        return "Its winner was not retested."
    if experiment.winner and final:
        return (
            f"No fresh repeat of its winner has a score: {lost_repeats(final)}.{_raised([final])}"
        )
    cause = f"No winner: {why_no_winner(experiment)}"
    if nearest := nearest_in_words(experiment):
        return f"{cause}. The nearest is {nearest}."
    statuses = [trial.status for group in experiment.groups for trial in group.trials]
    counts = [f"{statuses.count(s)} {s}" for s in ("diverged", "failed") if s in statuses]
    told = f" ({', '.join(counts)})" if counts else ""
    return f"{cause}{told}.{_raised(experiment.groups)}"


def _raised(groups: list[Group]) -> str:
    error = next((group.error for group in groups if group.error and group.error.strip()), None)
    return f" {error.strip().splitlines()[-1]}" if error else ""
