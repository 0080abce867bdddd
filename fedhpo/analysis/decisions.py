"""A search's decisions as trajectories."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fedhpo.analysis.contributions import contributions
from fedhpo.analysis.experiment import Experiment
from fedhpo.trajectories import Trajectory, TrajectoryDataset
from fedhpo.trajectories.episodes import played
from fedhpo.trials.group import Group, TrialState, mean_and_std
from fedhpo.trials.work import Params, chosen


def trajectories(experiment: Experiment) -> TrajectoryDataset:
    """The method's own and each policy's rounds; each group's way if that adds to them."""
    dataset, found = TrajectoryDataset(), contributions(experiment, "trajectories")
    learners = [(g, trial) for g in experiment.groups for trial in g.trials if trial.decisions]
    found += filter(None, (_of_policy(experiment, group, trial) for group, trial in learners))
    has_groups = any(trajectory.info.get("kind") == "group" for trajectory in found)
    if not has_groups and (not found or any(len(g.stages) > 1 for g in experiment.groups)):
        found += of_groups(experiment)
    for trajectory in found:
        dataset.append_trajectory(trajectory)
    return dataset


def of_groups(experiment: Experiment, start: float = 0.0) -> Iterator[Trajectory]:
    """Each group's way from the score `start`, with its params as the actions."""
    ledger = experiment.ledger
    scores: dict[int, dict[int, float]] = defaultdict(dict)  # group -> round -> score
    for _, number, round, score in ledger.timeline:
        longest = max(trial.round for trial in ledger.groups[number].trials)
        scores[number].setdefault(min(round, longest), score)  # it may have ended early
    rounds = max((round for own in scores.values() for round in own), default=0) or 1
    for group in (group for group in ledger.groups if group.number in scores):
        ends = [*(stage.after_round for stage in group.stages[1:]), math.inf]
        steps = [
            (stage.params, round, score)
            for stage, end in zip(group.stages, ends, strict=True)
            for round, score in scores.get(stage.group, {}).items()
            if stage.after_round < round <= end
        ]
        if steps:
            trajectory = played(steps, rounds, start, ledger.larger_better)
            trajectory.info = {"kind": "group", "group_id": group.group_id}
            yield trajectory


def _of_policy(experiment: Experiment, group: Group, trial: TrialState) -> Trajectory:
    """A step for each record that has `clients`, `scores`, and `params` or `choices`."""
    trajectory, factors, before = Trajectory(), list[list[Params]](), None
    trajectory.info = {"kind": "policy", "group_id": group.group_id, "trial_id": trial.trial_id}
    rows = experiment.decisions(group, trial.repeat)
    for row in rows[: -trial.decisions]:  # a child may go on with the factors of an ancestor
        factors = row.get("factors", factors)
    for row in rows[-trial.decisions :]:
        factors = row.get("factors", factors)
        if {"clients", "scores"} <= row.keys() and ("params" in row or "choices" in row):
            params = row.get("params") or [chosen(factors, own) for own in row["choices"]]
            before = before or {"round": row["round"] - 1, "score": 0.0}
            after = {"round": row["round"], "score": mean_and_std(row["scores"])[0]}
            action = {"clients": row["clients"], "params": params}
            trajectory.append(step(before, action, -after["score"], after, row is rows[-1]))
            before = after
    return trajectory


def step(before: Any, action: Any, reward: float, after: Any, done: bool) -> dict[str, Any]:
    """A transition."""
    start = {"observation": before, "action": action, "reward": reward}
    return start | {"next_observation": after, "done": done}
