"""`Trial`: one trial as an analysis shows it, with the same history from either of its files."""

import csv
import math
import os
import statistics
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from fedhpo.analysis.checkpoint import Checkpoint
from fedhpo.analysis.experiment import Experiment
from fedhpo.store.encoding import flattened
from fedhpo.store.trial_files import PROGRESS, Row
from fedhpo.trials.group import Group, TrialState, as_score

ITERATION = "training_iteration"
FILETYPES = ("csv", "json")
_WORDS = {"True": True, "False": False} | dict.fromkeys(("", "nan", "inf", "-inf"))


class Trial:
    """One set of params with one repeat index. An `ExperimentAnalysis` makes these."""

    def __init__(self, experiment: Experiment, group: Group, state: TrialState) -> None:
        self._experiment, self._group, self._state = experiment, group, state

    @property
    def trial_id(self) -> str:
        """Its name, which is also that of its folder."""
        return self._state.trial_id

    @property
    def config(self) -> dict[str, Any]:
        """What the trainable was given; in federated training, the params by dotted key."""
        return self._experiment.template.fill(self._group.params, self._state.repeat)

    @property
    def logdir(self) -> str:
        """Its folder."""
        return os.path.join(self._experiment.root, self.trial_id)

    @property
    def status(self) -> str:
        """'TERMINATED', or 'ERROR' if it raised.

        In an unfinished search it is 'RUNNING' if it last wrote in the middle of its training, and
        'PAUSED' if it waits for the scheduler or the search was interrupted.
        """
        state, search = self._state, self._experiment.status
        if state.status == "failed":
            return "ERROR"
        if state.status != "ok" or search == "finished":
            return "TERMINATED"
        course = self._experiment.config.get("federate", {})
        if state.round >= course.get("total_round_num", math.inf):
            return "TERMINATED"
        return "RUNNING" if search == "running" and state.arrived < state.round else "PAUSED"

    @property
    def diverged(self) -> bool:
        """Whether it was ended because its training was no longer finite."""
        return self._state.status == "diverged"

    @property
    def error(self) -> str | None:
        """The traceback, if it raised."""
        return self._state.error

    @property
    def last_result(self) -> dict[str, Any]:
        """Its last result, with NaN for a number that is not finite; empty if it has none."""
        result = self._state.last_result
        return with_nan(result) | {"trial_id": self.trial_id} if result else {}

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The last of its checkpoints that is on disk."""
        paths = list(_on_disk(self._experiment, self._state).values())
        return Checkpoint(paths[-1]) if paths else None

    @cached_property
    def metric_analysis(self) -> dict[str, dict[str, float]]:
        """For each metric its `last` value, and the `min`, `max` and `avg` of the finite ones."""
        reported: dict[str, list[float]] = {}
        for row in read_history(self._experiment, self._state, "json"):
            for name, value in row.items():
                if isinstance(value, int | float):
                    reported.setdefault(name, []).append(value)
        return _ByMetric(self._experiment, {n: _summary(v) for n, v in reported.items()})

    def __eq__(self, other: object) -> bool:
        return self.logdir == other.logdir if isinstance(other, Trial) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.logdir)

    def __repr__(self) -> str:
        return f"Trial({self.trial_id}, {self.status}{', diverged' if self.diverged else ''})"


class StoredTrial(Trial):
    """A `Trial` with what an analysis asks of it beyond the public members."""

    @property
    def state(self) -> TrialState:
        return self._state

    def history(self, filetype: str) -> list[Row]:
        return read_history(self._experiment, self._state, filetype)

    def checkpoints(self) -> dict[int, str]:
        return _on_disk(self._experiment, self._state)

    def score(self, metric: str, statistic: str) -> float:
        """An entry of `metric_analysis`, or NaN; the last value of a trial gone wrong is NaN."""
        if statistic == "last":
            if self._state.status in ("failed", "diverged"):
                return math.nan
            if metric in (last := flattened(self._state.last_result)):
                return as_score(last[metric])
        elif metric == self._experiment.metric:  # the journal has it, which spares a file
            return _summary([score for _, score in self._state.curve] or [math.nan])[statistic]
        return self.metric_analysis.get(metric, {}).get(statistic, math.nan)


def _on_disk(experiment: Experiment, state: TrialState) -> dict[int, str]:
    """A trial's checkpoints, by iteration. The journal names only finished ones."""
    paths = ((at, experiment.root / path) for at, path in sorted(state.checkpoints.items()))
    return {at: str(path) for at, path in paths if path.exists()}


class _ByMetric(dict[str, dict[str, float]]):
    """A dict by full metric name, which also answers to a course's bare names."""

    def __init__(self, experiment: Experiment, summaries: dict[str, dict[str, float]]) -> None:
        super().__init__(summaries)
        self._experiment = experiment

    def __missing__(self, name: str) -> dict[str, float]:
        if (full := self._experiment.full_name(name)) not in self:
            raise KeyError(name)
        return self[full]


def _summary(values: list[float]) -> dict[str, float]:
    finite = [value for value in values if math.isfinite(value)] or [math.nan]
    mean = float(statistics.mean(finite))
    return {"last": values[-1], "min": min(finite), "max": max(finite), "avg": mean}


def with_nan(row: Row) -> Row:
    """A copy of a stored result, with NaN in place of null."""
    return {name: _with_nan(value) for name, value in row.items()}


def _with_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return with_nan(value)
    if isinstance(value, list):
        return [_with_nan(item) for item in value]
    return math.nan if value is None else value


def read_history(experiment: Experiment, trial: TrialState, filetype: str) -> list[Row]:
    """The results that the journal counted when the experiment was opened."""
    if not trial.curve:
        return []
    experiment.locate()  # a run that has overwritten this one has the same trial ids
    rows = None
    if filetype == "csv":
        rows = _from_csv(experiment.root / trial.trial_id / PROGRESS, trial)
    if rows is None:
        rows = [flattened(row) for row in experiment.history(trial)]
    return [with_nan(row) | {"trial_id": trial.trial_id} for row in rows]


def _from_csv(path: Path, trial: TrialState) -> list[Row] | None:
    """The rows of `progress.csv`, or None where it cannot say for sure what was reported.

    CSV has no types: 3 and '3' read the same. A column has the type of the journal's last result.
    """
    last = flattened(trial.last_result)
    try:
        with path.open(newline="", encoding="utf-8") as file:
            names, *lines = islice(csv.reader(file), len(trial.curve) + 1)
        if len(lines) < len(trial.curve):
            return None
        return [
            {name: _cell(text, last[name]) for name, text in zip(names, line, strict=True)}
            for line in lines
        ]
    except (OSError, csv.Error, KeyError, ValueError):
        return None


def _cell(text: str, last: Any) -> Any:
    try:
        value = _WORDS[text] if text in _WORDS else orjson.loads(text)
    except orjson.JSONDecodeError:
        value = text
    if isinstance(last, str):
        if value == text and not text.startswith(("'", "(", "[")):
            return text
    elif value is None or (isinstance(last, int | float) and isinstance(value, int | float)):
        return value
    raise ValueError(text)
