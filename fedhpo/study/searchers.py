"""The searcher that a config names, or that its method brings."""

from typing import Any

from fedhpo.config import CN
from fedhpo.errors import ConfigError, logger
from fedhpo.register import SEARCHERS, get_scheduler
from fedhpo.search.model_based import ModelSearcher
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space


def searcher_factory(cfg: CN) -> Any:
    """The `fn(space, seed)` that will propose. One that contradicts the method is an error."""
    own, asked = get_scheduler(cfg.hpo.scheduler).searcher, SEARCHERS[cfg.hpo.searcher]
    own = SEARCHERS[own] if isinstance(own, str) else own
    # To name the searcher that the method's own extends is to ask for the method's own.
    extended = own is asked or SEARCHERS.original(cfg.hpo.searcher) in getattr(own, "__mro__", ())
    if own and (cfg.hpo.searcher == "random" or extended):
        return own
    require_free_choice(cfg, f"hpo.searcher: {cfg.hpo.searcher}")
    return asked


def require_free_choice(cfg: CN, given: str) -> None:
    """Refuse the searcher `given` if the method insists on its own."""
    method = get_scheduler(cfg.hpo.scheduler)
    if method.searcher and not method.allows_other_searcher:
        raise ConfigError(
            f"The scheduler {cfg.hpo.scheduler} has a searcher of its own, which contradicts "
            f"{given}. Remove that, or use the scheduler rs or hb, which take any searcher."
        )


def make_searcher(cfg: CN, space: Space) -> Searcher:
    """Build the searcher, and tell it the metric and its direction."""
    hpo = cfg.hpo
    has_own = get_scheduler(hpo.scheduler).searcher not in (None, "random")
    # A config that was written out in full holds the default, so that is not refused.
    if has_own and hpo.searcher == "random" and cfg.place_of("hpo.searcher") is not None:
        logger.warning("The scheduler %s has a searcher of its own, not random.", hpo.scheduler)
    searcher = searcher_factory(cfg)(space, cfg.seed)
    if isinstance(searcher, ModelSearcher):
        if not hpo.metric:
            raise ConfigError("A searcher that learns needs `metric` and `mode`.")
        searcher.wide_start = has_own
    searcher.metric, searcher.mode = hpo.metric, "max" if hpo.larger_better else "min"
    return searcher
