"""Searches without a folder: the real study, scheduler and engine, with states kept in memory.

Thousands of searches would spend much of their time on files that nothing reads.
`tests/test_quality_benchmark.py` holds that the winner is the one that `fedhpo.tune` finds.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

import fedhpo
from fedhpo.config.loading import searched_space
from fedhpo.course.advance import advance_cohort
from fedhpo.course.cohort import Cohort
from fedhpo.course.runner import FederatedRunner
from fedhpo.course.scores.scoring import rows_of, score
from fedhpo.execution.executor import cut
from fedhpo.study.outcomes import journal_entry
from fedhpo.study.replay import Replay
from fedhpo.study.searchers import make_searcher
from fedhpo.study.study import DrivenStudy
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.work import Job, Outcome, Stage


class InMemory:
    """Carries out a study's advances, and counts the validation rows that they evaluate.

    `winners` has (client updates, rows, weights) as they change. `known` keeps what was trained,
    for other searches on the same data and seed. They are charged for it all the same.
    """

    folder = Path()  # not None, which would mean that this is a dry run

    def __init__(self, cfg, ledger, runner, known):
        self.ledger, self.runner, self.known = ledger, runner, known
        self.metric = cfg.hpo.metric
        self.policy = repr((cfg.hpo.scheduler == "fedpop", cfg.hpo.fedex.to_dict()))
        self.client_rows = len(runner.data.splits["val"].y) / len(runner.clients)
        self.judges = max(cfg.eval.sample_client_num, 0) or len(runner.clients)
        self.states = {}  # trial id -> its latest state
        self.rows, self.winners = 0.0, []

    def hold(self, group):
        for trial in group.trials:
            if trial.round:  # it starts from its parent, which its inherited checkpoint names
                self.states[trial.trial_id] = self.states.get(trial.checkpoints.get(trial.round))

    def release(self, group):
        pass

    def advance(self, groups, to_round):
        jobs = [
            Job(trial.trial_id, trial.repeat, group.stages, trial.round)
            for group in groups
            for trial in group.trials
            if trial.status == "ok"
        ]
        outcomes, states = self.trained(jobs, to_round)
        for group in groups:
            for trial in group.trials:
                outcome = outcomes.get(trial.trial_id) or Outcome(trial.round, trial.status)
                if outcome.round > trial.round:
                    spent = self.runner.client_updates(group.stages, trial.round, outcome.round)
                    outcome.client_updates = spent
                    self.rows += self.judges * self.client_rows
                for decision in outcome.decisions:
                    self.rows += decision.get("val_rows", 0) + decision.get("server_val_rows", 0)
                self.ledger.absorb(journal_entry(trial, outcome, to_round, self.metric))
                if trial.trial_id in states:  # not earlier: the winner so far has its old state
                    self.states[trial.trial_id] = states[trial.trial_id]
                trial.checkpoints = {trial.round: trial.trial_id}
            self.note_winner()

    def trained(self, jobs, to_round):
        def course(job):
            return self.policy, repr(job.stages), job.repeat, job.round, to_round

        outcomes, states = {}, {job.trial_id: self.states.get(job.trial_id) for job in jobs}
        courses = {job.trial_id: course(job) for job in jobs}
        for index, job in enumerate(jobs):
            if course(job) in self.known:  # then it is only evaluated
                states[job.trial_id] = self.known[course(job)][0]
                jobs[index] = replace(job, round=to_round)
        for some in cut(jobs, self.runner):
            plans = [self.runner.plan(job.stages) for job in some]
            starts = [states[job.trial_id] for job in some]
            cohort = Cohort(plans, [job.repeat for job in some], starts)
            ended = advance_cohort(cohort, to_round, math.inf, lambda rounds: None)
            for job, (outcome, state) in zip(some, ended, strict=True):
                if state:
                    known = self.known.setdefault(courses[job.trial_id], (state, outcome.decisions))
                    outcome.decisions = known[1]
                outcomes[job.trial_id], states[job.trial_id] = outcome, state
        return outcomes, states

    def probe(self, jobs, rounds):
        def probe(job):
            return repr(job.stages), job.repeat, rounds

        # A probe on all clients is scored on the validation clients, which searches do not share.
        new = [job for job in jobs if probe(job) not in self.known or not job.stages[0].clients]
        for some in cut(new, self.runner):
            self.known.update(zip(map(probe, some), self.runner.advance(some, rounds), strict=True))
        judges = (len(job.stages[0].clients or ()) or self.judges for job in jobs)
        self.rows += self.client_rows * sum(judges)
        return [self.known[probe(job)] for job in jobs]

    def note_winner(self):
        winner = self.ledger.winner()
        weights = winner and self.states[winner.sound()[0].trial_id].weights
        self.winners.append((self.ledger.spent.client_updates, self.rows, weights))

    def loss_on_test(self, weights):
        """The loss on all clients' test rows."""
        task = self.runner.plan((Stage(0, 0, {}),)).shared.task
        rows = rows_of(task, "test", np.arange(len(self.runner.clients)))
        stacked = {name: weight[None] for name, weight in task.completed(weights).items()}
        return score(task, stacked, rows)[1].mean().item()


def open_study(config, data, known):
    """A study that has not begun, and what carries it out."""
    cfg = fedhpo.load_config(config)
    space = fedhpo.Space(searched_space(cfg))
    runner, ledger = FederatedRunner(cfg, loaded=data), Ledger(1, cfg.hpo.larger_better)
    memory = InMemory(cfg, ledger, runner, known)
    return DrivenStudy(
        cfg, space, make_searcher(cfg, space), runner, ledger, Replay(None), memory
    ), memory
