"""FedEx as a method: alone, or beside another scheduler. The tuning happens in its policy."""

from fedhpo.config import CN, global_cfg
from fedhpo.errors import ConfigError, logger
from fedhpo.method import Method
from fedhpo.methods.fedex.arms import MOST_COMBINATIONS, read_factors, require_arms
from fedhpo.methods.fedex.summary import lines, pictures, summary
from fedhpo.register import get_scheduler
from fedhpo.study.study import Study


def fedex(study: Study) -> None:
    """Train a single course for R rounds."""
    study.advance([study.add({})], to_round=study.cfg.federate.total_round_num)


def _check(study: Study) -> None:
    """Refuse a search without arms, and name the keys that are set or searched in vain."""
    cfg, searched, method = study.cfg, study.space.keys, get_scheduler(study.cfg.hpo.scheduler)
    if cfg.hpo.fedex.psn and "hpo.fedex.psn" not in searched:
        keys = [f"hpo.fedex.{name}" for name in ("eta0", "sched", "gamma")]
        if idle := [k for k in keys if k in searched or cfg.lookup(k) != global_cfg.lookup(k)]:
            logger.warning("These keys have no effect with hpo.fedex.psn: %s.", ", ".join(idle))
    if method.run is fedex and (cfg.hpo.objectives or cfg.hpo.constraints):
        logger.warning(
            "FedEx picks its arms by the clients' losses alone, so hpo.objectives and "
            "hpo.constraints only judge its one course. To search under them, use wrap_<name>."
        )
    if not method.overrides:  # which may give each group its arms
        _check_arms(study, method)
    if not cfg.hpo.fedex.clip and "hpo.fedex.clip" not in searched:
        logger.info(
            "One arm that is too bold can wreck FedEx's average. hpo.fedex.clip: 3 prevents that, "
            "and hpo.fedex.server_step: true also tunes the server's step."
        )


def _check_arms(study: Study, method: Method) -> None:
    cfg, searched = study.cfg, study.space.keys
    arms = require_arms(cfg.hpo.fedex.ss)
    choices = (params for factor in read_factors(arms, flatten=False) for params in factor)
    _require_free_keys(study, {key for params in choices for key in params})
    if cfg.hpo.table.lr_decades:
        logger.warning("hpo.table.lr_decades has no effect on the arms that hpo.fedex.ss lists.")
    if cfg.hpo.fedex.flatten_ss and len(read_factors(arms, flatten=True)) > 1:
        logger.info(
            "hpo.fedex.ss has more than %d combinations, so it stays factored: FedEx learns each "
            "key on its own.",
            MOST_COMBINATIONS,
        )
    if method.run is fedex and searched:
        logger.warning(
            "hpo.ss has no effect: hpo.scheduler: fedex is a single course. To search it too, "
            "name another scheduler and set hpo.fedex.use."
        )
    elif replaced := [key for key in searched if _in_every_arm(cfg, key)]:
        logger.warning("Searching %s has no effect: every arm sets it.", ", ".join(replaced))


def _require_free_keys(study: Study, keys: set[str]) -> None:
    """Listed arms do not know the candidate beside them, so no rule of the space can bind them."""
    dimensions = study.space.dimensions
    whens = (branch.when for each in dimensions.values() for branch in each.branches)
    bound = {key for when in whens for key in when.to_dict()}
    bound |= {key for key, each in dimensions.items() if each.tied}
    if both := sorted(keys & bound):
        raise ConfigError(
            f"hpo.fedex.ss sets {', '.join(both)}, which a forbidden combination or a branch of "
            "hpo.ss names, and listed arms cannot keep to those. Take it out of one of the two, or "
            "let hpo.scheduler: wrap_<name> build the arms."
        )


def _in_every_arm(cfg: CN, key: str) -> bool:
    arms = cfg.hpo.fedex.ss
    return key in arms or all(isinstance(arm, dict) and key in arm for arm in arms.values())


FEDEX = Method(
    fedex,
    check=_check,
    dry_run_first=True,
    implies={"hpo.fedex.use": True, "federate.use_diff": True},
    policy="fedex",
    summary=summary,
    summary_lines=lines,
    pictures=pictures,
)
