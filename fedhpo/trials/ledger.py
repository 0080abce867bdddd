"""The state of a search, as a function of its journal. A study and an analysis share it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fedhpo.store import layout
from fedhpo.store.journal import Event
from fedhpo.trials.group import Group, TrialState, as_score, rank
from fedhpo.trials.objectives import Objectives
from fedhpo.trials.work import Stage

_PLAIN = Objectives()


@dataclass
class Spent:
    """What a search has cost, or will."""

    trials: int = 0
    rounds: int = 0
    client_updates: int = 0
    local_steps: int = 0

    def add(self, entry: dict[str, Any]) -> None:
        """Count the training that a journal entry records."""
        self.rounds += entry["rounds"]
        self.client_updates += entry.get("client_updates", 0)
        self.local_steps += entry.get("local_steps", 0)


def charged(entry: dict[str, Any]) -> int:
    """The rounds of a journal entry that count against the budget, whoever trained them."""
    return entry["rounds"] - entry.get("rebuilt", 0) + entry.get("reused", 0)


@dataclass
class Ledger:
    """Groups, costs and records, built by applying events in order."""

    run: int
    larger_better: bool
    groups: list[Group] = field(default_factory=list)
    spent: Spent = field(default_factory=Spent)
    records: list[tuple[str, Any]] = field(default_factory=list)
    final: Group | None = None  # the winner again, on unused repeat indices
    named_winner: Group | None = None
    per_client: dict[str, Any] | None = None
    ended: str | None = None  # why: 'done', 'budget' or 'time'
    reused: int = 0  # rounds taken from earlier runs
    rebuilt: int = 0  # of `spent`: reused rounds that were trained again, for their checkpoint
    # (`rounds`, group number, round, score), each time that a group is scored
    timeline: list[tuple[int, int, int, float]] = field(default_factory=list)
    objectives: Objectives = _PLAIN
    # (group number, round) of those in `timeline` that broke a constraint at the time
    breaking: set[tuple[int, int]] = field(default_factory=set)
    passed_over: int = 0  # samples that their costs ruled out, so that they never became groups
    _trials: dict[str, tuple[Group, TrialState]] = field(default_factory=dict)

    @classmethod
    def of(cls, run: int, hpo: Mapping[str, Any]) -> "Ledger":
        """An empty one for a search with this `hpo` section."""
        return cls(run, hpo["larger_better"], objectives=Objectives.of(hpo))

    @property
    def rounds(self) -> int:
        """Those that count against the budget: as many as the search would take on its own."""
        return self.spent.rounds - self.rebuilt + self.reused

    def members(self) -> list[tuple[Group, TrialState]]:
        """Every trial with its group, final repeats included."""
        return list(self._trials.values())

    def count(self, entry: dict[str, Any]) -> None:
        """Add the costs of a journal entry."""
        self.spent.add(entry)
        self.reused += entry.get("reused", 0)
        self.rebuilt += entry.get("rebuilt", 0)

    def apply(self, event: Event) -> None:
        """Take in one event. Those that only a replay needs change nothing here."""
        self.ended = event["reason"] if event["event"] == "end" else None
        match event["event"]:
            case "sample":
                self.passed_over += event.get("passed_over", 0)
            case "add":
                self._add(event)
            case "results":
                for entry in event["trials"]:
                    self.absorb(entry)
            case "probes":
                self.count(event["value"])
            case "record":
                self.records.append((event["name"], event["value"]))
            case "finish":
                self.named_winner = self.groups[event["winner"]]
                self.per_client = event["per_client"]
            case "final":
                self._add_final(event)
            case "extend":
                self.records, self.final, self.named_winner = [], None, None

    def absorb(self, entry: dict[str, Any]) -> None:
        """Take in what one trial did."""
        group, trial = self._trials[entry["trial"]]
        if not trial.trained and "reused" not in entry and (entry["rounds"] or not trial.begun):
            trial.trained = True
            self.spent.trials += 1
        self.count(entry)
        trial.absorb(entry)
        if entry["done"] or "half_way" in entry:
            group.settle(trial.arrived)
            if self.objectives and group.round == trial.arrived and group.settled:
                self.objectives.judge(group)
                if group.violation and group is not self.final:
                    self.breaking.add((group.number, group.round))
            if group.round == trial.arrived and group.settled and group is not self.final:
                self.timeline.append((self.rounds, group.number, group.round, group.score))

    def rank(
        self, groups: Iterable[Group], full: int, steadier: Mapping[Any, float] | None = None
    ) -> list[Group]:
        """Best first, where a course has `full` rounds. `steadier` replaces some groups' scores."""
        if self.objectives:
            return self.objectives.rank(groups, full, steadier)
        return rank(groups, self.larger_better, steadier)

    def ranked(self) -> list[Group]:
        """The groups that were scored, the winner first."""
        ranked = self.rank((group for group in self.groups if group.settled), 0)
        if self.objectives:
            winner = self.winner()
            return sorted(ranked, key=lambda group: group is not winner)
        named = self.named_winner
        if named is not None and math.isfinite(named.score) and named.failed <= ranked[0].failed:
            ranked.sort(key=lambda group: group is not named)
        return ranked

    def winner(self) -> Group | None:
        """The winner so far; none without a finite score, or if no finalist keeps the bounds."""
        if self.objectives:
            front, named = self.objectives.front(self.groups), self.named_winner
            if front and named and not self.objectives.modes:
                is_fit = named in self.objectives.finalists(self.groups) and not named.violation
                return named if is_fit and named.failed <= front[0].failed else front[0]
            return named if named in front else next(iter(front), None)
        return next((group for group in self.ranked()[:1] if math.isfinite(group.score)), None)

    def front(self) -> list[Group]:
        """The Pareto front of `hpo.objectives`, by the first of them; empty without any."""
        return self.objectives.front(self.groups) if self.objectives.modes else []

    def stages(self, event: Event) -> tuple[Stage, ...]:
        """The stages of the group that an `add` event would make."""
        at_round = event.get("at_round", 0)
        earlier = self.groups[event["parent"]].stages if at_round else ()
        clients = tuple(event["clients"]) if "clients" in event else None
        own = Stage(at_round, len(self.groups), event["params"] | event.get("extra", {}), clients)
        later = (
            Stage(round, own.group, params, clients) for round, params in event.get("later", ())
        )
        return (*(stage for stage in earlier if stage.after_round < at_round), own, *later)

    def _add(self, event: Event) -> None:
        number = len(self.groups)
        ids = {repeat: layout.trial_id(self.run, number, repeat) for repeat in event["repeats"]}
        if at_round := event.get("at_round"):
            parents = self.groups[event["parent"]].trials
            trials = [parent.offspring(ids[parent.repeat], at_round) for parent in parents]
        else:
            trials = [TrialState(trial_id, repeat) for repeat, trial_id in ids.items()]
        group_id = layout.group_id(self.run, number)
        group = Group(group_id, number, event["params"], trials, self.stages(event))
        if least := event.get("value"):
            group.values = {name: as_score(cost) for name, cost in least.items()}
            group.ruled_out, group.violation = True, self.objectives.excess(group.values)
        self.groups.append(self._index(group))

    def _add_final(self, event: Event) -> None:
        winner = self.groups[event["group"]]
        ids = {
            repeat: layout.trial_id(self.run, winner.number, repeat) for repeat in event["repeats"]
        }
        trials = [TrialState(trial_id, repeat) for repeat, trial_id in ids.items()]
        group = Group(winner.group_id, winner.number, winner.params, trials, winner.stages)
        group.round = 0
        # An extended search may keep its winner, whose final repeats are then there already.
        known = self._trials.get(trials[0].trial_id)
        self.final = known[0] if known else self._index(group)

    def _index(self, group: Group) -> Group:
        self._trials |= {trial.trial_id: (group, trial) for trial in group.trials}
        return group
