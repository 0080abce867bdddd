"""Trials' results as pandas frames."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fedhpo.analysis.goals import best_of
from fedhpo.analysis.histories import with_nan
from fedhpo.analysis.trial import StoredTrial
from fedhpo.store.encoding import flattened
from fedhpo.store.trial_files import Row
from fedhpo.trials.group import as_score

if TYPE_CHECKING:
    from pandas import DataFrame


def frame(rows: Iterable[Row], if_empty: Sequence[str] = ()) -> "DataFrame":
    """The rows as a frame; without any, one with the columns `if_empty`."""
    import pandas

    listed = list(rows)
    return pandas.DataFrame(listed, columns=None if listed else list(if_empty))


def config_columns(config: dict[str, Any]) -> Row:
    """A config's values under 'config/outer/inner'."""
    return {f"config/{key}": value for key, value in flattened(config).items()}


def history_frame(trial: StoredTrial, filetype: str) -> "DataFrame":
    """A row for each of the trial's results."""
    return frame(trial.history(filetype), ["training_iteration", "trial_id"])


def results_frame(trials: Iterable[StoredTrial]) -> "DataFrame":
    """Each trial's last result and config, indexed by trial id."""
    rows = (_row(trial, flattened(trial.last_result)) for trial in trials)
    return frame(rows, ["trial_id"]).set_index("trial_id")


def trials_frame(
    trials: Iterable[StoredTrial], goal: tuple[str, str] | None, filetype: str
) -> "DataFrame":
    """Each trial's best result for `goal`, or else its last, with its config and folder."""

    def result(trial: StoredTrial) -> Row:
        best = None
        if goal:
            metric, mode = goal
            best = best_of(trial.history(filetype), lambda row: as_score(row.get(metric)), mode)
        return best or flattened(trial.last_result)

    rows = (_row(trial, result(trial)) | {"logdir": trial.logdir} for trial in trials)
    return frame(rows, ["trial_id", "logdir"])


def client_frame(table: dict[str, list[Any]]) -> "DataFrame":
    """A row for each client, from a table by column."""
    rows = (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))
    return frame(map(with_nan, rows), ["client"])


def _row(trial: StoredTrial, result: Row) -> Row:
    return result | {"trial_id": trial.trial_id} | config_columns(trial.config)
