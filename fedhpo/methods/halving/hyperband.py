"""Hyperband (Li et al. 2018, Algorithm 1). Survivors go on from their checkpoints."""

import math
from dataclasses import asdict
from fractions import Fraction

from fedhpo.config import CN
from fedhpo.errors import ConfigError, logger
from fedhpo.methods.common import (
    last_round,
    over_a_space,
    require_last_round,
    require_trials,
    within_budget,
)
from fedhpo.methods.halving.pictures import pictures
from fedhpo.methods.halving.sha import Bracket, halve
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup


def plan_brackets(low: int, high: int, eta: int) -> list[Bracket]:
    """A full cycle, widest first. It takes no logarithm, as log(243, 3) falls short of 5."""
    deepest = 0
    while low * eta ** (deepest + 1) <= high:
        deepest += 1
    brackets = []
    for s in range(deepest, -1, -1):
        count = math.ceil(Fraction((deepest + 1) * eta**s, s + 1))
        sizes = [count // eta**i for i in range(s + 1)]
        brackets.append(Bracket(sizes, [round(high / eta ** (s - i)) for i in range(s + 1)]))
    return brackets


def hyperband(study: Study) -> None:
    """Run `hpo.sha.iter` brackets, or one full cycle."""
    hpo = study.cfg.hpo
    cycle = plan_brackets(*_round_range(study.cfg), hpo.sha.elim_rate)
    study.course_rounds = cycle[0].rungs[-1]
    brackets, sizes = hpo.sha.iter or len(cycle), [bracket.sizes[0] for bracket in cycle]
    count = brackets // len(cycle) * sum(sizes) + sum(sizes[: brackets % len(cycle)])
    keys = "Hyperband's brackets (federate.total_round_num, hpo.sha)"
    reached = max(within_budget(study.cfg, count, cycle[0].rungs[0]), sizes[0])
    require_trials(study, reached, keys, at_once=False)
    # `fedhpo.run` passes on its default of 1.
    if study.cfg.place_of("hpo.init_cand_num") is not None and hpo.init_cand_num not in (1, count):
        logger.warning("hpo.init_cand_num has no effect: the brackets take %d candidates.", count)
    for number in range(brackets):
        bracket = cycle[number % len(cycle)]
        study.record("bracket", {"first_group": len(study.groups), **asdict(bracket)})
        if not (groups := _first_rung(study, bracket)):
            return
        # A searcher that runs out leaves fewer than were planned.
        sizes = [max(len(groups) // hpo.sha.elim_rate**k, 1) for k in range(len(bracket.rungs))]
        halve(study, groups, Bracket(sizes, bracket.rungs))


def _first_rung(study: Study, bracket: Bracket) -> list[TrialGroup]:
    """The bracket's candidates, scored; in small batches if the searcher learns."""
    groups: list[TrialGroup] = []
    while missing := bracket.sizes[0] - len(groups):
        batch = [
            study.add(params) for params in study.sample(min(study.suggestions_at_once, missing))
        ]
        if not batch:
            break
        study.advance(batch, to_round=bracket.rungs[0])
        groups += batch
    return groups


def _round_range(cfg: CN) -> tuple[int, int]:
    budgets = list(cfg.hpo.sha.budgets) or [1, cfg.federate.total_round_num]
    low, high = budgets[0], budgets[-1]
    if low > high:
        raise ConfigError(
            f"hpo.sha.budgets is {budgets}, and Hyperband reads it as the fewest and the most "
            "rounds of a candidate. Put the smaller first."
        )
    if len(budgets) != 2:
        logger.warning(
            "Hyperband reads only the first and last of hpo.sha.budgets: %d to %d rounds.",
            low,
            high,
        )
    return low, last_round(cfg)


HB = over_a_space(hyperband, check=require_last_round, pictures=pictures)
