"""The interface between a scheduler, which decides, and everything that carries it out."""

import operator
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fedhpo.config import CN
from fedhpo.errors import ConfigError
from fedhpo.methods.fedex.wrap import arms_around
from fedhpo.register import SCHEDULERS, unwrapped
from fedhpo.search.searcher import Searcher, batch_of, tell_recorded
from fedhpo.search.space import Space
from fedhpo.store import layout
from fedhpo.store.encoding import as_stored, to_json
from fedhpo.store.journal import Event
from fedhpo.study import budget
from fedhpo.study.advance import SearchOver
from fedhpo.study.probes import Probe, summed_up
from fedhpo.study.replay import Replay
from fedhpo.trials.group import TrialGroup, as_score, rank
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.work import Job, Outcome, Params, Runner

_SCHEDULER_STREAM = 0x5C4ED  # keeps `rng` apart from a searcher that is given the same seed


class Advancing(Protocol):
    """Carries out advances: by training, or on scripted scores to price a search."""

    @property
    def folder(self) -> Path | None:
        """The experiment folder; None while a search is only priced."""

    def advance(self, groups: list[TrialGroup], to_round: int) -> None: ...

    def probe(self, jobs: list[Job], rounds: int) -> list[Outcome]: ...

    def checkpoints(self, group: TrialGroup) -> list[Path | None]: ...

    def hold(self, group: TrialGroup) -> None: ...

    def release(self, group: TrialGroup) -> None: ...


class Study:
    """What a scheduler is given. It owns repeats, ranking, the journal and the budget.

    Attributes:
        cfg: The frozen config.
        space: The search space.
        rng: A seeded generator. A scheduler that draws only from it can be resumed.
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
    ) -> None:
        self.cfg, self.space = cfg, space
        self.rng = np.random.default_rng([cfg.seed, _SCHEDULER_STREAM])
        self._searcher, self._runner = searcher, runner
        self._ledger, self._replay, self._advancer = ledger, replay, advancer
        self._next_suggestion = 0
        self._suggested: dict[bytes, deque[str]] = defaultdict(deque)  # params -> ids, until added
        self._suggestion_of: dict[int, str] = {}  # group number -> the id that the searcher knows

    def sample(self, n: int) -> list[Params]:
        """The searcher's next `n` param dicts; fewer if it runs out."""
        samples, new = [], []
        self._next_suggestion = max(self._next_suggestion, len(self._ledger.groups))
        for _ in range(n):
            trial_id = layout.trial_id(self._ledger.run, self._next_suggestion, self._repeats[0])
            if self._replay.samples:
                params = self._replay.samples.popleft()
                tell_recorded(self._searcher, trial_id, params)
            elif (suggested := self._searcher.suggest(trial_id)) is None:
                break
            else:
                new.append(params := _plain(suggested))
            self._next_suggestion += 1
            self._suggested[self._identity(params)].append(trial_id)
            samples.append(dict(params))
        if new:
            self._replay.write({"event": "sample", "params": new})
        return samples

    def add(
        self,
        params: Mapping[str, Any],
        parent: TrialGroup | None = None,
        at_round: int | None = None,
        clients: Sequence[str | int] | None = None,
    ) -> TrialGroup:
        """A new group. With `parent`, each repeat starts from the state of the parent's.

        That state is the one as of this call, or of the earlier round `at_round`. With `clients`
        (names, or indices from 0), only those train and are scored.
        """
        return self._add(params, {}, parent, at_round, clients)

    def _add(
        self,
        params: Mapping[str, Any],
        extra: Params,
        parent: TrialGroup | None = None,
        at_round: int | None = None,
        clients: Sequence[str | int] | None = None,
        later: Sequence[tuple[int, Params]] = (),
    ) -> TrialGroup:
        """`add`, with what goes to `best_config.yaml` but not to `results.csv`.

        That is `extra` overrides, and the `later` params that hold after each of their rounds.
        """
        event: Event = {"event": "add", "params": _plain(params), "repeats": self._repeats}
        if extra:
            event["extra"] = _plain(extra)
        if later:
            event["later"] = later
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
        if unwrapped(self.cfg.hpo.scheduler) != self.cfg.hpo.scheduler:
            arms = arms_around(self.cfg, self.space, event["params"], len(self._ledger.groups))
            event["extra"] = event.get("extra", {}) | _plain({"hpo.fedex.ss": arms})
        # Once results exist, params that cannot be trained fail their own trials, not the search.
        if not self._ledger.spent.trials:
            self._runner.check(self._ledger.stages(event))
        self._decide(event)
        group = self._ledger.groups[-1]
        self._advancer.hold(group)
        if waiting := self._suggested.get(self._identity(group.params)):
            self._suggestion_of[group.number] = waiting.popleft()
        return group

    def advance(self, groups: Iterable[TrialGroup], to_round: int) -> None:
        """Train every repeat up to `to_round`, and evaluate there.

        A group that is there or further stays as it is. If `hpo.budget` does not cover all groups,
        the first that fit are trained and the search ends.
        """
        to_round = operator.index(to_round)
        if to_round < 1:
            raise ConfigError(f"study.advance: to_round must be at least 1, not {to_round}.")
        behind = [
            group
            for group in dict.fromkeys(groups)
            if group.round < to_round or (group.round == to_round and not group._settled)
        ]
        affordable = budget.affordable(self.cfg.hpo, self._ledger, behind, to_round)
        if affordable:
            numbers = [group.number for group in affordable]
            self._replay.decide({"event": "advance", "groups": numbers, "to_round": to_round})
            self._advancer.advance(affordable, to_round)
        for group in affordable:
            if group.number in self._suggestion_of:
                result = {
                    **group._trials[0].last_result,
                    self.cfg.hpo.metric: group.score,
                    "training_iteration": group.round,
                    "config": dict(group.params),
                }
                self._searcher.on_trial_complete(self._suggestion_of[group.number], result=result)
        if len(affordable) < len(behind):
            raise SearchOver("budget")

    def rank(self, groups: Iterable[TrialGroup]) -> list[TrialGroup]:
        """Best first: by fewer failed repeats, more rounds, the better score, the older group."""
        return rank(groups, self._ledger.larger_better)

    def release(self, groups: Iterable[TrialGroup]) -> None:
        """These will not go on, so their checkpoints may be removed."""
        for group in groups:
            self._advancer.release(group)

    def record(self, name: str, value: Any) -> None:
        """Journal JSON data of the method's own, for the analysis and the report."""
        self._decide({"event": "record", "name": name, "value": value})

    def finish(self, winner: TrialGroup, per_client: Mapping[str, Params] | None = None) -> None:
        """Name the winner, and each client's params. A group without a finite score cannot win."""
        self._decide({"event": "finish", "winner": winner.number, "per_client": per_client})

    @property
    def _repeats(self) -> list[int]:
        return [self.cfg.hpo.trial_index + offset for offset in range(self.cfg.hpo.repeat)]

    @property
    def _pricing(self) -> bool:
        """Whether the scores are scripted, to find what the search will cost."""
        return self._advancer.folder is None

    @property
    def _batch(self) -> int:
        """How many candidates to sample before the searcher is told their scores."""
        return batch_of(self._searcher)

    def _decide(self, event: Event) -> None:
        self._ledger.apply(self._replay.decide(event))

    def _probe(self, probes: Sequence[Probe]) -> list[float]:
        """Each probe's score, as the mean over the repeats. All must be of one length."""
        jobs = [job for probe in probes for job in probe.jobs(self._repeats)]
        (rounds,) = {probe.rounds for probe in probes}
        if rounds * len(jobs) > self._rounds_left():
            raise SearchOver("budget")
        asked = to_json([(p.params, p.clients, p.rounds, p.after_round) for p in probes])
        event = self._replay.decide(
            {"event": "probes", "count": len(probes), "checksum": zlib.crc32(asked)},
            lambda: summed_up(
                self._advancer.probe(jobs, rounds), jobs, self.cfg.hpo.repeat, self.cfg.hpo.metric
            ),
        )
        self._ledger.apply(event)
        return [as_score(score) for score in event["value"]["scores"]]

    def _once(self, name: str, compute: Callable[[], Any], priced: Any) -> Any:
        """The JSON data that `compute` gives. A replay gets it from the journal.

        It suits what is slow, or depends on the folder's files. Pricing gets `priced` instead.
        """
        if self._pricing:
            return priced
        return self._replay.decide({"event": "once", "name": name}, compute)["value"]

    def _rounds_left(self, closing: int = 0) -> int:
        """What `hpo.budget` leaves, beside `closing` rounds and the winner's final repeats."""
        course = self.cfg.federate.total_round_num
        return budget.rounds_left(self.cfg.hpo, self._ledger, course) - closing

    def _identity(self, params: Params) -> bytes:
        return to_json([params.get(key) for key in self.space.keys])

    def _client_names(self, clients: Sequence[str | int]) -> list[str]:
        names = self._runner.clients
        wrong = [c for c in clients if not isinstance(c, str) and not 0 <= c < len(names)]
        if wrong or isinstance(clients, str) or not len(clients):
            raise ConfigError(
                f"study.add: clients must list names, or indices below {len(names)}, "
                f"not {clients!r}."
            )
        return [client if isinstance(client, str) else names[client] for client in clients]

    def _retest_winner(self) -> None:
        winner = self._ledger.winner()
        if winner and self.cfg.hpo.final_repeats:
            repeats = [self._repeats[-1] + 1 + k for k in range(self.cfg.hpo.final_repeats)]
            self._decide({"event": "final", "group": winner.number, "repeats": repeats})
            if final := self._ledger.final:
                self._advancer.advance([final], winner.round)

    def _search(self) -> None:
        """Run the scheduler, then the winner's final repeats, and journal the end."""
        reason = "done"
        try:
            SCHEDULERS[unwrapped(self.cfg.hpo.scheduler)](self)
        except SearchOver as over:
            reason = str(over)
        try:
            if reason != "time":
                self._retest_winner()
        except SearchOver as over:
            reason = str(over)
        self._replay.end(reason)
        self._ledger.ended = reason


def _plain(params: Mapping[str, Any]) -> Params:
    try:
        return as_stored(dict(params))
    except TypeError as error:
        raise ConfigError(f"Params must be JSON data, and {params!r} is not: {error}.") from None
