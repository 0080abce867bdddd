"""Population-based training (Jaderberg et al. 2017), with truncation selection.

Generations are synchronous, so that a population advances as one cohort. A member that copies
another is a new group, with the donor as its parent. FedPop (Chen et al. 2025) is this scheduler
with the policy `fedpop` in each member.
"""

import math

from fedhpo import limits
from fedhpo.config import CN, global_cfg
from fedhpo.config.takeover import is_taken
from fedhpo.errors import ConfigError, logger
from fedhpo.methods.common import over_a_space, require_last_round, require_trials, round_keys
from fedhpo.search.perturb import client_keys, mutated, warn_of_idle_decades
from fedhpo.study.study import Study
from fedhpo.trials.group import TrialGroup

_TRIES = 8  # for a perturbation whose costs do not rule it out
_MOVE = "hpo.table.always_move"


def pbt(study: Study) -> None:
    """Train n members; after each generation the worst quarter copy and perturb the best."""
    cfg, rounds = study.cfg, study.cfg.federate.total_round_num
    count, generations = cfg.hpo.init_cand_num, min(cfg.hpo.pbt.max_stage, rounds)
    keys = "hpo.init_cand_num with hpo.pbt.max_stage"
    limits.GENERATIONS.require(generations, "hpo.pbt.max_stage")
    require_trials(study, count + (generations - 1) * max(count // 4, 1), keys)
    members = [study.add(params) for params in study.sample(count)]
    for generation in range(1, generations + 1):
        study.advance(members, to_round=round(generation * rounds / generations))
        ranked = study.rank(members)
        if generation == generations or _on_target(cfg, ranked[0]):
            return
        copies = _exploit_and_explore(study, ranked)
        study.release(copies)
        members = [copies.get(member, member) for member in members]


def _check(study: Study) -> None:
    require_last_round(study)
    _warn_of_idle_threshold(study.cfg)
    if study.cfg.hpo.trainable:  # one that cannot hand its state on is refused before it trains
        study.add({}, later={1: {}})


def _check_fedpop(study: Study) -> None:
    if not client_keys(study.cfg, study.space):
        raise ConfigError(
            "fedpop needs a key in hpo.ss that can differ between clients, such as "
            "train.optimizer.lr. Add one, or use the scheduler pbt."
        )
    warn_of_idle_decades(study.cfg, study.space)
    _warn_of_idle_threshold(study.cfg)


def _warn_of_idle_threshold(cfg: CN) -> None:
    if cfg.hpo.objectives and cfg.hpo.pbt.perf_threshold != global_cfg.hpo.pbt.perf_threshold:
        logger.warning("hpo.pbt.perf_threshold has no effect with hpo.objectives.")


def _exploit_and_explore(study: Study, ranked: list[TrialGroup]) -> dict[TrialGroup, TrialGroup]:
    """The group that takes the place of each of the worst quarter."""
    quarter = max(len(ranked) // 4, 1)
    donors = [group for group in ranked[:quarter] if math.isfinite(group.score)]
    # A key that fixes the model's shape or the data must stay with the weights.
    keys = round_keys(study.cfg, study.space)
    copies = {}
    for member in ranked[-quarter:] if donors and len(ranked) > 1 else ():
        donor = donors[study.rng.integers(len(donors))]
        for _ in range(_TRIES):
            copy = study.add(mutated(study.space, donor.params, keys, study.rng), donor)
            if not copy.violation:
                copies[member] = copy
                break
    return copies


def _on_target(cfg: CN, best: TrialGroup) -> bool:
    target, larger_better = cfg.hpo.pbt.perf_threshold, cfg.hpo.larger_better
    if cfg.hpo.objectives or best.violation:  # a score does not say that the search is done
        return False
    if best.failed or (larger_better and target == global_cfg.hpo.pbt.perf_threshold):
        return False
    reached = best.score >= target if larger_better else best.score <= target
    if reached:
        logger.warning(
            "The search ends in round %d: the best score, %.4g, has reached "
            "hpo.pbt.perf_threshold, %g.",
            *(best.round, best.score, target),
        )
    return reached


PBT = over_a_space(pbt, check=_check)
FEDPOP = over_a_space(
    pbt,
    check=_check_fedpop,
    policy="fedpop",
    # Slots are drawn inside the course, so a best_config.yaml without this key draws as it did.
    overrides=lambda study, params: {} if is_taken(study.cfg, _MOVE) else {_MOVE: True},
    revision=1,
)
