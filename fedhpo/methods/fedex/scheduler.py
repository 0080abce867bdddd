"""FedEx as a method: alone, or beside another scheduler. The tuning happens in its policy."""

from fedhpo.config import CN, global_cfg
from fedhpo.errors import logger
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
    if method.overrides:  # which may give each group its arms
        return
    arms = require_arms(cfg.hpo.fedex.ss)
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


def _in_every_arm(cfg: CN, key: str) -> bool:
    arms = cfg.hpo.fedex.ss
    return key in arms or all(isinstance(arm, dict) and key in arm for arm in arms.values())


FEDEX = Method(
    fedex,
    check=_check,
    priced=True,
    implies={"hpo.fedex.use": True, "federate.use_diff": True},
    policy="fedex",
    summary=summary,
    lines=lines,
    pictures=pictures,
)
