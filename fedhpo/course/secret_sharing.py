"""A sum formed from additive fixed-point shares, as `federate.use_ss` asks.

Each client cuts its weighted update into one share for each of three holders. Any two shares are
uniform modulo 2^64, a holder only ever adds what it receives, and the holders' totals add up to the
sum. All parties live in one process: this shows the protocol's rounding, and hides nothing.
"""

import torch

_HOLDERS = 3
_SCALE = 2.0**32
_LIMIT = 2.0**30  # a larger sum would come near to wrapping around


class SharedSum:
    """The sum over clients of one tensor, for each trial."""

    def __init__(self, like: torch.Tensor, generator: torch.Generator) -> None:
        self._dtype, self._generator = like.dtype, generator
        # [holders, trials, *shape]
        self._totals = like.new_zeros((_HOLDERS, *like.shape), dtype=torch.int64)
        self._reach = like.new_zeros(like.shape, dtype=torch.float64)

    def add(self, trials: torch.Tensor, values: torch.Tensor) -> None:
        """Add one client's `values`, a row for each of `trials`."""
        fixed = (values.double().nan_to_num(0.0).clamp(-_LIMIT, _LIMIT) * _SCALE).round().long()
        masks = fixed.new_empty((_HOLDERS - 1, *fixed.shape))
        masks.random_(-(2**63), None, generator=self._generator)
        self._totals.index_add_(1, trials, torch.cat([masks, (fixed - masks.sum(0))[None]]))
        self._reach.index_add_(0, trials, values.double().abs())

    def total(self) -> torch.Tensor:
        """The sum; NaN where fixed point cannot hold it, so that the trial counts as diverged."""
        total = self._totals.sum(0).double() / _SCALE
        return torch.where(self._reach < _LIMIT, total, torch.nan).to(self._dtype)
