"""What several methods ask of a search."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from fedhpo import limits
from fedhpo.config import CN
from fedhpo.errors import ConfigError, logger
from fedhpo.method import Method
from fedhpo.register import get_scheduler
from fedhpo.search.space import Space
from fedhpo.study.study import Study
from fedhpo.trials.group import SCORE_ROUNDING, TrialGroup
from fedhpo.trials.work import ENDLESS

# So many are added even beyond the budget, so that a usual search lists all its candidates.
_SPARE_TRIALS = 1000

over_a_space = partial(Method, needs_space=True, dry_run_first=True)


def require_last_round(study: Study) -> None:
    """Refuse trials without an end, for a method that cuts their course into stages."""
    if study.cfg.federate.total_round_num == ENDLESS:
        name = study.cfg.hpo.scheduler
        raise ConfigError(f"The scheduler '{name}' needs stop={{'training_iteration': ...}}.")


def require_trials(study: Study, candidates: int, keys: str, *, at_once: bool = True) -> None:
    """Refuse so many `candidates`, which the config's `keys` ask for, before any is made.

    Where they do not come `at_once`, the clock or a user's searcher may end a real search first.
    """
    hpo = study.cfg.hpo
    if not at_once and not study.dry_run and (hpo.time_budget or hpo.trainable):
        return
    limits.TRIALS.require(candidates * hpo.repeat + hpo.final_repeats, f"{keys} with hpo.repeat")
    if get_scheduler(hpo.scheduler).overrides and hpo.fedex.use:
        arms = max(values_of(study, "hpo.table.num"))
        limits.ALL_ARMS.require(candidates * arms, f"{keys} with hpo.table.num")


def better_of(study: Study, one: TrialGroup, other: TrialGroup) -> TrialGroup:
    """The one that ranks first, with scores that differ only by rounding taken as a tie."""
    is_tie = math.isclose(one.score, other.score, rel_tol=SCORE_ROUNDING)
    return study.rank([one, other], {other: one.score} if is_tie else None)[0]


def values_of(study: Study, key: str) -> Sequence[Any]:
    """A searched key's choices, or the ends of its range; else the config's one value."""
    searched = study.space.dimensions.get(key)
    if searched is None:
        return [study.cfg.lookup(key)]
    return searched.choices or [searched.lower, searched.upper]


def last_round(cfg: CN) -> int:
    """Where `rs` and Hyperband end. FederatedScope's files give that in `hpo.sha.budgets`."""
    usual = cfg.federate.total_round_num
    rounds = cfg.hpo.sha.budgets[-1] if cfg.hpo.sha.budgets else usual
    if rounds != usual:
        logger.warning(
            "The last of hpo.sha.budgets replaces federate.total_round_num: %d rounds.", rounds
        )
    return rounds


def within_budget(cfg: CN, candidates: int, rounds: int) -> int:
    """`candidates`, less those that `hpo.budget` cannot reach if each takes `rounds`."""
    if not cfg.hpo.budget:
        return candidates
    return min(candidates, max(cfg.hpo.budget // rounds, _SPARE_TRIALS) // cfg.hpo.repeat + 1)


def round_keys(cfg: CN, space: Space) -> list[str]:
    """The keys of the space that can change during a trial."""
    changing = (key for key in space.keys if cfg.role_of(key).varies in ("round", "client"))
    return list(space.keys if cfg.hpo.trainable else changing)


def require_round_keys(cfg: CN, space: Space, method: str) -> None:
    """Refuse keys that hold for a whole course."""
    if fixed := [key for key in space.keys if key not in round_keys(cfg, space)]:
        raise ConfigError(
            f"{method} changes params during a course, which {', '.join(fixed)} cannot do. "
            "Set that in the config."
        )
