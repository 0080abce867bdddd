"""`ExperimentAnalysis`: questions about a search, answered from its folder."""

import copy
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedhpo.analysis import decisions, frames
from fedhpo.analysis.checkpoint import Checkpoint
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.goals import Goals, best_of, check_mode
from fedhpo.analysis.plotting import Plots
from fedhpo.analysis.trial import FILETYPES, ITERATION, StoredTrial, Trial
from fedhpo.errors import InputError
from fedhpo.store.folder import read_journal
from fedhpo.trajectories import TrajectoryDataset
from fedhpo.trials.group import as_score

if TYPE_CHECKING:
    from pandas import DataFrame

TrialOrLogdir = Trial | str | os.PathLike[str]


class ExperimentAnalysis(Plots):
    """The results of a search, read from its folder. `tune` and `run` return one.

    Its names follow Ray Tune's. It opens a finished, running or moved folder, and needs neither
    torch nor the data nor your code.

    **Metric and mode.** A mode is `min` or `max`. Both default to the experiment's. If one is
    needed and there is none, or no trial reported the metric, that is a `ValueError`.

    - In federated training a bare name such as `val_acc` will do, and each metric has its
      registered direction. Any other metric without a mode takes the default one, with a warning.
    - A nested result is named `outer/inner`.
    - NaN and infinity never win. If nothing is finite, every `best_*` and `get_best_*` is `None`.

    **Trials.** A method that takes a `trial` takes the `Trial`, its `logdir` or its id.

    **Snapshots.** An analysis shows one run as it was when opened, until `fetch_trial_dataframes`
    brings it up to date. It stays with its run when a newer one starts in the folder. It can be
    pickled, and the copy reads the same folder. Where a config holds objects such as classes,
    the copy has their names.

    **Plots.** The `plot_*` methods give the report's figures as Plotly objects. With nothing to
    draw, a figure says so and has no traces.

    Args:
        path: The experiment's folder, or `previous/<n>` in it for an earlier run.
        default_metric: What to compare trials by, in place of the experiment's metric.
        default_mode: 'min' or 'max', in place of the experiment's.

    Examples:
        >>> config = {"x": fedhpo.grid_search([1, 2, 3])}
        >>> _ = fedhpo.run(lambda config: {"square": config["x"] ** 2}, config, name="squares")
        >>> analysis = fedhpo.ExperimentAnalysis("runs/squares", "square", "min")
        >>> analysis.best_config
        {'x': 1}
        >>> analysis.get_best_trial(mode="max").last_result["square"]
        9
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Experiment,
        default_metric: str | None = None,
        default_mode: str | None = None,
    ) -> None:
        check_mode(default_mode)
        self._filetype = "csv"
        experiment = path if isinstance(path, Experiment) else Experiment.open(path)
        self._bind(experiment, default_metric, default_mode)

    def _bind(self, experiment: Experiment, metric: str | None, mode: str | None) -> None:
        self._experiment = experiment
        self._trials = {
            state.trial_id: StoredTrial(experiment, group, state)
            for group in experiment.groups
            for state in group.trials
            if state.begun
        }
        self._goals = Goals(experiment, self.trials, metric, mode)
        self._frames: dict[str, DataFrame] | None = None

    def __getstate__(self) -> tuple[Any, ...]:
        return self._experiment, self._goals.given_metric, self._goals.given_mode, self._filetype

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        experiment, metric, mode, self._filetype = state
        self._bind(experiment, metric, mode)

    def __repr__(self) -> str:
        where, status = self._experiment.root, self._experiment.status
        return f"ExperimentAnalysis({where}, {status}, {len(self._trials)} trials)"

    @property
    def default_metric(self) -> str | None:
        """The metric of a question that names none."""
        return self._goals.default_metric

    @property
    def default_mode(self) -> str | None:
        """The direction of `default_metric`, if it is known."""
        return self._goals.known_mode(self.default_metric)

    @property
    def trials(self) -> list[StoredTrial]:
        """The trials that have begun, in the order of creation, without the final repeats."""
        return list(self._trials.values())

    def get_best_trial(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> StoredTrial | None:
        """The best trial; None if none has a finite value.

        With the experiment's own metric and mode, 'last' gives the first repeat of the search's
        winner that has a finite score. Otherwise trials are compared one by one, and one that
        raised or diverged cannot win by 'last'.

        Args:
            metric: What to compare by, in place of `default_metric`.
            mode: 'min' or 'max'; by default the metric's known direction, or else the default one.
            scope: Whether a trial counts by its 'last' value, its best of 'all', or its 'avg'.
        """
        if scope not in ("last", "all", "avg"):
            raise InputError(f"The scope must be 'last', 'all' or 'avg', not {scope!r}.")
        name, direction = self._goals.goal(metric, mode)
        if scope == "last" and (name, direction) == self._goals.own:
            winner = self._experiment.winner
            return self._trials[winner.sound()[0].trial_id] if winner else None
        statistic = direction if scope == "all" else scope
        return best_of(self.trials, lambda trial: trial.score(name, statistic), direction)

    def get_best_config(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> dict[str, Any] | None:
        """The config of `get_best_trial` for this `metric`, `mode` and `scope`."""
        trial = self.get_best_trial(metric, mode, scope)
        return trial.config if trial else None

    def get_best_logdir(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> str | None:
        """The folder of `get_best_trial` for this `metric`, `mode` and `scope`."""
        trial = self.get_best_trial(metric, mode, scope)
        return trial.logdir if trial else None

    @property
    def best_trial(self) -> StoredTrial | None:
        """The best trial by the default metric and mode."""
        return self.get_best_trial()

    @property
    def best_config(self) -> dict[str, Any] | None:
        """The config of `best_trial`."""
        return self.get_best_config()

    @property
    def best_logdir(self) -> str | None:
        """The folder of `best_trial`."""
        return self.get_best_logdir()

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The last checkpoint of `best_trial`, which is the nearest to the result it won with."""
        return trial.checkpoint if (trial := self.best_trial) else None

    @property
    def best_result(self) -> dict[str, Any] | None:
        """The last result of `best_trial`."""
        return trial.last_result if (trial := self.best_trial) else None

    @property
    def best_dataframe(self) -> "DataFrame | None":
        """The history of `best_trial`."""
        return frames.history_frame(trial, self._filetype) if (trial := self.best_trial) else None

    @property
    def best_result_df(self) -> "DataFrame | None":
        """The row of `results_df` for `best_trial`."""
        return frames.results_frame([trial]) if (trial := self.best_trial) else None

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """Each trial's last result, by trial id."""
        return {trial.trial_id: trial.last_result for trial in self.trials}

    @property
    def results_df(self) -> "DataFrame":
        """Each trial's last result and config, indexed by trial id."""
        return frames.results_frame(self.trials)

    @property
    def final_results(self) -> "DataFrame":
        """As `results_df`, for the winner's `hpo.final_repeats`; empty without any.

        It also has each one's `repeat` index, and its score as `performance`. The metrics of one
        that raised or diverged are NaN.
        """
        return frames.final_frame(self._experiment)

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> "DataFrame":
        """A row for each trial, with its last result, `config/<key>` and `logdir`.

        Args:
            metric: With `mode`, each row has the result in which this metric is best.
            mode: 'min' or 'max'.
        """
        if check_mode(mode) and not metric:
            raise InputError("dataframe() was given a mode without a metric. Pass both, or none.")
        name = self._goals.metric(metric) if metric else None
        goal = (name, mode) if name and mode else None
        return frames.trials_frame(self.trials, goal, self._filetype)

    @property
    def trial_dataframes(self) -> "dict[str, DataFrame]":
        """Each trial's whole history, by its folder."""
        if self._frames is None:
            self._frames = {t.logdir: frames.history_frame(t, self._filetype) for t in self.trials}
        return self._frames

    def fetch_trial_dataframes(self) -> "dict[str, DataFrame]":
        """Bring the whole snapshot up to date, and return `trial_dataframes`."""
        self._bind(self._experiment.reopened(), self._goals.given_metric, self._goals.given_mode)
        return self.trial_dataframes

    def set_filetype(self, file_type: str) -> None:
        """Choose the file that histories are read from.

        Args:
            file_type: 'csv' for `progress.csv`, or 'json' for `result.json`. Where the type of a
                CSV cell is in doubt, the JSON file is read all the same.
        """
        if file_type not in FILETYPES:
            raise InputError(f"The file type must be 'csv' or 'json', not {file_type!r}.")
        self._filetype, self._frames = file_type, None

    def get_trial_checkpoints_paths(
        self, trial: TrialOrLogdir, metric: str | None = ITERATION
    ) -> list[tuple[str, float]]:
        """The checkpoints of a trial that are on disk, oldest first.

        A trial with a parent begins with the parent's. `hpo.keep_checkpoints: all` keeps every one.

        Args:
            trial: The `Trial`, its `logdir` or its id.
            metric: What to give beside each path.

        Returns:
            `(path, value)` pairs. A value that was not reported is NaN.
        """
        checkpoints = self._trial(trial).checkpoints()
        if metric in (None, ITERATION):
            return [(path, iteration) for iteration, path in checkpoints.items()]
        name = self._goals.metric(metric)
        # A trial that starts from a parent has a checkpoint in the parent's folder.
        values = {
            (logdir, row.get(ITERATION)): as_score(row.get(name))
            for logdir in {os.path.dirname(path) for path in checkpoints.values()}
            for row in self._trial(logdir).history(self._filetype)
        }
        return [
            (path, values.get((os.path.dirname(path), iteration), math.nan))
            for iteration, path in checkpoints.items()
        ]

    def get_best_checkpoint(
        self, trial: TrialOrLogdir, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        """The checkpoint of `trial` that is best by `metric` and `mode`, as in `get_best_trial`."""
        name, direction = self._goals.goal(metric, mode)
        pairs = self.get_trial_checkpoints_paths(trial, name)
        best = best_of(pairs, lambda pair: pair[1], direction)
        return Checkpoint(best[0]) if best else None

    def get_last_checkpoint(self, trial: TrialOrLogdir | None = None) -> Checkpoint | None:
        """The last checkpoint of `trial`: by default the best or, without a metric, the first."""
        chosen = self._trial_or_best(trial)
        return chosen.checkpoint if chosen else None

    def stats(self) -> dict[str, Any]:
        """The run's `status`, times and counts.

        Returns:
            `start_time` and the last write's `timestamp`, in Unix time; and the numbers of
                `groups`, `trials`, `rounds`, `client_updates`, `local_steps`, and of trials that
                `failed` or `diverged`.
        """
        experiment = self._experiment
        start = datetime.fromisoformat(experiment.header["created"]).timestamp()
        events = read_journal(experiment.locate()).events
        statuses = Counter(trial.state.status for trial in self.trials)
        return {
            "status": experiment.status,
            "start_time": start,
            "timestamp": max([start, *(event["time"] for event in events[-1:])]),
            "groups": len(experiment.groups),
            **asdict(experiment.ledger.spent),
            "failed": statuses["failed"],
            "diverged": statuses["diverged"],
        }

    def runner_data(self) -> dict[str, Any]:
        """The experiment's settings, as `experiment.json` holds them."""
        return copy.deepcopy(self._experiment.header)

    @property
    def groups_df(self) -> "DataFrame":
        """A row for each group, which is one set of params with its repeats, best first.

        The columns are `group_id`, `n` (the finite repeats), `mean`, `std`, `ci_low` and `ci_high`
        (a 95% interval; NaN for one repeat), `failed`, `rounds` and `config/<key>`.
        """
        groups = frames.ranked_groups(self._goals)
        rows = (frames.group_row(self._experiment, group) for group in groups)
        return frames.frame(rows, frames.GROUP_COLUMNS)

    @property
    def best_group(self) -> dict[str, Any] | None:
        """The first row of `groups_df`; None without a winner."""
        groups = frames.ranked_groups(self._goals)
        if not groups or not groups[0].sound():
            return None
        if self._goals.goal() == self._goals.own and self._experiment.winner is None:
            return None  # none keeps the constraints
        return frames.group_row(self._experiment, groups[0])

    def client_dataframe(self, trial: TrialOrLogdir | None = None) -> "DataFrame":
        """A row a client, with its metrics at the last evaluation of `trial`, or of the best."""
        chosen = self._trial_or_best(trial)
        self._experiment.locate()
        return frames.client_frame(self._experiment.client_table(chosen.state) if chosen else {})

    def importances(self) -> dict[str, float]:
        """Each param's share in the differences between the scores that the search ranked by."""
        from fedhpo.analysis.importance import importances

        if not self._goals.own:
            raise InputError("importances() needs a search that was given a metric and a mode.")
        return importances(self._experiment)

    def pareto_front(self, metrics: Iterable[str] | Mapping[str, str]) -> "DataFrame":
        """A row for each group that no other beats in one metric without losing in another.

        Groups count by the means of their last values. Those with a failed repeat are left out.
        Of the rest only the furthest trained take part, so after `sha` that is its last rung.

        Args:
            metrics: A list of names, or a dict of names to modes.
        """
        names = [metrics] if isinstance(metrics, str) else list(metrics)
        if not names:
            raise InputError("pareto_front() needs metrics, such as ['val_acc', 'val_acc_std'].")
        given = metrics if isinstance(metrics, Mapping) else {}
        modes = {name: self._goals.goal(name, given.get(name))[1] for name in names}
        rows = frames.pareto_rows(self._experiment, modes)
        return frames.frame(rows, ["group_id", *modes, "rounds"])

    def trajectories(self) -> TrajectoryDataset:
        """Every decision of the search's policies and schedules, as episodes."""
        self._experiment.locate()
        return decisions.trajectories(self._experiment)

    def _trial(self, trial: TrialOrLogdir) -> StoredTrial:
        """This run's trial, given as itself, its folder or its id."""
        if isinstance(trial, Trial | str | os.PathLike):
            path = Path(trial.logdir if isinstance(trial, Trial) else trial).expanduser()
            found = self._trials.get(path.name)
            if found and (trial == path.name or path.resolve() == Path(found.logdir).resolve()):
                return found
        raise InputError(
            f"{trial!r} is not a trial of this run in {self._experiment.root}. "
            "Pass one of the analysis's `trials`, or its `logdir`."
        )

    def _trial_or_best(self, trial: TrialOrLogdir | None) -> StoredTrial | None:
        if trial is not None:
            return self._trial(trial)
        if self._goals.own or (self.default_metric and self.default_mode):
            return self.best_trial
        return next(iter(self._trials.values()), None)
