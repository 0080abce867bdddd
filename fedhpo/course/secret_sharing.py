"""A sum formed from additive fixed-point shares, as `federate.use_ss` asks.

Each client cuts its weighted update into one share for each of three holders. Any two shares are
uniform modulo 2^64, a holder only ever adds what it receives, and the holders' totals add up to the
sum. All parties live in one process: this shows the protocol's rounding, and hides nothing.
"""

from typing import Any

import torch

from fedhpo.engines.average import Average
from fedhpo.engines.batches import Pairs
from fedhpo.engines.device import upload
from fedhpo.engines.interface import Weights
from fedhpo.engines.streams import Purpose, key

_HOLDERS = 3
_SCALE = 2.0**32
_LIMIT = 2.0**30  # a larger sum would come near to wrapping around


class SecretAverage(Average):
    """An `Average` whose sums are only ever held as shares. It takes one client at a time."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        seed = key(self._work.keys[0], Purpose.SHARES)
        self._generator = torch.Generator(self._device).manual_seed(seed)
        # [holders, trials, elements], and the sums of the magnitudes
        self._held = {
            n: v.new_zeros((_HOLDERS, *v.shape), dtype=torch.int64) for n, v in self._sums.items()
        }
        self._reach = {n: torch.zeros_like(v, dtype=torch.float64) for n, v in self._sums.items()}

    def _accumulate(self, pairs: Pairs, flat: Weights) -> None:
        trials = upload(pairs.trial, self._device)
        shares = upload(pairs.of(self._work.shares), self._device)[:, None]
        for name, value in flat.items():
            weighted = value.double() * shares
            fixed = (weighted.nan_to_num(0.0).clamp(-_LIMIT, _LIMIT) * _SCALE).round().long()
            masks = fixed.new_empty((_HOLDERS - 1, *fixed.shape))
            masks.random_(-(2**63), None, generator=self._generator)
            self._held[name].index_add_(1, trials, torch.cat([masks, (fixed - masks.sum(0))[None]]))
            self._reach[name].index_add_(0, trials, weighted.abs())

    def result(self) -> Weights:
        """The average; NaN where fixed point cannot hold it, so that the trial has diverged."""
        for name, total in self._sums.items():
            revealed = self._held[name].sum(0).double() / _SCALE
            total.copy_(revealed.where(self._reach[name] < _LIMIT, torch.nan))
        return super().result()
