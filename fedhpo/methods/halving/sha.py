"""Successive halving (Jamieson and Talwalkar 2016), whose loop Hyperband and `auto` share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from fedhpo.errors import logger
from fedhpo.methods.common import over_a_space, require_last_round, require_trials
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup


@dataclass(frozen=True)
class Bracket:
    """One successive halving: `sizes[i]` candidates are trained to round `rungs[i]`."""

    sizes: list[int]
    rungs: list[int]

    @property
    def rounds(self) -> int:
        """What it costs for each repeat."""
        stages = zip(self.sizes, [0, *self.rungs], self.rungs, strict=False)
        return sum(size * (rung - start) for size, start, rung in stages)


def halve(study: Study, groups: list[TrialGroup], bracket: Bracket, judge: Any = None) -> None:
    """Train the best of `groups` to each rung in turn. Survivors go on from their checkpoints.

    `judge` has a `rank` and an `advance` that take the place of the study's.
    """
    for size, rung in zip(bracket.sizes, bracket.rungs, strict=True):
        ranked = (judge or study).rank(groups)
        groups = ranked[:size]
        study.release(ranked[size:])
        (judge or study).advance(groups, rung)


def plan_rungs(count: int, rounds: int, eta: int, budgets: Sequence[int]) -> list[int]:
    """The round at which each stage ends. The last stage has one group, and ends at `rounds`."""
    stages = 1
    while count > 1:
        count, stages = math.ceil(count / eta), stages + 1
    if not budgets:
        return [max(1, round(rounds / eta**k)) for k in reversed(range(stages))]
    if len(budgets) == 2:
        added = [min(budgets[0] * eta**stage, budgets[1]) for stage in range(stages)]
    else:
        added = [budgets[min(stage, len(budgets) - 1)] for stage in range(stages)]
    rungs = list(accumulate(added))
    if rungs[-1] > rounds:
        logger.warning(
            "hpo.sha.budgets reach round %d: the stages are clipped at "
            "federate.total_round_num, %d.",
            rungs[-1],
            rounds,
        )
    return [*(min(rung, rounds) for rung in rungs[:-1]), rounds]


def sha(study: Study) -> None:
    """Halve n candidates down to one, which is trained to round R."""
    hpo = study.cfg.hpo
    require_trials(study, hpo.init_cand_num, "hpo.init_cand_num")
    groups = [study.add(params) for params in study.sample(hpo.init_cand_num)]
    rounds = study.cfg.federate.total_round_num
    rungs = plan_rungs(len(groups), rounds, hpo.sha.elim_rate, hpo.sha.budgets)
    sizes = [math.ceil(len(groups) / hpo.sha.elim_rate**stage) for stage in range(len(rungs))]
    if len(hpo.objectives) > 1:  # a front of one would be no choice: keep each end, and one between
        sizes = [max(size, min(len(hpo.objectives) + 1, len(groups))) for size in sizes]
    halve(study, groups, Bracket(sizes, rungs))


SHA = over_a_space(sha, check=require_last_round)
