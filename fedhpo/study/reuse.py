"""Taking a stretch of a trial from an earlier run, in place of training it."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.errors import FolderError
from fedhpo.store import layout
from fedhpo.store import trial_files as files
from fedhpo.store.encoding import flattened
from fedhpo.store.tensorboard import EVENT_FILES
from fedhpo.trials.group import Group, TrialState
from fedhpo.trials.ledger import charged
from fedhpo.trials.window import Window
from fedhpo.trials.work import Outcome, Status

_ROUND = "training_iteration"


@dataclass(frozen=True)
class Stretch:
    """What an earlier trial did from some round on."""

    source: "Source"
    outcome: Outcome
    done: bool  # whether that ends the advance; else the trial trains on from its checkpoint

    @property
    def worth(self) -> tuple[bool, int, bool]:
        """Larger for the stretch that leaves less to train."""
        return self.done, self.outcome.round, self.outcome.round in self.outcome.checkpoints

    def copy_to(self, logdir: Path) -> None:
        """Copy its checkpoints and a trainable's own files, so that the source is never touched."""
        names = set(self.outcome.checkpoints.values())
        ends = self.outcome.round == self.source.trial.round
        for path in self.source.logdir.iterdir():
            is_ours = path.name in files.TRIAL_FILES or path.match(EVENT_FILES)
            is_users = not (is_ours or layout.CHECKPOINT_FOLDER.fullmatch(path.name))
            if path.name not in names and not (is_users and ends):
                continue
            if path.is_dir():
                shutil.rmtree(logdir / path.name, ignore_errors=True)  # what a kill has left
                shutil.copytree(path, logdir / path.name, symlinks=True)
            elif path.is_file():
                shutil.copy(path, logdir / path.name)


@dataclass
class Source:
    """A trial of an earlier run, read by the present `metric` and `score_rounds`."""

    run: Experiment
    group: Group
    trial: TrialState
    entries: list[dict[str, Any]]  # its journal entries, short of any failure
    metric: str
    score_rounds: int = 1

    @property
    def logdir(self) -> Path:
        """Its folder."""
        return self.run.root / self.trial.trial_id

    @cached_property
    def _rows(self) -> list[files.Row]:
        """Empty if the file is lost or damaged, and then the trial is trained again."""
        with suppress(FolderError):
            rows = self.run.history(self.trial)
            if all(type(row.get(_ROUND)) is int for row in rows):
                return rows
        return []

    @cached_property
    def _window(self) -> Window:
        return replace(Window.of(self.run.header, self.group), size=self.score_rounds)

    def score(self, round: int) -> float | None:
        """The score that an advance to `round` gives; a `LookupError` unless that is free."""
        end = self._end(round)
        if end and end["status"] == "diverged":
            return None
        stop = end["round"] if end else round
        rows = self._rows_between(0, stop)
        if not self._is_scored(rows, end, round) or self._lacks_values(0, stop):
            raise LookupError(round)
        curve = self._curve(rows)
        if end and self.run.keeps_best:
            return self._window.score(end["last"][self.metric], curve, end["last"][_ROUND])
        return self._window.score(curve[-1][1], curve, stop) if curve else None

    def stretch(self, start: int, target: int) -> Stretch | None:
        """As much as it has of the way from round `start` to `target`."""
        own = (s.after_round for s in self.group.stages if s.group == self.group.number)
        if start < min(own, default=0) or not self._rows:
            return None
        end = self._end(target)
        stop = end["round"] if end else target
        saved = {
            round: Path(path).name
            for round, path in self.trial.checkpoints.items()
            if start < round <= stop and (self.logdir / Path(path).name).is_dir()
        }
        rows = self._rows_between(start, stop)
        done = stop > start and self._is_scored(self._rows_between(0, stop), end, target)
        if self.run.federated and stop in saved and stop < self._rows[-1][_ROUND]:
            done = False  # the clients' table is of a later round, and scoring anew is cheap
        if not done:
            # An early end without the metric cannot be scored from a checkpoint: it would go on.
            ended = self.trial.round if self.trial.status == "stopped" else None
            if not (usable := saved.keys() - {ended}):
                return None
            stop = max(usable)
            saved = {round: name for round, name in saved.items() if round <= stop}
            rows = [row for row in rows if row[_ROUND] <= stop and row[_ROUND] != target]
        if self._lacks_values(start, stop):
            return None
        status: Status = end["status"] if end and done else "ok"
        if self.run.federated:
            rows = [row for row in rows if self.metric in row or status == "diverged"]
        first = self.entries[0]
        outcome = Outcome(stop, status, rows, checkpoints=saved)
        if end and done and self.run.keeps_best and status != "diverged":
            outcome.best = end["last"]
        outcome.restored = max(first["round"] - charged(first) - start, 0)
        try:
            path, count = self.logdir / files.DECISIONS, self.trial.decisions
            decisions = files.read_lines(path, count)
            outcome.decisions = [row for row in decisions if start < row["round"] <= stop]
            if done and self.run.federated and status != "diverged":
                self._add_clients(outcome)
        except (FolderError, KeyError):
            return None
        return Stretch(self, outcome, done)

    def _end(self, target: int) -> dict[str, Any] | None:
        """The entry with which an advance to `target` would have ended, if there is one."""
        for entry in self.entries:
            ended_early = entry["status"] != "ok" and entry["round"] <= target
            if ended_early or (entry["done"] and target in (entry["target"], entry["round"])):
                return entry
        return None

    def _rows_between(self, start: int, stop: int) -> list[files.Row]:
        return [row for row in self._rows if start < row[_ROUND] <= stop]

    def _curve(self, rows: list[files.Row]) -> list[tuple[int, Any]]:
        flat = map(flattened, rows)
        return [(row[_ROUND], row[self.metric]) for row in flat if self.metric in row]

    def _lacks_values(self, start: int, stop: int) -> bool:
        """Whether a mean may need evaluations on the way, of a metric that was not computed."""
        if self.score_rounds == 1 or not self.run.federated:
            return False
        known, freq = dict(self._curve(self._rows_between(start, stop))), self._window.freq
        return any(round not in known for round in range((start // freq + 1) * freq, stop, freq))

    def _is_scored(self, rows: list[files.Row], end: dict[str, Any] | None, target: int) -> bool:
        if self.run.keeps_best and not (end and "last" in end):
            return False  # only the journal says which result was the best
        if end and (end["status"] == "diverged" or self.run.metric == self.metric):
            return bool(rows)
        if not rows or not (end or rows[-1][_ROUND] == target):
            return False
        reporting = rows[-1:] if self.run.federated else rows
        return not self.metric or any(self.metric in flattened(row) for row in reporting)

    def _add_clients(self, outcome: Outcome) -> None:
        """The journal has the clients' scores at each arrival, and the folder their last table."""
        there = [e for e in self.entries if e.get("client_scores") and e["round"] == outcome.round]
        if there and self.run.metric == self.metric:
            outcome.client_scores = there[-1]["client_scores"]
        if there and outcome.round == self._rows[-1][_ROUND]:
            table = outcome.client_table = self.run.client_table(self.trial)
            column = table.get(self.metric.rpartition(".")[2])
            if column and not outcome.client_scores:
                outcome.client_scores = dict(zip(table["client"], column, strict=True))
