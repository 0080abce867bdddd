"""Successive halving and Hyperband."""

from fedhpo import limits
from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import Count, ListOf, Whole


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "hpo.sha")
    key("elim_rate", 3, "One in this many candidates survives a stage.", Whole(2))
    key(
        "budgets",
        [],
        "Rounds that each stage adds; two are a range.",
        ListOf(Count(1, limits.ROUNDS)),
    )
    key("iter", 0, "Brackets of hb and bohb, or candidates of rs; 0 is unset.", Whole(0))
