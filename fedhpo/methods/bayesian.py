"""Bayesian optimisation: random search and Hyperband, each with a searcher that learns."""

from dataclasses import replace

from fedhpo.methods.common import over_a_space
from fedhpo.methods.halving.hyperband import HB
from fedhpo.methods.random_search import proposals, random_search
from fedhpo.search.tpe import TpeSearcher


class BohbSearcher(TpeSearcher):
    """TPE with the share of random candidates of BOHB (Falkner, Klein and Hutter 2018)."""

    _random_share = 1 / 3


BO_KDE, BO_GP, BO_RF = (
    over_a_space(random_search, searcher=searcher, pictures=proposals)
    for searcher in ("tpe", "gp", "rf")
)
BOHB = replace(HB, searcher=BohbSearcher)
