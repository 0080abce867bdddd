"""What an analysis says of scores that are means of `hpo.score_rounds` evaluations."""

import math
from collections import deque

from fedhpo.analysis.experiment import Experiment
from fedhpo.trials.group import Group, TrialState
from fedhpo.trials.window import Window, whole_curve


def mean_in_words(score_rounds: int) -> str:
    """A clause to follow a metric's name; empty where the score is a single evaluation."""
    return f", as the mean of the last {score_rounds:,} evaluations" if score_rounds > 1 else ""


def score_at(experiment: Experiment, trial: TrialState, round: int) -> float:
    """The score that `trial` had at `round`. One that stopped early counts as having arrived."""
    if trial.round <= round:
        return trial.score
    group = next(g for g, own in experiment.ledger.members() if own.trial_id == trial.trial_id)
    window = Window.of(experiment.header, group)
    curve = dict(whole_curve(experiment.groups, group, trial))
    if experiment.keeps_best:
        watched = (at for at in curve if at == round or (at < round and at % window.freq == 0))
        best = max if experiment.larger_better else min
        round = best(
            (at for at in watched if math.isfinite(curve[at])), key=curve.__getitem__, default=0
        )
    return window.score(curve.get(round, math.nan), curve.items(), round)


def scores_by_round(experiment: Experiment, group: Group, trial: TrialState) -> dict[int, float]:
    """The score that a trial of `group` would have had, had it ended at each of its evaluations."""
    window, own = Window.of(experiment.header, group), dict(trial.curve)
    if window.size == 1:
        return own
    scores, recent = {}, deque[tuple[int, float]](maxlen=window.size - 1)
    for round, value in dict(whole_curve(experiment.groups, group, trial)).items():
        if round in own:
            scores[round] = window.score(value, [*recent, (round, value)], round)
        if round % window.freq == 0 and math.isfinite(value):
            recent.append((round, value))
    return scores
