"""Norm bounding (Sun et al. 2019): the server shortens each update to a bound, then averages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Round

if TYPE_CHECKING:
    from torch import Tensor


class NormBounding(Algorithm):
    enabled_by = "aggregator.robust_rule=normbounding"
    chain_order = 70

    def check(self, round: Round) -> None:
        if not self.cfg.aggregator.BFT_args.normbounding_norm_bound:
            raise ConfigError("aggregator.BFT_args.normbounding_norm_bound must be above 0.")

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        bound = self.cfg.aggregator.BFT_args.normbounding_norm_bound
        # An update that is not finite is infinitely long, and so counts as zero.
        factors = (bound / deltas.double().norm(dim=1)).clamp(max=1).nan_to_num(0.0)
        return (round.shares * factors.to(deltas.dtype)) @ deltas.nan_to_num(0.0, 0.0, 0.0)
