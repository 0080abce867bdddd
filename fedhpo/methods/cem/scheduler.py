"""Learned schedules by the cross-entropy method (Rubinstein 1999).

The policy is a Gaussian on the unit cube for each stretch. As it depends only on how far the course
is, an episode's actions are drawn before it starts, and its group holds them as a schedule.
"""

import math

import numpy as np

from fedhpo import limits
from fedhpo.analysis.decisions import of_groups
from fedhpo.analysis.experiment import Experiment
from fedhpo.analysis.report.drawing import GREY, Picture, axis, dots, figure, thinned
from fedhpo.analysis.wording import shown
from fedhpo.methods.cem.policy import SchedulePolicy
from fedhpo.methods.common import (
    over_a_space,
    require_last_round,
    require_round_keys,
    require_trials,
    within_budget,
)
from fedhpo.study.probes import Probe
from fedhpo.study.study import Study
from fedhpo.trajectories import Trajectory, TrajectoryDataset
from fedhpo.trajectories.episodes import interval_ends, played
from fedhpo.trials.group import TrialGroup, as_score

LEAST_EPISODES = 3  # of a generation that a budget has cut, unless n is less
LEAST_ELITE = 2
REDRAWS = 8  # of the episodes that their costs rule out


def pictures(experiment: Experiment) -> list[Picture]:
    """Each episode's return, by generation. The lineage pictures draw the schedules."""
    generations = experiment.records("cem")
    points = [
        (number, value, shown(value))
        for number, generation in enumerate(generations, 1)
        for value in thinned(generation["returns"], 100)
    ]
    if not points:
        return []
    ordered = sorted(point[1] for point in points)
    low, high = ordered[len(ordered) // 10], ordered[-1]
    margin = 0.1 * (high - low) or 1.0
    y = axis("return", range=[low - margin, high + margin])
    trace = dots("", points, marker={"color": GREY, "size": 7}, showlegend=False)
    note = "The gain in the metric over a whole course. The worst tenth may lie below the axis."
    plot = figure([trace], axis("generation", dtick=1), y, 300)
    return [Picture("Returns of the episodes", plot, note, small=True)]


def trajectories(experiment: Experiment) -> list[Trajectory]:
    """Each episode, with gains from the score of the untrained model."""
    starts = [as_score(generation["start"]) for generation in experiment.records("cem")]
    return list(of_groups(experiment, *starts[:1]))


def _check(study: Study) -> None:
    require_last_round(study)
    require_round_keys(study.cfg, study.space, study.cfg.hpo.scheduler)


def _require_size(study: Study) -> None:
    cfg, rounds = study.cfg, study.cfg.federate.total_round_num
    count, generations = cfg.hpo.init_cand_num, cfg.hpo.cem.generations
    episodes = within_budget(cfg, count * generations, rounds)
    require_trials(study, episodes, "hpo.init_cand_num with hpo.cem.generations")
    limits.GENERATIONS.require(episodes // count, "hpo.cem.generations")
    played = min(episodes * cfg.hpo.repeat, max(study.rounds_left // rounds, 1))
    stages = played * math.ceil(rounds / cfg.hpo.cem.interval)
    limits.STAGES.require(stages, "cem's episodes, cut by hpo.cem.interval")


def _generation_size(study: Study) -> int:
    """n, or fewer if the budget would end the search early: refits gain more than episodes."""
    hpo, rounds = study.cfg.hpo, study.cfg.federate.total_round_num
    affordable = study.rounds_left // (rounds * hpo.repeat)
    return min(hpo.init_cand_num, max(math.ceil(affordable / hpo.cem.generations), LEAST_EPISODES))


def cem(study: Study) -> None:
    """Play n episodes a generation, and refit the policy to the best of all so far."""
    cfg, count = study.cfg, _generation_size(study)
    _require_size(study)
    ends = interval_ends(cfg.federate.total_round_num, cfg.hpo.cem.interval)
    start = 0.0  # a trainable has no score before its first iteration
    if not cfg.hpo.trainable:
        (start,) = study.probe([Probe({}, rounds=0)])
    policy, drawn = SchedulePolicy(len(ends), len(study.space)), dict[TrialGroup, np.ndarray]()
    elite, kept = TrajectoryDataset(), max(math.ceil(cfg.hpo.cem.elite * count), LEAST_ELITE)
    for generation in range(cfg.hpo.cem.generations):
        # Under a budget, fewer episodes are played to the end, not all of them half way.
        affordable = study.rounds_left // (ends[-1] * cfg.hpo.repeat)
        if generation and not affordable:
            return
        new = _draw(study, policy, max(min(count, affordable), 1), ends)
        drawn |= new
        episodes = _play(study, list(new), np.array([*new.values()]), ends, start)
        ranked = study.rank(drawn)
        study.release(ranked[1:])
        returns = episodes.get_all_trajectory_returns()
        study.record("cem", {"start": start, "ends": ends, "mean": policy.mean, "returns": returns})
        if cfg.hpo.objectives or cfg.hpo.constraints:  # of which a return knows nothing
            telling = [g for g in ranked if math.isfinite(g.score) or 0 < g.violation < math.inf]
            if telling:
                policy.refit(np.array([drawn[group] for group in telling[:kept]]))
            continue
        for episode in episodes.trajectories:
            if episode.info["sound"]:
                elite.append_trajectory(episode)
        if elite.nTrajectories():
            elite.keep_top_fraction_of_trajectories(min(kept / elite.nTrajectories(), 1))
            policy.refit(np.array([episode.info["actions"] for episode in elite.trajectories]))


def _draw(
    study: Study, policy: SchedulePolicy, count: int, ends: list[int]
) -> dict[TrialGroup, np.ndarray]:
    """`count` episodes with their actions. Those that are ruled out are drawn again."""
    allowed, ruled_out = dict[TrialGroup, np.ndarray](), dict[TrialGroup, np.ndarray]()
    for _ in range(REDRAWS):
        actions = policy.draw(count - len(allowed), study.rng)
        for group, own in zip(_add(study, actions, ends), actions, strict=True):
            (ruled_out if group.violation else allowed)[group] = own
        if len(allowed) == count:
            break
    return allowed or ruled_out


def _add(study: Study, actions: np.ndarray, ends: list[int]) -> list[TrialGroup]:
    schedules = ([study.space.from_unit(step) for step in episode] for episode in actions)
    return [
        study.add(first, later=dict(zip(ends, rest, strict=False))) for first, *rest in schedules
    ]


def _play(
    study: Study, groups: list[TrialGroup], actions: np.ndarray, ends: list[int], start: float
) -> TrajectoryDataset:
    scores = []  # [stretches][episodes]
    for end in ends:
        study.advance(groups, to_round=end)
        scores.append([math.nan if group.failed else group.score for group in groups])
    episodes = TrajectoryDataset()
    for number, own in enumerate(zip(*scores, strict=True)):
        steps = zip(actions[number], ends, own, strict=True)
        trajectory = played(steps, ends[-1], start, study.cfg.hpo.larger_better)
        trajectory.info = {"actions": actions[number], "sound": math.isfinite(own[-1])}
        episodes.append_trajectory(trajectory)
    return episodes


CEM = over_a_space(cem, check=_check, pictures=pictures, trajectories=trajectories, revision=1)
