"""A sum formed from additive fixed-point shares, as `federate.use_ss` asks.

Each client cuts its weighted update into one share for each of three holders. Any two shares are
uniform modulo 2^64, a holder only ever adds what it receives, and the holders' totals add up to the
sum. All parties live in one process: this shows the protocol's rounding, and hides nothing.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from fedhpo.hooks import Algorithm, Round, Traffic

if TYPE_CHECKING:
    from torch import Tensor

_HOLDERS = 3
_SCALE = 2.0**32
_LIMIT = 2.0**30  # a larger sum would come near to wrapping around


class SecretSharing(Algorithm):
    enabled_by = "federate.use_ss"
    chain_order = 70

    def count_bytes(self, traffic: Traffic) -> None:
        traffic.update = _HOLDERS * 8 * sum(traffic.sizes.values())  # shares do not compress

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        reach = deltas.new_zeros(deltas.shape[1]).double()
        held = reach.long().repeat(_HOLDERS, 1)
        masks = held[1:].clone()
        for share, delta in zip(round.shares.double(), deltas, strict=True):
            weighted = share * delta.double()
            fixed = (weighted.nan_to_num(0.0).clamp(-_LIMIT, _LIMIT) * _SCALE).round().long()
            masks.random_(-(2**63), None, generator=round.generator)
            held[0] += fixed - masks.sum(0)
            held[1:] += masks
            reach += weighted.abs()
        revealed = held.sum(0).double() / _SCALE
        # Where fixed point cannot hold the sum, the trial has diverged.
        return revealed.where(reach < _LIMIT, math.nan)
