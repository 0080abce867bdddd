"""The coordinate-wise median and trimmed mean (Yin et al. 2018), and all robust rules' keys."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.hooks import Algorithm, Round
from fedhpo.kinds import Number, OneOf, Whole

if TYPE_CHECKING:
    from torch import Tensor

_RULES = ("fedavg", "median", "trimmedmean", "krum", "bulyan", "normbounding")


def declare_keys(cfg: CN) -> None:
    def of(*rules: str) -> str:
        keys = ("aggregator.robust_rule", "federate.method")
        return " or ".join(f"{key}={rule}" for key in keys for rule in rules)

    key = declarer(cfg, "aggregator", varies="round", affects="step")
    key("robust_rule", "fedavg", "How updates are combined; fedavg is their mean.", OneOf(*_RULES))
    text = "The faulty clients in a round that Krum and Bulyan withstand."
    key("byzantine_node_num", 0, text, Whole(0), needs=of("krum", "bulyan"))
    key = declarer(cfg, "aggregator.BFT_args")
    text, ratios = "Share of the values dropped at each end.", Number(0, 0.5, open_high=True)
    key("trimmedmean_excluded_ratio", 0.1, text, ratios, needs=of("trimmedmean"))
    key("krum_agg_num", 1, "How many updates Krum averages.", Whole(0), needs=of("krum"))
    text = "The largest norm of an update."
    key("normbounding_norm_bound", 1.0, text, Number(0), needs=of("normbounding"))


def trimmed_mean(deltas: Tensor, dropped: int) -> Tensor:
    """Each coordinate's mean without `dropped` values at each end. NaN sorts as the largest."""
    return deltas.sort(0).values[dropped : len(deltas) - dropped].mean(0)


def median(deltas: Tensor) -> Tensor:
    """Each coordinate's middle value, or the mean of the middle two."""
    return trimmed_mean(deltas, (len(deltas) - 1) // 2)


class Median(Algorithm):
    enabled_by = "aggregator.robust_rule=median"
    chain_order = 70

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        return median(deltas)


class TrimmedMean(Algorithm):
    enabled_by = "aggregator.robust_rule=trimmedmean"
    chain_order = 70

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        ratio = self.cfg.aggregator.BFT_args.trimmedmean_excluded_ratio
        # The margin keeps 0.29 of 100 from being rounded down to 28.
        dropped = math.floor(ratio * len(deltas) + 1e-9)
        return trimmed_mean(deltas, min(dropped, (len(deltas) - 1) // 2))
