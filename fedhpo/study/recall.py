"""The earlier runs' candidates that an extension has missed, and must not end worse than."""

from collections.abc import Sequence

import numpy as np

from fedhpo.study.first import identity
from fedhpo.study.sampler import Known
from fedhpo.trials.group import as_score
from fedhpo.trials.ledger import Ledger
from fedhpo.trials.objectives import front_numbers
from fedhpo.trials.work import Params

Recalled = list[tuple[Params, int]]  # each with the round that it was trained to


def _missed(known: Sequence[Known], ledger: Ledger, round: int) -> list[Known]:
    """Those whose repeats all came as far as `round`, where this run has not taken them."""
    there = {identity(group.params) for group in ledger.groups if group.round >= round}
    reached = (one for one in known if one.whole and one.scores[-1][0] >= round)
    return [one for one in reached if identity(one.params) not in there]


def for_winner(known: Sequence[Known], ledger: Ledger, rounds: int) -> Recalled:
    """The best of `known`, if it beats the winner. Without one, a course has `rounds`."""
    winner, sign = ledger.winner(), 1 if ledger.larger_better else -1

    def merit(one: Known) -> tuple[int, float]:
        return one.scores[-1][0], sign * as_score(one.scores[-1][1])

    best = max(_missed(known, ledger, winner.round if winner else rounds), key=merit, default=None)
    if best and (not winner or winner.failed or merit(best) > (winner.round, sign * winner.score)):
        return [(best.params, best.scores[-1][0])]
    return []


def for_front(known: Sequence[Known], ledger: Ledger, rounds: int) -> Recalled:
    """Those of `known` that keep the constraints, and that nothing in `ledger` dominates."""
    objectives, groups = ledger.objectives, ledger.groups
    round = next((group.round for group in objectives.finalists(groups)), rounds)
    ended = [(one, one.values_at(-1)) for one in _missed(known, ledger, round)]
    rivals = [
        (one, objectives.losses(values))
        for one, values in ended
        if not objectives.violation(values) and np.isfinite(objectives.losses(values)).all()
    ]
    furthest = max((one.scores[-1][0] for one, _ in rivals), default=round)
    rivals = [(one, losses) for one, losses in rivals if one.scores[-1][0] == furthest]
    front = [g for g in objectives.front(groups) if g.round == furthest and not g.failed]
    own = [objectives.losses(group.values) for group in front]
    depths = front_numbers([losses for _, losses in rivals] + own)
    return [
        (one.params, furthest)
        for (one, losses), depth in zip(rivals, depths, strict=False)
        if not depth and losses not in own
    ]
