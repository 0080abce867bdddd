"""`Trial`: one trial of an experiment, as an analysis shows it."""

import math
import os
import statistics
from functools import cached_property
from typing import Any

from fedhpo.analysis.checkpoint import Checkpoint
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.histories import read_history, with_nan
from fedhpo.store.encoding import flattened
from fedhpo.store.trial_files import Row
from fedhpo.trials.group import Group, TrialState, as_score

ITERATION = "training_iteration"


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
        """What the trainable was given; for a course, the params by dotted key."""
        return self._experiment.template.fill(self._group.params, self._state.repeat)

    @property
    def logdir(self) -> str:
        """Its folder."""
        return os.path.join(self._experiment.root, self.trial_id)

    @property
    def status(self) -> str:
        """'TERMINATED' or 'ERROR'; in an unfinished search also 'RUNNING' or 'PAUSED'."""
        state, search = self._state, self._experiment.status
        if state.status == "failed":
            return "ERROR"
        if state.status != "ok" or search == "finished":
            return "TERMINATED"
        course = self._experiment.header["config"].get("federate", {})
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
        """Its last result; empty if it has none."""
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
