"""Trials and groups as rows of pandas frames, and the Pareto front."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fedhpo.analysis.certainty import interval
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.goals import Goals, best_of
from fedhpo.analysis.summary import rounds_trained
from fedhpo.analysis.trial import StoredTrial, with_nan
from fedhpo.store.encoding import flattened
from fedhpo.store.trial_files import Row
from fedhpo.trials.group import Group, as_score, rank
from fedhpo.trials.template import TRIAL_INDEX

if TYPE_CHECKING:
    from pandas import DataFrame
GROUP_COLUMNS = ("group_id", "n", "mean", "std", "ci_low", "ci_high", "failed", "rounds")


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


def final_frame(experiment: Experiment) -> "DataFrame":
    """The final repeats that have ended, indexed by trial id."""
    final, rows = experiment.ledger.final, []
    for state in final.trials if final else ():
        if final and state.arrived >= 0:
            trial = StoredTrial(experiment, final, state)
            # What it reported before it raised is of an earlier round, and would bend a mean.
            result = {} if state.status == "failed" else flattened(trial.last_result)
            rows.append({"repeat": state.repeat, "performance": state.score} | _row(trial, result))
    return frame(rows, ["trial_id", "repeat", "performance"]).set_index("trial_id")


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


def ranked_groups(goals: Goals) -> list[Group]:
    """The scored groups, best first by the default metric and mode."""
    experiment, (metric, mode) = goals.experiment, goals.goal()
    if (metric, mode) == goals.own:
        return experiment.ledger.ranked()
    return rank(_scored_by(experiment, metric), larger_better=mode == "max")


def group_row(experiment: Experiment, group: Group) -> Row:
    """The `GROUP_COLUMNS` of a group, and its config."""
    n = len(group.sound())
    low, high = interval(group.score, group.std, n)
    cells = group.group_id, n, group.score, group.std, low, high, group.failed
    row = dict(zip(GROUP_COLUMNS, (*cells, rounds_trained(group)), strict=True))
    return row | _config(experiment, group)


def pareto_rows(experiment: Experiment, modes: dict[str, str]) -> list[Row]:
    """The groups that no other beats in one metric without losing in another, by their means.

    A group with a repeat that is not finite takes no part: its mean flatters it. Of the
    others, only those take part that were trained furthest.
    """
    scorings = [_scored_by(experiment, experiment.full_name(name)) for name in modes]
    sound = [same for same in zip(*scorings, strict=True) if not any(g.failed for g in same)]
    furthest = max((same[0].round for same in sound), default=0)
    sound = [same for same in sound if same[0].round == furthest]
    signs = [-1 if mode == "max" else 1 for mode in modes.values()]
    costs = [tuple(sign * g.score for sign, g in zip(signs, same, strict=True)) for same in sound]
    return [
        {"group_id": same[0].group_id}
        | {name: group.score for name, group in zip(modes, same, strict=True)}
        | {"rounds": rounds_trained(same[0])}
        | _config(experiment, same[0])
        for same in (sound[index] for index in undominated(costs))
    ]


def undominated(costs: Sequence[tuple[float, ...]]) -> list[int]:
    """The indices of the Pareto front, where lower is better, in the order of the first cost."""
    front: dict[tuple[float, ...], list[int]] = {}
    # In sorted order, a point can be beaten only by one before it.
    for index in sorted(range(len(costs)), key=costs.__getitem__):
        cost = costs[index]
        beaten = (all(a <= b for a, b in zip(o, cost, strict=True)) for o in reversed(front))
        if cost in front or not any(beaten):
            front.setdefault(cost, []).append(index)
    return [index for equal in front.values() for index in equal]


def _scored_by(experiment: Experiment, metric: str) -> list[Group]:
    """Copies of the scored groups, as if the search had been after `metric`."""
    copies = []
    for group in experiment.groups:
        if group.settled:
            trials = [
                replace(state, score=StoredTrial(experiment, group, state).score(metric, "last"))
                for state in group.settled
            ]
            copies.append(Group(group.group_id, group.number, group.params, trials))
            copies[-1].settle(group.round)
    return copies


def _config(experiment: Experiment, group: Group) -> Row:
    config = experiment.template.fill(group.params, 0)
    config.pop(TRIAL_INDEX, None)
    return config_columns(config)
