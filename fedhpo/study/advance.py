"""Carrying out an advance: cut it into cohorts, run what the journal lacks, store the outcomes."""

import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedhpo.config import CN
from fedhpo.errors import InputError, RunError
from fedhpo.execution.executor import Assignment, Executor, cut
from fedhpo.store import trial_files as files
from fedhpo.store.encoding import as_stored
from fedhpo.store.folder import Folder
from fedhpo.study.earlier import EarlierRuns
from fedhpo.study.outcomes import Entries, TrialFiles, journal_entry
from fedhpo.study.progress import Progress
from fedhpo.study.replay import Replay
from fedhpo.study.retention import Retention
from fedhpo.trials.group import Group, TrialState
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.template import Template
from fedhpo.trials.work import Job, Outcome, Runner

CHECKPOINT_SECONDS = 45.0  # a kill loses at most about this much of a cohort's work
FIRST_FEW = 5  # if so many groups all raise, the fault is not in their params

Member = tuple[Group, TrialState]


class SearchOver(BaseException):
    """Unwinds the scheduler when a budget is spent. Its `except Exception` does not catch this."""


class Advancer:
    """Brings groups to a round, in a folder."""

    def __init__(
        self,
        folder: Folder,
        ledger: Ledger,
        replay: Replay,
        runner: Runner,
        executor: Executor,
        retention: Retention,
        progress: Progress,
        hpo: CN,
        earlier: EarlierRuns,
    ) -> None:
        self.folder, self._ledger, self._replay = folder.path, ledger, replay
        template = Template(**folder.header.get("template", {}))
        self._files = TrialFiles(folder.path, template, hpo.tensorboard)
        self._entries = Entries(folder.header, ledger)
        self._runner, self._executor, self._retention = runner, executor, retention
        self._progress, self._metric = progress, hpo.metric
        self._earlier = earlier
        self._deadline = time.time() + (hpo.time_budget or math.inf)
        self._trained = False  # in this process: whatever the time budget, each start gets on

    def hold(self, group: Group) -> None:
        """The group will go on from where it is."""
        for trial in group.trials:
            self._retention.hold(trial)

    def release(self, group: Group) -> None:
        """The group will not go on."""
        for trial in group.trials:
            self._retention.release(trial.trial_id)

    def advance(self, groups: list[Group], to_round: int) -> None:
        """Bring every repeat of `groups` to `to_round`."""
        members = {trial.trial_id: (group, trial) for group in groups for trial in group.trials}
        recorded = {name: self._replay.entries(name, to_round) for name in members}
        reused = self._reuse(list(members.values()), recorded, to_round)
        ended = {
            trial.trial_id: outcome
            for group, trial in members.values()
            if (outcome := self._without_training(group, trial))
        }
        # The cut comes before the journal is consulted, so that a resume forms the same cohorts.
        aside = ended.keys() | reused
        cohorts = self._cut(member for name, member in members.items() if name not in aside)
        for entry in self._replay.in_order(e for entries in recorded.values() for e in entries):
            self._absorb(members[entry["trial"]][1], entry)

        for group, trial in members.values():
            if trial.arrived != to_round:
                if entries := self._replay.earlier.entries(group, trial, to_round):
                    self._replay.write({"event": "results", "trials": entries})
                for entry in entries:
                    self._absorb(trial, entry)

        def unfinished(cohort: list[Member]) -> list[Member]:
            return [member for member in cohort if member[1].arrived != to_round]

        def task(cohort: list[Member]) -> Assignment:
            jobs = [replace(self._job(*member), deadline=self._deadline) for member in cohort]
            return Assignment(jobs, to_round, CHECKPOINT_SECONDS)

        if idle := unfinished([members[name] for name in ended]):
            self._store(idle, [ended[trial.trial_id] for _, trial in idle], to_round)
        cohorts = [cohort for cohort in map(unfinished, cohorts) if cohort]
        waiting = [member for cohort in cohorts for member in cohort]
        self._progress.advancing(self._ledger, sum(to_round - trial.round for _, trial in waiting))
        queue = deque[Assignment]()
        if not self._out_of_time:
            self.restore(waiting, to_round)
            queue += map(task, cohorts)
        for done, outcomes in self._executor.run(queue, self._progress.trained):
            cohort = [members[job.trial_id] for job in done.jobs]
            self._store(cohort, outcomes, to_round)
            stop_if_all_raised(self._ledger, at_least=FIRST_FEW)
            if cohort := unfinished(cohort):
                queue.appendleft(task(cohort))
            self._trained = True
            if self._out_of_time:
                queue.clear()
        if unfinished(waiting):
            self._score_half_way(groups, to_round)
            raise SearchOver("time")

    def _reuse(
        self, members: list[Member], recorded: dict[str, list[dict[str, Any]]], to_round: int
    ) -> set[str]:
        """Take from earlier runs what they have of the way. Gives the trials that this ends.

        It is a trial's first entry of the advance, which is taken out of `recorded`.
        """
        old, new = [], []
        for group, trial in members:
            if entries := recorded[trial.trial_id]:
                old += [(trial, entries.pop(0))] if "reused" in entries[0] else []
            elif entries := self._replay.earlier.entries(group, trial, to_round):
                new += [(trial, entries[0])] if "reused" in entries[0] else []
            elif stretch := self._earlier.stretch(group, trial, to_round):
                outcome, logdir = stretch.outcome, self.folder / trial.trial_id
                own = {"trial_id": trial.trial_id}
                outcome.results = [r | own if "trial_id" in r else r for r in outcome.results]
                if outcome.results and not outcome.client_table:  # that of an earlier round
                    (logdir / files.CLIENTS).unlink(missing_ok=True)
                self._files.write(group, trial, outcome)
                stretch.copy_to(logdir)
                entry = self._entries.of(group, trial, outcome, to_round)
                entry |= {"done": stretch.done, "rounds": 0, "reused": entry["rounds"]}
                new.append((trial, as_stored(entry)))
        if new:
            self._replay.write({"event": "results", "trials": [e for _, e in new]}, sync=True)
        for trial, entry in old + new:
            self._absorb(trial, entry)
        if new:
            self._retention.clean()
            self._progress.journalled(self._ledger)
        for group, trial in members:
            if trial.borrowed and self._runner.clients:
                group.rescore = self.rescore
        return {trial.trial_id for trial, entry in old + new if entry["done"]}

    def rescore(self, group: Group) -> None:
        """Train the trials of `group` whose reused result lacks the clients' scores."""
        sound = (trial for trial in group.trials if math.isfinite(trial.score))
        lacking = [(group, trial) for trial in sound if trial.borrowed and not trial.client_scores]
        self._rebuild(lacking if self._runner.clients else [], None)

    @property
    def _out_of_time(self) -> bool:
        return self._trained and time.time() >= self._deadline

    def _score_half_way(self, groups: list[Group], to_round: int) -> None:
        """Evaluate the groups that the time budget has caught with their repeats at one round."""
        caught: dict[str, Member] = {}
        for group in groups:
            going = [trial for trial in group.trials if trial.arrived != to_round]
            rounds = {trial.round for trial in group.trials if trial.status == "ok"}
            if going and len(rounds) == 1 and going[0].round > group.round:
                caught |= {trial.trial_id: (group, trial) for trial in going}
        jobs = [self._job(*member) for member in caught.values()]
        queue = deque(Assignment(cohort, cohort[0].round) for cohort in cut(jobs, self._runner))
        for done, outcomes in self._executor.run(queue, self._progress.trained):
            cohort = [caught[job.trial_id] for job in done.jobs]
            for (_, trial), outcome in zip(cohort, outcomes, strict=True):
                if trial.curve and trial.curve[-1][0] == trial.round:
                    outcome.results = []  # it was evaluated in this round anyway
            self._store(cohort, outcomes, to_round, half_way=True)

    def probe(self, jobs: list[Job], rounds: int) -> list[Outcome]:
        """Train each job `rounds` rounds on, unless an earlier run has, and store nothing."""
        if self._out_of_time:
            raise SearchOver("time")
        self._trained = True
        self._progress.advancing(self._ledger, len(jobs) * rounds)
        outcomes = {id(job): known for job in jobs if (known := self._earlier.probed(job, rounds))}
        new = cut([job for job in jobs if id(job) not in outcomes], self._runner)
        queue = deque(Assignment(cohort, cohort[0].round + rounds) for cohort in new)
        outcomes |= {
            id(job): outcome
            for done, ended in self._executor.run(queue, self._progress.trained)
            for job, outcome in zip(done.jobs, ended, strict=True)
        }
        return [outcomes[id(job)] for job in jobs]

    def checkpoints(self, group: Group) -> list[Path | None]:
        """Each repeat's present state; None for one that has failed or diverged."""
        sound = [trial for trial in group.trials if trial.status in ("ok", "stopped")]
        self.restore([(group, trial) for trial in sound])
        return [self._job(group, t).checkpoint if t in sound else None for t in group.trials]

    def restore(self, members: list[Member], target: int | None = None) -> None:
        """Rebuild the checkpoints that these trials need, on their way to `target`, and lack."""
        begun = (member for member in members if member[1].round)
        self._rebuild(
            [m for m in begun if not self._runner.usable(self._job(*m).checkpoint)], target
        )

    def _rebuild(self, members: list[Member], target: int | None) -> None:
        """Train from the start to where the trials are.

        For a state that this run had, that is not counted as spent, so that what a search reports
        does not depend on it. For one that it has only reused, it is.
        """
        lost: dict[int, list[Member]] = {}
        for group, trial in members:
            lost.setdefault(trial.round, []).append((group, trial))
        queue = deque(
            Assignment([self._job(*member, afresh=True) for member in cohort], round)
            for round, there in lost.items()
            for cohort in self._cut(there, afresh=True)
        )
        named = {trial.trial_id: (group, trial) for group, trial in members}
        for done, outcomes in self._executor.run(queue, lambda rounds: None):
            counted = []
            for job, outcome in zip(done.jobs, outcomes, strict=True):
                if done.to_round not in outcome.checkpoints:
                    raise RunError(
                        f"The checkpoint of trial {job.trial_id} at round {done.to_round} is gone, "
                        f"and training it again ended '{outcome.status}' at round {outcome.round}."
                        f"\n{outcome.error or ''}"
                    )
                group, trial = named[job.trial_id]
                name = outcome.checkpoints[done.to_round]
                trial.checkpoints[trial.round] = f"{trial.trial_id}/{name}"
                self._retention.hold(trial)
                if trial.borrowed:
                    again = replace(
                        outcome, status=trial.status, results=[], decisions=[], repeated=trial.round
                    )
                    self._files.write(group, trial, again)
                    way = trial.arrived if target is None else target
                    counted.append(journal_entry(trial, again, way, self._metric) | {"done": False})
            if counted := as_stored(counted):
                self._replay.write({"event": "results", "trials": counted}, sync=True)
            for entry in counted:
                self._ledger.absorb(entry)

    def _without_training(self, group: Group, trial: TrialState) -> Outcome | None:
        """The outcome of a trial that has ended, or whose params cannot be trained."""
        if trial.status != "ok":
            return Outcome(trial.round, trial.status)
        try:
            self._runner.check(group.stages)
        except InputError as error:
            return Outcome(trial.round, "failed", error=str(error))
        return None

    def _job(self, group: Group, trial: TrialState, afresh: bool = False) -> Job:
        round = 0 if afresh else trial.round
        logdir = self.folder / trial.trial_id
        scored = math.isfinite(trial.score)
        job = Job(trial.trial_id, trial.repeat, group.stages, round, None, logdir, scored=scored)
        latest = max((there for there in trial.checkpoints if there <= round), default=None)
        if latest is None or afresh:
            return job
        path = self.folder / trial.checkpoints[latest]
        if latest == round:
            return replace(job, checkpoint=path)
        return replace(job, earlier=(latest, path))

    def _cut(self, members: Iterable[Member], afresh: bool = False) -> list[list[Member]]:
        named = {trial.trial_id: (group, trial) for group, trial in members}
        jobs = (self._job(*member, afresh=afresh) for member in named.values())
        return [[named[job.trial_id] for job in cohort] for cohort in cut(jobs, self._runner)]

    def _store(
        self, cohort: list[Member], outcomes: list[Outcome], to_round: int, half_way: bool = False
    ) -> None:
        """One journal line for the cohort, so that a resume finds all of it or none."""
        entries = []
        for (group, trial), outcome in zip(cohort, outcomes, strict=True):
            self._files.write(group, trial, outcome)
            entries.append(self._entries.of(group, trial, outcome, to_round))
        entries = as_stored(
            [entry | {"half_way": True} if half_way else entry for entry in entries]
        )
        self._replay.write({"event": "results", "trials": entries}, sync=True)
        for (_, trial), entry in zip(cohort, entries, strict=True):
            self._absorb(trial, entry)
        self._retention.clean()
        self._progress.journalled(self._ledger)

    def _absorb(self, trial: TrialState, entry: dict[str, Any]) -> None:
        self._ledger.absorb(entry)
        self._retention.hold(trial)


def stop_if_all_raised(ledger: Ledger, at_least: int) -> None:
    """Raise if the first `at_least` groups have raised, and no trial has done better."""
    first = [trial for group in ledger.groups[:at_least] for trial in group.trials]
    if len(ledger.groups) < at_least or any(trial.status != "failed" for trial in first):
        return
    begun = [trial for group in ledger.groups for trial in group.trials if trial.begun]
    if begun and all(trial.status == "failed" and not trial.curve for trial in begun):
        raise RunError(
            f"The search stopped because all of its first {len(begun)} trials raised. "
            f"Trial {begun[0].trial_id}:\n{begun[0].error}"
        )
