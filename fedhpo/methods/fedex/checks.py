"""What a search with FedEx needs beyond a valid config.

A trial's config holds arms beside `wrap_<name>`, so these cannot be checks of the config itself.
"""

import logging

from fedhpo.api.search import is_built_in
from fedhpo.config import CN, global_cfg
from fedhpo.config.sections.hpo_checks import require_arms
from fedhpo.errors import ConfigError
from fedhpo.methods.fedex.arms import MOST_COMBINATIONS, read_factors
from fedhpo.register import unwrapped
from fedhpo.search.perturb import client_keys
from fedhpo.search.space import Space

logger = logging.getLogger("fedhpo")


def arranged_for_fedex(cfg: CN, space: Space) -> CN:
    """The config of the search, in which FedEx without a space is a single course."""
    hpo = cfg.hpo
    if not hpo.fedex.use:
        return cfg
    if hpo.fedex.psn and "hpo.fedex.psn" not in space.keys:
        _warn_of_step_keys(cfg, space)
    if unwrapped(hpo.scheduler) != hpo.scheduler:
        _check_wrapper(cfg, space)
        return cfg
    check_arms(cfg)
    if hpo.scheduler == "fedex" and len(space):
        logger.warning(
            "hpo.ss has no effect: hpo.scheduler: fedex is a single course. To search it too, "
            "name another scheduler and set hpo.fedex.use."
        )
    elif replaced := [key for key in space.keys if _in_every_arm(cfg, key)]:
        logger.warning("Searching %s has no effect: every arm sets it.", ", ".join(replaced))
    if not len(space) and is_built_in(hpo.scheduler):
        return cfg.with_params({"hpo.scheduler": "fedex"})
    return cfg


def check_arms(cfg: CN) -> None:
    """Refuse FedEx without arms, and say if there are too many to flatten."""
    require_arms(cfg)
    if cfg.hpo.fedex.flatten_ss and len(read_factors(cfg.hpo.fedex.ss, flatten=True)) > 1:
        logger.info(
            "hpo.fedex.ss has more than %d combinations, so it stays factored: FedEx learns each "
            "key on its own.",
            MOST_COMBINATIONS,
        )


def _in_every_arm(cfg: CN, key: str) -> bool:
    arms = cfg.hpo.fedex.ss
    return key in arms or all(isinstance(arm, dict) and key in arm for arm in arms.values())


def _warn_of_step_keys(cfg: CN, space: Space) -> None:
    keys = [f"hpo.fedex.{name}" for name in ("eta0", "sched", "gamma")]
    if idle := [k for k in keys if k in space.keys or cfg.lookup(k) != global_cfg.lookup(k)]:
        logger.warning("These keys have no effect with hpo.fedex.psn: %s.", ", ".join(idle))


def _check_wrapper(cfg: CN, space: Space) -> None:
    name = cfg.hpo.scheduler
    if cfg.hpo.fedex.ss:
        raise ConfigError(
            f"hpo.fedex.ss gives arms, and hpo.scheduler: {name} builds its own. Remove "
            f"hpo.fedex.ss, or keep it with hpo.scheduler: {unwrapped(name)} and hpo.fedex.use."
        )
    if not client_keys(space):
        raise ConfigError(
            f"hpo.scheduler: {name} builds arms from the client keys in hpo.ss, and there is none. "
            "Add one, such as train.optimizer.lr."
        )
