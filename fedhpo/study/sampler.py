"""What `study.sample` gives, and what its searcher is told."""

import math
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fedhpo.config import CN
from fedhpo.errors import ConfigError, logger
from fedhpo.search.searcher import LOSSES, VIOLATION, Searcher, batch_of, tell_recorded
from fedhpo.search.space import Space
from fedhpo.store import layout
from fedhpo.store.encoding import as_stored, to_json
from fedhpo.study.first import identity
from fedhpo.study.replay import Replay
from fedhpo.trials.group import Group, as_score
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.objectives import Values
from fedhpo.trials.work import Params

_MOST_MISSES = 200  # suggestions in a row that their costs rule out, before `sample` gives up


@dataclass(frozen=True)
class Known:
    """A candidate that an earlier run of the folder has scored."""

    trial_id: str
    params: Params
    scores: list[tuple[int, float | None]]  # by round, ascending
    places: list[int]  # among the groups of the run before, if the present searcher proposed it
    whole: bool  # whether each of the present repeats has a finite score at its last round
    # Beside each of `scores`, what the objectives and constraints name, if there are any.
    values: list[dict[str, float | None]] = field(default_factory=list)

    def values_at(self, index: int) -> dict[str, float]:
        """Those that go with `scores[index]`."""
        return {n: as_score(v) for n, v in self.values[index].items()} if self.values else {}


class Sampler:
    """Gives the first candidates, and then the searcher's.

    A searcher that learns is told the earlier runs' results, and so would not come upon its own
    proposals again. They are given in its place, so that more of the same search is only more.
    """

    def __init__(
        self,
        cfg: CN,
        space: Space,
        searcher: Searcher,
        ledger: Ledger,
        replay: Replay,
        first: list[Params],
        known: list[Known],
    ) -> None:
        self._hpo, self._space, self._searcher = cfg.hpo, space, searcher
        self._ledger, self._replay = ledger, replay
        self._learns = batch_of(searcher) != sys.maxsize
        self._hearer = getattr(searcher, "inner", searcher)  # of params that it did not suggest
        self._next, self._first, self._asked, self._deaf = 0, first, False, False
        self._suggested: dict[bytes, deque[str]] = defaultdict(deque)  # params -> ids, until added
        self._suggestion_of: dict[int, str] = {}  # group number -> the id that the searcher knows
        self._foreign: dict[str, dict[int, float | None]] = {}  # id -> the scores told, by round
        self._known = {identity(one.params) for one in known}
        self._had: set[bytes] = set()  # first candidates, and known ones that were added unasked
        self._given: Counter[bytes] = Counter()  # sampled, and not yet added
        self._passed: set[bytes] = set()  # the search has these, should the searcher suggest them
        self._sampled: set[bytes] = set()
        places = {place: one.params for one in known if self._learns for place in one.places}
        self._waiting = deque([*first, *(places[place] for place in sorted(places))])
        for one in known if self._learns else ():
            self._introduce(one.trial_id, one.params)
            for index, (round, score) in enumerate(one.scores):
                values, is_full = one.values_at(index), round >= cfg.federate.total_round_num
                judged = self._judged(values, ledger.objectives.violation(values), is_full)
                self._tell(one.trial_id, one.params, round, as_score(score), {}, judged)

    def sample(self, n: int, excess: Callable[[Params], float]) -> list[Params]:
        """The next `n`, without suggestions that have an `excess`; fewer if they run out."""
        samples: list[Params] = []
        new: list[Params] = []
        self._next, self._asked = max(self._next, len(self._ledger.groups)), True
        missed: list[tuple[float, Params]] = []  # since the last sample
        passed_before = self._ledger.passed_over
        while len(samples) < n and len(missed) < _MOST_MISSES:
            if not new:  # those that the journal holds are counted there
                passed_before = self._ledger.passed_over
            trial_id = layout.trial_id(self._ledger.run, self._next, self._hpo.trial_index)
            if self._waiting:
                if (name := identity(params := self._waiting.popleft())) in self._had:
                    continue
                self._passed.add(name)
                if params in self._first:
                    self._had.add(name)
                elif excess(params):
                    continue
                if self._learns and name not in self._known:
                    self._introduce(trial_id, params)
            elif (suggested := self._suggest(trial_id, new)) is None:
                break
            elif (name := identity(params := suggested)) in self._passed:
                self._passed.remove(name)  # once only: a small space must come round again
                self._next += self._learns  # which keeps its ids apart
                continue
            elif violation := excess(params):
                missed.append((violation, params))
                self._ledger.passed_over += name not in self._sampled
                self._sampled.add(name)
                self._next += 1
                self._tell_ruled_out(trial_id, params, violation)
                continue
            elif self._ledger.passed_over and name in self._sampled:
                n -= 1  # the constraints have left a finite space too few, and a repeat is no gain
                self._next += 1
                continue
            else:
                self._suggested[self._in_space(params)].append(trial_id)
            self._next += 1
            self._given[name] += 1
            samples.append(dict(params))
            self._sampled.add(name)
            missed.clear()
        if missed and not samples and not self._ledger.groups:  # so that the nearest can be named
            samples.append(dict(min(missed, key=lambda miss: miss[0])[1]))
            self._ledger.passed_over -= 1
        if new:
            event = {"event": "sample", "params": new}
            passed_over = self._ledger.passed_over - passed_before
            self._replay.write(event | ({"passed_over": passed_over} if passed_over else {}))
        return samples

    def _suggest(self, trial_id: str, new: list[Params]) -> Params | None:
        if self._replay.samples:
            params = self._replay.samples.popleft()
            tell_recorded(self._searcher, trial_id, params)
            return params
        if (suggested := self._searcher.suggest(trial_id)) is None:
            return None
        new.append(plain(suggested))
        return new[-1]

    def added(self, group: Group) -> None:
        """Link a new group to the suggestion that it came from, if any."""
        if waiting := self._suggested.get(self._in_space(group.params)):
            self._suggestion_of[group.number] = waiting.popleft()
            if group.ruled_out:
                trial_id = self._suggestion_of[group.number]
                self._tell_ruled_out(trial_id, group.params, group.violation)
        if self._known and (name := identity(group.params)) in self._known:
            if self._given[name]:
                self._given[name] -= 1
            else:
                self._had.add(name)
                self._passed.add(name)

    def completed(self, group: Group, full: int) -> None:
        """Tell the searcher where a group has arrived, on a course of `full` rounds."""
        if trial_id := self._suggestion_of.get(group.number):
            last = group.trials[0].last_result
            violation = self._ledger.objectives.outlook(group, full)
            judged = self._judged(group.values, violation, group.round >= full)
            self._tell(trial_id, group.params, group.round, group.score, last, judged)

    def _judged(self, values: Values, violation: float, is_full: bool) -> dict[str, Any]:
        """What a result gains under objectives or constraints."""
        if not (objectives := self._ledger.objectives):
            return {}
        judged = {LOSSES: objectives.losses(values), VIOLATION: violation}
        # A searcher that reads only the metric then avoids it as it does a failure.
        return judged | ({self._hpo.metric: math.nan} if is_full and violation else {})

    def _tell_ruled_out(self, trial_id: str, params: Params, violation: float) -> None:
        self._tell(trial_id, params, 0, math.nan, {}, self._judged({}, violation, True))

    def _introduce(self, trial_id: str, params: Params) -> None:
        self._foreign[trial_id] = {}
        self._suggested[self._in_space(params)].append(trial_id)
        if take := getattr(self._hearer, "on_trial_replayed", None):
            take(trial_id, dict(params))

    def _tell(
        self,
        trial_id: str,
        params: Params,
        round: int,
        score: float,
        last: dict[str, Any],
        judged: dict[str, Any],
    ) -> None:
        own = {self._hpo.metric: score, "training_iteration": round, "config": dict(params)}
        own |= judged
        told = self._foreign.get(trial_id)
        if told is None:
            self._searcher.on_trial_complete(trial_id, result=last | own)
        elif told.get(round, ...) != as_stored(score):
            told[round] = as_stored(score)
            try:
                self._hearer.on_trial_complete(trial_id, result=last | own)
            except LookupError as error:  # a user's searcher may know only its own ids
                if not self._deaf:
                    self._deaf = True
                    logger.warning(
                        "The searcher takes no results of candidates that it has not suggested "
                        "(%r). Its on_trial_replayed would be told their params.",
                        error,
                    )

    def warn_of_unused(self) -> None:
        """Say so if the scheduler has ended without the first candidates."""
        keys = [f"hpo.{key}" for key in ("first_candidates", "warm_start") if self._hpo[key]]
        left = sum(identity(params) not in self._had for params in self._first)
        if left and not self._asked:
            logger.warning(
                "The scheduler %s samples no candidates, so these keys have no effect: %s.",
                *(self._hpo.scheduler, ", ".join(keys)),
            )
        elif left:
            logger.warning(
                "The scheduler %s had no room for %d of the %d candidates of %s.",
                *(self._hpo.scheduler, left, len(self._first), " and ".join(keys)),
            )

    def _in_space(self, params: Params) -> bytes:
        return to_json([params.get(key) for key in self._space.keys])


def plain(params: Any) -> Params:
    """`params` as the journal would give them back."""
    try:
        return as_stored(dict(params))
    except TypeError as error:
        raise ConfigError(f"Params must be JSON data, and {params!r} is not: {error}.") from None
