"""The interface between a scheduler, which decides, and everything that carries it out."""

import operator
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fedhpo import limits
from fedhpo.config import CN
from fedhpo.errors import ConfigError
from fedhpo.register import get_scheduler
from fedhpo.search.searcher import Searcher, batch_of
from fedhpo.search.space import Space
from fedhpo.store.encoding import to_json
from fedhpo.store.journal import Event
from fedhpo.study import recall
from fedhpo.study.advance import SearchOver
from fedhpo.study.budget import Budget
from fedhpo.study.probes import Probe, jobs_of, summed_up
from fedhpo.study.replay import Replay
from fedhpo.study.sampler import Known, Sampler, plain
from fedhpo.study.screening import Screen
from fedhpo.trials.group import Group, TrialGroup, as_score
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.objectives import Objectives
from fedhpo.trials.work import Job, Outcome, Params, Runner, Stage

if TYPE_CHECKING:
    from fedhpo.course.federation import Federation

_SCHEDULER_STREAM = 0x5C4ED  # keeps `rng` apart from a searcher that is given the same seed


class Advancing(Protocol):
    """Carries out advances: by training, or on scripted scores in a dry run."""

    @property
    def folder(self) -> Path | None:
        """The experiment folder; None in a dry run."""

    def advance(self, groups: list[Group], to_round: int) -> None: ...

    def probe(self, jobs: list[Job], rounds: int) -> list[Outcome]: ...

    def checkpoints(self, group: Group) -> list[Path | None]: ...

    def hold(self, group: Group) -> None: ...

    def release(self, group: Group) -> None: ...


class Study:
    """What a scheduler is given. It owns repeats, ranking, the journal and the budget.

    A resume runs the scheduler again, and holds each of its decisions against the journal.

    Attributes:
        cfg: The frozen config.
        space: The search space.
        rng: A seeded generator. A scheduler that draws only from it can be resumed.
        clients: The names of the clients; none for a trainable.
        repeats: The repeat indices that each group trains.
        course_rounds: The rounds of a whole course, for which `hpo.constraints` hold. A method that
            ends them elsewhere than at `federate.total_round_num` sets this before it samples.
        searcher: What `sample` asks, for a method that briefs its own. A dry run's is a blind one.
        suggestions_at_once: How many candidates to sample before the searcher hears their scores.
        first_candidates: The params of `hpo.first_candidates` and `hpo.warm_start`, completed.
            `sample` gives them first. A dry run has only those of the former.
        earlier_candidates: In an extension, `(params, rounds)` for each plain group of the earlier
            runs that lies in the space, oldest first. To add it and advance it to those `rounds`
            trains only new repeats, but counts against the budget. `sample` then passes it over.
        sampling_changed: Whether `earlier_candidates` come from another scheduler, searcher or
            space.
        folder: The experiment folder. Touch its files only within `once`.
        dry_run: Whether nothing is trained or written and the scores are made up, as for `check`.
        will_overwrite: In a method's `check`: whether `--overwrite` is about to remove its files.

    Examples:
        >>> @fedhpo.register_scheduler("halve_once")
        ... def halve_once(study):
        ...     groups = [study.add(params) for params in study.sample(8)]
        ...     study.advance(groups, to_round=2)
        ...     study.advance(study.rank(groups)[:4], to_round=10)
        >>> space = {"train.optimizer.lr": {"type": "float", "lower": 0.01, "upper": 1.0}}
        >>> fedhpo.tune({"hpo": {"scheduler": "halve_once", "ss": space}}).stats()["rounds"]
        48
    """

    def __init__(
        self,
        cfg: CN,
        space: Space,
        searcher: Searcher,
        runner: Runner,
        ledger: Ledger,
        replay: Replay,
        advancer: Advancing,
        overwrites: bool = False,
        first: Sequence[Params] = (),
        known: Sequence[Known] = (),
    ) -> None:
        hpo = cfg.hpo
        self.cfg, self.space, self.clients = cfg, space, runner.clients
        self.rng = np.random.default_rng([cfg.seed, _SCHEDULER_STREAM])
        self.repeats = range(hpo.trial_index, hpo.trial_index + hpo.repeat)
        self.suggestions_at_once = batch_of(searcher)
        self.folder = advancer.folder or Path(hpo.working_folder).expanduser().absolute()
        self.dry_run, self.will_overwrite = advancer.folder is None, overwrites
        self._method, self.searcher, self._runner = get_scheduler(hpo.scheduler), searcher, runner
        self._ledger, self._replay, self._advancer = ledger, replay, advancer
        self._budget = Budget(hpo.budget, hpo.final_repeats, ledger, replay)
        self.first_candidates = [dict(params) for params in first]
        self.earlier_candidates = tuple(
            (dict(k.params), [round for round, _ in k.scores]) for k in known
        )
        self.sampling_changed = bool(known) and not any(one.places for one in known)
        self._known = known
        self.course_rounds: int = cfg.federate.total_round_num
        self._screen = Screen(Objectives.of(hpo), runner)
        self._sampler = Sampler(cfg, space, searcher, ledger, replay, list(first), list(known))

    @property
    def federation(self) -> "Federation":
        """The clients' rows, and who trains when. A search over a trainable is refused here.

        | member | gives |
        |---|---|
        | `trainable` | The names of the clients that take part and have rows to train on. |
        | `tunable` | Those of them that also have rows for `hpo.metric`. |
        | `rows(client=None, raw=False)` | The training inputs and labels; `raw` is unscaled. |
        | `sampled(round, repeat)` | The names of the clients that train in that round. |
        | `classes` | The label of each class index; None for regression. |
        | `is_table` | Whether the inputs are columns of numbers. |
        | `model_takes_any_width` | Whether the model is built in, and fits any number of inputs. |
        | `fingerprint` | JSON data that differs if the data or the model does. |

        Under private training, what tells of single clients raises a `ConfigError`.
        """
        if not self.clients:
            name = self.cfg.hpo.scheduler
            raise ConfigError(f"{name} tunes on clients, and a trainable has none.")
        return self._runner.federation

    @property
    def groups(self) -> Sequence[TrialGroup]:
        """All that were added, oldest first."""
        return tuple(self._ledger.groups)

    @property
    def rounds_spent(self) -> int:
        """The rounds of all trials and probes so far, with those that an extension has reused."""
        return self._ledger.rounds

    @property
    def rounds_left(self) -> int:
        """What `hpo.budget` leaves, beside the winner's final repeats; huge without a budget."""
        return self._budget.left(self.cfg.federate.total_round_num)

    def sample(self, n: int) -> list[Params]:
        """The next `n` param dicts: `first_candidates`, then the searcher's until it runs out.

        A suggestion whose costs are known to break `hpo.constraints` gives way to the next.

        Args:
            n: How many are wanted.

        Returns:
            Params by dotted key, for `add`.
        """
        limits.TRIALS.require(n, "study.sample")
        return self._sampler.sample(n, self._excess)

    def add(
        self,
        params: Mapping[str, Any],
        parent: TrialGroup | None = None,
        at_round: int | None = None,
        clients: Sequence[str | int] | None = None,
        *,
        overrides: Mapping[str, Any] | None = None,
        later: Mapping[int, Params] | None = None,
    ) -> TrialGroup:
        """A new group, which trains once it is advanced.

        Args:
            params: Its params, by dotted key.
            parent: A group from whose state each repeat starts.
            at_round: The round of that state, if it is earlier than the parent's present one.
            clients: The only ones that train and are scored: names, or indices from 0.
            overrides: More config values, which go to `best_config.yaml` but not `results.csv`.
            later: For some rounds, the params that take the place of `params` after that round.
        """
        limits.TRIALS.require((len(self._ledger.groups) + 1) * len(self.repeats), "study.add")
        event: Event = {"event": "add", "params": plain(params), "repeats": list(self.repeats)}
        if overrides:
            event["extra"] = plain(overrides)
        if later is not None:
            rounds = sorted(map(operator.index, later))
            # The config of `run` may hold grids and computed values, which are not in the space.
            whole = getattr(self.searcher, "whole_schedule", list)
            event["params"], *rest = map(plain, whole([params, *(later[r] for r in rounds)]))
            event |= {"later": list(zip(rounds, rest, strict=True))} if rest else {}
        if parent is not None:
            at_round = parent.round if at_round is None else operator.index(at_round)
            if not 0 <= at_round <= parent.round:
                raise ConfigError(
                    f"study.add: at_round is {at_round}, and the parent {parent.group_id} has "
                    f"been trained to round {parent.round}."
                )
            event |= {"parent": parent.number, "at_round": at_round}
        elif at_round:
            raise ConfigError("study.add: at_round needs a parent.")
        if clients is not None:
            event["clients"] = self._client_names(clients)
        if self._method.overrides and (own := self._method.overrides(self, dict(event["params"]))):
            event["extra"] = event.get("extra", {}) | plain(own)
        # Once results exist, params that cannot be trained fail their own trials, not the search.
        if not (self._ledger.spent.trials or self._ledger.reused):
            self._runner.check(self._ledger.stages(event))
        if self.cfg.hpo.constraints:
            least = self._screen.excessive_costs(self._ledger.stages(event), self.course_rounds)
            event |= {"value": least} if least else {}
        self._decide(event)
        group = self._ledger.groups[-1]
        if not group.ruled_out:
            self._advancer.hold(group)
        self._sampler.added(group)
        return group

    def advance(self, groups: Iterable[TrialGroup], to_round: int) -> None:
        """Train every repeat of `groups` up to `to_round`, and evaluate there.

        A group that is there or further, or is ruled out, stays as it is. If `hpo.budget` does not
        cover all groups, the first that fit are trained and the search ends.

        Args:
            groups: Those to train. They advance together.
            to_round: The round to arrive at, counted from the start of the course.
        """
        to_round = operator.index(to_round)
        if to_round < 1:
            raise ConfigError(f"study.advance: to_round must be at least 1, not {to_round}.")
        behind = [
            group
            for group in dict.fromkeys(map(self._own, groups))
            if not group.ruled_out
            if group.round < to_round or (group.round == to_round and not group.settled)
        ]
        affordable = self._budget.affordable(behind, to_round)
        if affordable:
            numbers = [group.number for group in affordable]
            self._replay.decide({"event": "advance", "groups": numbers, "to_round": to_round})
            self._advancer.advance(affordable, to_round)
        for group in affordable:
            self._sampler.completed(group, self.course_rounds)
        if len(affordable) < len(behind):
            raise SearchOver("budget")

    def rank(
        self, groups: Iterable[TrialGroup], scores: Mapping[TrialGroup, float] | None = None
    ) -> list[TrialGroup]:
        """Best first: by fewer failed repeats, more rounds, the better score, the older group.

        Under `hpo.constraints`, those that keep them come first. Under `hpo.objectives`, groups
        of equal rounds go front by front, and within a front the least crowded first.

        Args:
            groups: Those to rank.
            scores: For some of them, a score that takes the place of their own finite one.
        """
        return list(self._ledger.rank(map(self._own, groups), self.course_rounds, scores))

    def release(self, groups: Iterable[TrialGroup]) -> None:
        """`groups` will not go on, so their checkpoints may be removed; but not the front's."""
        front = [group for group in self._ledger.front() if group.round >= self.course_rounds]
        for group in map(self._own, groups):
            if group not in front:
                self._advancer.release(group)

    def checkpoints(self, group: TrialGroup) -> list[Path | None]:
        """The folder of each repeat's present state in `group`; None for one that has failed.

        It is removed once the group goes on, so copy what a later `Probe` needs.
        """
        return self._advancer.checkpoints(self._own(group))

    def probe(self, probes: Sequence[Probe]) -> list[float]:
        """Train `probes`, which are of one length, and give each one's mean score.

        They count against the budget, and get no folder or row. A score is not finite if any
        repeat's is not.

        Args:
            probes: Each `Probe`.
        """
        lengths = {probe.rounds for probe in probes}
        if len(lengths) > 1:
            raise ConfigError(f"study.probe: the probes have {sorted(lengths)} rounds. Ask apart.")
        if not probes:
            return []
        jobs, (rounds,) = [job for probe in probes for job in jobs_of(probe, self.repeats)], lengths
        if rounds * len(jobs) > self.rounds_left:
            raise SearchOver("budget")
        hpo = self.cfg.hpo
        asked = to_json([(p.params, p.clients, p.rounds, p.after_round) for p in probes])
        event = self._replay.decide(
            {"event": "probes", "count": len(probes), "checksum": zlib.crc32(asked)},
            lambda: summed_up(
                self._advancer.probe(jobs, rounds), jobs, rounds, hpo.repeat, hpo.metric
            ),
        )
        self._ledger.apply(event)
        return [as_score(score) for score in event["value"]["scores"]]

    def once(self, name: str, compute: Callable[[], Any], dry: Any = None) -> Any:
        """Take a step that a resume must not take again: one that is slow, or touches files.

        Args:
            name: What the journal calls it.
            compute: Gives JSON data, which a resume gets from the journal.
            dry: What a dry run gets instead.
        """
        if self.dry_run:
            return dry
        return self._replay.decide({"event": "once", "name": name}, compute)["value"]

    def record(self, name: str, value: Any) -> None:
        """Journal the JSON data `value` under `name`, for the method's summary and pictures."""
        self._decide({"event": "record", "name": name, "value": value})

    def finish(self, winner: TrialGroup, per_client: Mapping[str, Params] | None = None) -> None:
        """Name the `winner`, which must have a finite score, and the params `per_client`.

        It is passed over if it breaks `hpo.constraints`, or is not on the front of the objectives.
        Without this call, the first by `rank` wins.

        Args:
            winner: One of the groups.
            per_client: The params of each client by its name, for the summary.
        """
        self._decide({"event": "finish", "winner": winner.number, "per_client": per_client})

    def _excess(self, params: Params) -> float:
        """The violation that a plain group with these params is sure to have."""
        if not self.cfg.hpo.constraints:
            return 0.0
        own = self._method.overrides(self, dict(params)) if self._method.overrides else {}
        stage = Stage(0, len(self._ledger.groups), params | plain(own))
        least = self._screen.excessive_costs((stage,), self.course_rounds)
        return self._screen.objectives.excess(least)

    def _own(self, group: TrialGroup) -> Group:
        return self._ledger.groups[group.number]

    def _decide(self, event: Event) -> None:
        self._ledger.apply(self._replay.decide(event))

    def _client_names(self, clients: Sequence[str | int]) -> list[str]:
        names = self.clients
        wrong = [c for c in clients if not isinstance(c, str) and not 0 <= c < len(names)]
        if wrong or isinstance(clients, str) or not len(clients):
            raise ConfigError(
                f"study.add: clients must list names, or indices below {len(names)}, "
                f"not {clients!r}."
            )
        return [client if isinstance(client, str) else names[client] for client in clients]


class DrivenStudy(Study):
    """A `Study` with the one call that is not its scheduler's to make."""

    def _recall(self) -> None:
        """Add the earlier runs' candidates that beat a winner which only the ranking has chosen."""
        if not self._known or self._ledger.named_winner:
            return
        if self._ledger.objectives:
            found = recall.for_front(self._known, self._ledger, self.course_rounds)
        else:
            found = recall.for_winner(self._known, self._ledger, self.cfg.federate.total_round_num)
        for params, round in found:
            self._decide({"event": "add", "params": params, "repeats": list(self.repeats)})
            self._advancer.advance(self._ledger.groups[-1:], round)  # beyond the budget: it is free

    def _retest_winner(self) -> None:
        winner = self._ledger.winner()
        if winner and self.cfg.hpo.final_repeats:
            repeats = [self.repeats[-1] + 1 + k for k in range(self.cfg.hpo.final_repeats)]
            self._decide({"event": "final", "group": winner.number, "repeats": repeats})
            if final := self._ledger.final:
                self._advancer.advance([final], winner.round)

    def carry_out(self) -> None:
        """Run the scheduler, and then the winner's final repeats."""
        reason = "done"
        try:
            self._method.run(self)
        except SearchOver as over:
            reason = str(over)
        try:
            if reason != "time":
                self._sampler.warn_of_unused()
                self._recall()
                self._retest_winner()
        except SearchOver as over:
            reason = str(over)
        self._replay.require_used_up(reason)
        self._ledger.ended = reason
