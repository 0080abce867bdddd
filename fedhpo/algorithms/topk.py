"""Top-k with error feedback (Stich, Cordonnier and Jaggi 2018; Karimireddy et al. 2019).

A client sends the largest entries of its update, and adds the rest to its next one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedhpo.hooks import Algorithm, Round, Traffic

if TYPE_CHECKING:
    from torch import Tensor


class TopK(Algorithm):
    enabled_by = "compression.method=topk"
    chain_order = 40

    def _count(self, size: int) -> int:
        return max(int(self.cfg.compression.share * size + 0.5), 1)

    def count_bytes(self, traffic: Traffic) -> None:
        # Each number goes with its index, unless the whole vector is shorter.
        size = sum(traffic.sizes.values())
        sparse = self._count(size) * (32 + (size - 1).bit_length()) / 8
        traffic.update = min(sparse, traffic.update)

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        k = self._count(deltas.shape[1])
        owed = round.states["remainder"].add_(deltas)
        largest = owed.abs().topk(k, sorted=False).indices
        sent = deltas.new_zeros(deltas.shape).scatter_(1, largest, owed.gather(1, largest))
        owed.scatter_(1, largest, 0.0)
        return sent
