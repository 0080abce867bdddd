"""Which metric a question is about, and in which direction."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.trial import ITERATION, StoredTrial
from fedhpo.errors import ConfigError, InputError, did_you_mean, logger
from fedhpo.metrics.costs import is_cost
from fedhpo.store.encoding import flattened
from fedhpo.trials.group import as_score

T = TypeVar("T")
_BOOKKEEPING = (ITERATION, "done")


def check_mode(mode: str | None) -> str | None:
    """`mode`, if it is one or is not given."""
    if mode not in (None, "min", "max"):
        raise InputError(f"The mode must be 'min' or 'max', not {mode!r}.")
    return mode


def best_of(items: Iterable[T], score: Callable[[T], float], mode: str) -> T | None:
    """The first item with the best finite score."""
    finite = [(value, item) for item in items if math.isfinite(value := score(item))]
    pick = max if mode == "max" else min
    return pick(finite, key=lambda pair: pair[0])[1] if finite else None


@dataclass(frozen=True)
class Goals:
    """An experiment, with the defaults that its analysis was given."""

    experiment: Experiment
    trials: Sequence[StoredTrial]
    given_metric: str | None
    given_mode: str | None

    @property
    def own(self) -> tuple[str, str] | None:
        """The metric and mode that the search ranked by."""
        mode = "max" if self.experiment.larger_better else "min"
        return (self.experiment.metric, mode) if self.experiment.metric else None

    @property
    def default_metric(self) -> str | None:
        """The metric of a question that names none."""
        name = self.given_metric or self.experiment.metric or self.experiment.header.get("metric")
        return self.experiment.full_name(name) if name else None

    def goal(self, metric: str | None = None, mode: str | None = None) -> tuple[str, str]:
        """A metric's full name and its mode, with the defaults filled in."""
        check_mode(mode)
        name = self.metric(metric)
        if mode := mode or self.known_mode(name):
            return name, mode
        mode = self.given_mode or (self.own and self.own[1])
        if not mode:
            raise InputError(
                f"There is no mode for the metric '{name}'. Pass mode='min' or mode='max' here "
                "or to `run`, or default_mode to ExperimentAnalysis."
            )
        logger.warning(
            "No mode is given for '%s', so '%s' is used, as for '%s'. Pass a mode to choose.",
            *(name, mode, self.default_metric if self.given_mode else self.experiment.metric),
        )
        return name, mode

    def known_mode(self, name: str | None) -> str | None:
        """The direction that is on record for this very metric."""
        if self.given_mode and self.default_metric in (None, name):
            return self.given_mode
        if self.own and self.own[0] == name:
            return self.own[1]
        if not (name and self.experiment.federated):
            return None
        if is_cost(name):
            return "min"
        from fedhpo.metrics.names import parse_metric

        try:
            return "max" if parse_metric(name).larger_better else "min"
        except ConfigError:  # a plugin's metric, whose plugin is not loaded
            return None

    def metric(self, metric: str | None) -> str:
        """The full name of a metric that the trials report, or of the default one."""
        if metric is not None and not isinstance(metric, str):
            raise InputError(f"A metric is given by its name, not as {metric!r}.")
        name = self.experiment.full_name(metric) if metric else self.default_metric
        if name is None:
            raise InputError(
                "There is no metric to compare by. Pass metric and mode here or to `run`, or "
                "default_metric and default_mode to ExperimentAnalysis."
            )
        if name != self.experiment.metric and not self._reported(name):
            self._unknown(name)
        return name

    def _reported(self, name: str) -> bool:
        in_last = any(name in flattened(trial.state.last_result) for trial in self.trials)
        return in_last or any(name in trial.metric_analysis for trial in self.trials)

    def _unknown(self, name: str) -> None:
        """An error, unless nothing is finite: then no metric has a best, whatever its name."""
        results = [flattened(trial.state.last_result) for trial in self.trials]
        known = list(dict.fromkeys(key for row in results for key in row if key != "trial_id"))
        message = f"Unknown metric '{name}': no trial reported it.{did_you_mean(name, known)}"
        scores = (row[key] for row in results for key in row if key not in _BOOKKEEPING)
        if any(math.isfinite(as_score(score)) for score in scores):
            raise InputError(f"{message} Known: {', '.join(known)}.")
        logger.warning(message)
