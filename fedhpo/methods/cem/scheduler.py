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

FIRST_STD = 0.3
LEAST_STD = 0.05  # a few elites would let a deviation collapse before its mean has arrived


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


def cem(study: Study) -> None:
    """Play n episodes a generation, and refit the policy to those with the best returns."""
    cfg, count = study.cfg, study.cfg.hpo.init_cand_num
    _require_size(study)
    ends = interval_ends(cfg.federate.total_round_num, cfg.hpo.cem.interval)
    start = 0.0  # a trainable has no score before its first iteration
    if not cfg.hpo.trainable:
        (start,) = study.probe([Probe({}, rounds=0)])
    mean = np.full((len(ends), len(study.space)), 0.5)  # [stretches, keys]
    std, groups = np.full_like(mean, FIRST_STD), list[TrialGroup]()
    for generation in range(cfg.hpo.cem.generations):
        # Under a budget, fewer episodes are played to the end, not all of them half way.
        affordable = study.rounds_left // (ends[-1] * cfg.hpo.repeat)
        if generation and not affordable:
            return
        shape = (max(min(count, affordable), 1), *mean.shape)
        actions = study.rng.normal(mean, std, shape).clip(0, 1)  # [episodes, stretches, keys]
        groups += _add(study, actions, ends)
        episodes = _play(study, groups[-len(actions) :], actions, ends, start)
        study.release(study.rank(groups)[1:])
        returns = episodes.get_all_trajectory_returns()
        study.record("cem", {"start": start, "ends": ends, "mean": mean, "returns": returns})
        episodes.keep_top_fraction_of_trajectories(max(cfg.hpo.cem.elite, 1 / len(actions)))
        elite = [actions[t.info["episode"]] for t in episodes.trajectories if t.info["sound"]]
        if elite:
            # Spread around the old mean, so that it stays wide while the mean is on the move.
            std = np.sqrt(np.mean((elite - mean) ** 2, axis=0)).clip(LEAST_STD, FIRST_STD)
            mean = np.mean(elite, axis=0)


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
        trajectory.info = {"episode": number, "sound": math.isfinite(own[-1])}
        episodes.append_trajectory(trajectory)
    return episodes


CEM = over_a_space(cem, check=_check, pictures=pictures, trajectories=trajectories)
