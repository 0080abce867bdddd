"""Learned schedules by the cross-entropy method."""

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import SHARE, Whole


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "hpo.cem")
    key("interval", 5, "Rounds between two decisions of the policy.", Whole(1))
    key("generations", 5, "Number of generations.", Whole(1))
    key(
        "elite",
        0.25,
        "The episodes that the policy is refitted to, as a share of a generation.",
        SHARE,
    )
