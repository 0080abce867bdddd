"""`auto`: gentle halving, first over a design and then over a model's proposals.

Early rounds favour rates that are too high for a whole course, so a bracket drops few candidates
at a time.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict

from fedhpo.config import CN, global_cfg
from fedhpo.errors import ConfigError, logger
from fedhpo.methods.auto.guided import GuidedSearcher
from fedhpo.methods.auto.judge import Judge
from fedhpo.methods.auto.plan import FIRST_COURSES, WITH_PRIOR, WITHOUT_PRIOR, fit_bracket
from fedhpo.methods.auto.prior import prior_of
from fedhpo.methods.common import over_a_space, require_last_round, require_trials
from fedhpo.methods.halving.pictures import pictures
from fedhpo.methods.halving.sha import halve
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup


def _budget(study: Study) -> int:
    """The rounds that each repeat may take. Without a budget, those of random search."""
    require_last_round(study)
    hpo, rounds = study.cfg.hpo, study.cfg.federate.total_round_num
    if not hpo.budget:
        return hpo.init_cand_num * rounds
    if (budget := study.rounds_left // hpo.repeat) < rounds:
        raise ConfigError(
            f"hpo.budget is {hpo.budget} rounds, and training a single candidate to round {rounds} "
            f"takes {rounds * (hpo.repeat + hpo.final_repeats)} with its repeats. Raise the "
            f"budget: {rounds * (FIRST_COURSES * hpo.repeat + hpo.final_repeats)} is a good start."
        )
    return budget


def auto(study: Study) -> None:
    """Spend the budget on brackets, and take the best of those that reach round R."""
    cfg = study.cfg
    budget, rounds = _budget(study), cfg.federate.total_round_num
    keys = "auto's plan for " + ("hpo.budget" if cfg.hpo.budget else "hpo.init_cand_num")
    require_trials(study, budget // rounds, keys)  # the fewest, as planning takes time too
    prior = prior_of(study) if cfg.hpo.searcher in ("random", "gp") else None
    if isinstance(study.searcher, GuidedSearcher):
        study.searcher.prior = prior
    judge = Judge(study)
    tried = _adopted(study, judge, budget)
    used = math.ceil(study.rounds_spent / cfg.hpo.repeat)
    recipe = WITH_PRIOR if prior else WITHOUT_PRIOR
    brackets = (recipe.later_brackets if tried else recipe.brackets)(budget - used, rounds)
    if not brackets:
        logger.info(
            "The earlier runs' candidates leave less than a course of the budget, so auto tries "
            "no new one."
        )
    candidates = len(tried) + sum(bracket.sizes[0] for bracket in brackets)
    require_trials(study, candidates, keys)
    _warn_of_idle_keys(cfg, candidates)
    planned = used + sum(bracket.rounds for bracket in brackets)

    def left() -> int:  # of the plan, and not of the budget, so that `check` gives a bound
        return planned - math.ceil(study.rounds_spent / cfg.hpo.repeat)

    for bracket in brackets:
        if not (groups := _new_groups(study, bracket.sizes[0], tried)):
            break
        if used_up := len(groups) < bracket.sizes[0]:  # then more of the space is trained to R
            bracket = fit_bracket(left(), bracket.rungs, most=len(groups))
        study.record("bracket", {"first_group": len(tried), **asdict(bracket)})
        tried += groups
        halve(study, groups, bracket, judge)
        study.release(judge.by_score(tried)[1:])
        if used_up:
            break
    if tried:
        _finish(study, judge, tried, left)


def _adopted(study: Study, judge: Judge, budget: int) -> list[TrialGroup]:
    """The earlier runs' candidates, where they stopped, if they are a part of this search.

    Those that were dropped have no checkpoint, so to go on with one would train it twice.
    They must leave a course to another space or to new first candidates, which would go untried.
    """
    course = study.cfg.federate.total_round_num
    ends = [rounds[-1] for _, rounds in study.earlier_candidates]
    known = [params for params, _ in study.earlier_candidates]
    asks_for_new = study.sampling_changed or any(p not in known for p in study.first_candidates)
    if course not in ends or sum(ends) + asks_for_new * course > budget:
        return []
    alike = defaultdict(list)
    for params, rounds in study.earlier_candidates:
        alike[tuple(rounds)].append(study.add(params))
    for scored, groups in alike.items():
        judge.advance_through(groups, scored)
    return list(study.groups)


def _finish(study: Study, judge: Judge, tried: list[TrialGroup], left: Callable[[], int]) -> None:
    """If all finalists have diverged or break a constraint, what is left goes to the next best."""
    rounds = study.cfg.federate.total_round_num
    while math.isfinite((best := judge.by_score(tried)[0]).score) and best.round < rounds:
        if rounds - best.round > left():
            if not any(math.isfinite(g.score) and g.round == rounds for g in tried):
                logger.warning(
                    "Every candidate that was to reach round %d has diverged or failed. The winner "
                    "was trained to round %d only, and may not last either. Narrow the space.",
                    *(rounds, best.round),
                )
            break
        judge.advance([best], rounds)
    if not study.cfg.hpo.objectives:  # of which the first names the winner
        study.finish(best)


def _warn_of_idle_keys(cfg: CN, candidates: int) -> None:
    keys = ["hpo.sha.elim_rate", "hpo.sha.budgets", "hpo.sha.iter"]
    if cfg.hpo.budget and cfg.hpo.init_cand_num != 1:  # `fedhpo.run` passes on its default of 1
        keys.append("hpo.init_cand_num")
    if idle := [key for key in keys if cfg.lookup(key) != global_cfg.lookup(key)]:
        logger.warning(
            "auto plans its own stages, for %d candidates. These keys have no effect: %s.",
            *(candidates, ", ".join(idle)),
        )


def _new_groups(study: Study, count: int, tried: list[TrialGroup]) -> list[TrialGroup]:
    """Up to `count` groups. Params that come again would only repeat their course."""
    seen, groups = {repr(sorted(group.params.items())) for group in tried}, []
    for params in study.sample(count):
        if (identity := repr(sorted(params.items()))) not in seen or study.dry_run:
            seen.add(identity)
            groups.append(study.add(params))
    return groups


AUTO = over_a_space(
    auto,
    check=_budget,
    searcher=GuidedSearcher,
    allows_other_searcher=True,
    pictures=pictures,
    revision=1,
)
