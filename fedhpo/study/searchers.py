"""The searcher that a config names."""

from fedhpo.config import CN
from fedhpo.register import SEARCHERS
from fedhpo.search.searcher import Searcher
from fedhpo.search.space import Space


def make_searcher(cfg: CN, space: Space) -> Searcher:
    """Build `hpo.searcher`, and tell it the metric and its direction."""
    searcher = SEARCHERS[cfg.hpo.searcher](space, cfg.seed)
    searcher.metric, searcher.mode = cfg.hpo.metric, "max" if cfg.hpo.larger_better else "min"
    return searcher
