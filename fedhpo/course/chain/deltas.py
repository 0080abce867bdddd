"""Each client's update straight from an engine that can give it, without a copy of its start."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from fedhpo.course.chain.rounds import CohortRound, TrialRound
from fedhpo.course.plan.client_settings import part_of
from fedhpo.course.scores.scoring import of_trials
from fedhpo.engines.interface import DeltaEngine, LocalWork, Trained


class DeltaQueue:
    """Collects whole trials until they fill a block, and hands `receive` their deltas.

    It gets the trials' rounds, the deltas [trials, slots, P], and their steps and losses.
    """

    def __init__(
        self,
        cohort: CohortRound,
        engine: DeltaEngine,
        receive: Callable[[list[TrialRound], torch.Tensor, Trained], None],
    ) -> None:
        self._cohort, self._engine, self._receive = cohort, engine, receive
        self._capacity = cohort.shared.task.copies_at_once // (8 * cohort.clients.shape[1])
        self._rounds: list[TrialRound] = []
        self._shifts: list[torch.Tensor | None] = []

    def add(self, round: TrialRound, shift: torch.Tensor | None) -> None:
        self._rounds.append(round)
        self._shifts.append(shift)
        if len(self._rounds) >= self._capacity:
            self.flush()

    def flush(self) -> None:
        cohort, rounds, shifts = self._cohort, self._rounds, self._shifts
        self._rounds, self._shifts = [], []
        if not rounds:
            return
        trials = np.array([round.trial for round in rounds])
        work = work_of(cohort, trials)
        weights, places = of_trials(cohort.weights, trials), cohort.shared.vector.places
        self._receive(rounds, *self._engine.train_deltas(weights, work, shifts, places))


def work_of(cohort: CohortRound, trials: np.ndarray) -> LocalWork:
    """The work of some `trials`, with the steps and the pull that their hooks ask for."""
    work, steps = cohort.work, cohort.steps[trials]
    own = {"mu": cohort.mu[trials], "steps": steps, "epochs": np.zeros(steps.shape, bool)}
    settings = replace(part_of(work.settings, trials), **own)
    drops = None if work.drop_diverged is None else work.drop_diverged[trials]
    parts = work.clients[trials], work.keys[trials], work.shares[trials]
    return LocalWork(*parts, settings, work.report_losses, drops)
