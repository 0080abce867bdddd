"""A round in which all clients' rows train as those of one."""

from dataclasses import replace

import numpy as np

from fedhpo.course.chain.rounds import CohortRound
from fedhpo.course.plan.client_settings import part_of
from fedhpo.course.rounds import trials_alike
from fedhpo.engines.device import upload
from fedhpo.engines.interface import LocalWork, Trained


def play_pooled(cohort: CohortRound) -> Trained:
    """Each trial takes as many steps as its round's clients would together."""
    task, work, steps = cohort.shared.task, cohort.work, cohort.steps.sum(1)
    weights = dict(cohort.weights)
    for trials in trials_alike(segment.pool for segment in cohort.segments):
        zeros, index = np.zeros((len(trials), 1), np.int64), upload(trials, task.device)
        settings = part_of(work.settings, trials, zeros[:, 0])
        settings = replace(settings, steps=steps[trials, None], epochs=zeros > 0)
        engine = cohort.shared.pooled_engine(cohort.segments[trials[0]].pool)
        start = {name: value[index] for name, value in weights.items()}
        trained = engine.train(start, LocalWork(zeros, work.keys[trials], zeros + 1.0, settings))
        weights = {n: w.index_copy(0, index, trained.average[n]) for n, w in weights.items()}
    return Trained(weights, steps)
