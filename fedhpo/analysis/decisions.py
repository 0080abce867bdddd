"""A search's decisions as trajectories."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fedhpo.analysis.experiment import Experiment
from fedhpo.methods.fedex.summary import Learning
from fedhpo.trajectories import Trajectory, TrajectoryDataset
from fedhpo.trajectories.episodes import played
from fedhpo.trials.group import TrialGroup, TrialState, as_score, mean_and_std


def trajectories(experiment: Experiment) -> TrajectoryDataset:
    """pFedHPO's trials; else each learning policy's rounds, and each group's way."""
    dataset, ledger = TrajectoryDataset(), experiment.ledger
    learners = [(g, trial) for g in ledger.groups for trial in g._trials if trial.decisions]
    found = list(_of_probes(experiment))
    found += [_of_policy(experiment, group, trial) for group, trial in learners]
    if not found or any(len(group._stages) > 1 for group in ledger.groups):
        found += _of_groups(experiment)
    for trajectory in found:
        dataset.append_trajectory(trajectory)
    return dataset


def _of_groups(experiment: Experiment) -> Iterator[Trajectory]:
    ledger = experiment.ledger
    scores: dict[int, dict[int, float]] = defaultdict(dict)  # group -> round -> score
    for _, number, round, score in ledger.timeline:
        longest = max(trial.round for trial in ledger.groups[number]._trials)
        scores[number].setdefault(min(round, longest), score)  # it may have ended early
    start = as_score(dict(ledger.records).get("cem", {}).get("start", 0.0))
    rounds = max((round for own in scores.values() for round in own), default=0) or 1
    for group in (group for group in ledger.groups if group.number in scores):
        ends = [*(stage.after_round for stage in group._stages[1:]), math.inf]
        steps = [
            (stage.params, round, score)
            for stage, end in zip(group._stages, ends, strict=True)
            for round, score in scores.get(stage.group, {}).items()
            if stage.after_round < round <= end
        ]
        if steps:
            trajectory = played(steps, rounds, start, ledger.larger_better)
            trajectory.info = {"kind": "group", "group_id": group.group_id}
            yield trajectory


def _of_policy(experiment: Experiment, group: TrialGroup, trial: TrialState) -> Trajectory:
    decisions, trajectory = experiment.decisions(trial), Trajectory()
    trajectory.info = {"kind": "policy", "group_id": group.group_id, "trial_id": trial.trial_id}
    listings = _listings(experiment, group, trial, decisions)
    observation = {"round": decisions[0]["round"] - 1, "score": 0.0}
    for row in decisions:
        params = row.get("params")
        if params is None:  # FedEx notes choices, among the arms that it last listed
            place = bisect.bisect_right(listings, row["round"], key=lambda listed: listed["round"])
            params = list(map(Learning([listings[place - 1]]).params, row["choices"]))
        score = mean_and_std(row["scores"])[0]
        following = {"round": row["round"], "score": score}
        action = {"clients": row["clients"], "params": params}
        trajectory.append(_step(observation, action, -score, following, row is decisions[-1]))
        observation = following
    return trajectory


def _listings(
    experiment: Experiment, group: TrialGroup, trial: TrialState, own: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """The decisions that list FedEx's arms. A child may go on with those of an ancestor."""
    rows: list[dict[str, Any]] = []
    if "choices" in own[0] and "factors" not in own[0]:
        for stage, child in zip(group._stages, group._stages[1:], strict=False):
            ancestor = experiment.ledger.groups[stage.group]._trials[group._trials.index(trial)]
            rows += [r for r in experiment.decisions(ancestor) if r["round"] <= child.after_round]
    return [row for row in rows + own if "factors" in row]


def _of_probes(experiment: Experiment) -> Iterator[Trajectory]:
    for number, tried in enumerate(dict(experiment.ledger.records).get("pfedhpo trials", ())):
        before = {"round": tried["start"], "score": as_score(tried["anchor"])}
        after = {"round": tried["start"] + 1, "score": as_score(tried["score"])}
        gain = (after["score"] - before["score"]) * (1 if experiment.ledger.larger_better else -1)
        trajectory = Trajectory()
        trajectory.info = {"kind": "probe", "number": number}
        action = {"clients": tried["clients"], "params": tried["params"]}
        trajectory.append(_step(before, action, gain, after, True))
        yield trajectory


def _step(before: Any, action: Any, reward: float, after: Any, done: bool) -> dict[str, Any]:
    step = {"observation": before, "action": action, "reward": reward}
    return step | {"next_observation": after, "done": done}
