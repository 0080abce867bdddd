"""The searcher that a config names, or that its scheduler implies."""

import logging

from fedhpo.config import CN
from fedhpo.errors import ConfigError
from fedhpo.methods.auto.searcher import RankSearcher
from fedhpo.register import SEARCHERS, unwrapped
from fedhpo.search.model_based import ModelSearcher
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space
from fedhpo.search.tpe import BohbSearcher

logger = logging.getLogger("fedhpo")

_IMPLIED = {"bo_kde": "tpe", "bo_gp": "gp", "bo_rf": "rf", "bohb": "tpe"}
_VARIANTS = {("bohb", "tpe"): BohbSearcher, ("auto", "gp"): RankSearcher}


def searcher_name(cfg: CN) -> str:
    """The searcher that will run. One that contradicts the scheduler is an error."""
    if _method(cfg) == "auto" and cfg.hpo.searcher == "random":  # it takes any other too
        return "gp"
    if cfg.hpo.searcher not in ("random", _IMPLIED.get(_method(cfg))):
        require_free_choice(cfg, f"hpo.searcher: {cfg.hpo.searcher}")
    return _IMPLIED.get(_method(cfg), cfg.hpo.searcher)


def require_free_choice(cfg: CN, given: str) -> None:
    """Refuse the searcher `given` if the scheduler comes with its own."""
    if implied := _IMPLIED.get(_method(cfg)):
        raise ConfigError(
            f"The scheduler {cfg.hpo.scheduler} proposes with {implied}, which contradicts "
            f"{given}. Remove that, or use the scheduler "
            f"{'hb' if _method(cfg) == 'bohb' else 'rs'}, which takes any searcher."
        )


def make_searcher(cfg: CN, space: Space) -> Searcher:
    """Build the searcher, and tell it the metric and its direction."""
    name = searcher_name(cfg)
    # A config that was written out in full holds the default, so that is not refused.
    if name != cfg.hpo.searcher and "searcher" in cfg.hpo._places:
        logger.warning("The scheduler %s proposes with %s, not random.", cfg.hpo.scheduler, name)
    searcher = (_VARIANTS.get((_method(cfg), name)) or SEARCHERS[name])(space, cfg.seed)
    if isinstance(searcher, ModelSearcher):
        if not cfg.hpo.metric:
            raise ConfigError(f"The searcher '{name}' needs `metric` and `mode`.")
        searcher._wide_start = _method(cfg) == "auto"
    searcher.metric, searcher.mode = cfg.hpo.metric, "max" if cfg.hpo.larger_better else "min"
    return searcher


def _method(cfg: CN) -> str:
    return unwrapped(cfg.hpo.scheduler)
