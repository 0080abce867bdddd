"""Stochastic quantisation (Suresh et al. 2017): an unbiased update in a few bits a number."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.hooks import Algorithm, Round, Traffic
from fedhpo.kinds import Number, OneOf, Whole

if TYPE_CHECKING:
    from torch import Tensor


def declare_keys(cfg: CN) -> None:
    def of(name: str) -> str:
        return f"compression.method={name} or federate.method={name}"

    key = declarer(cfg, "compression", varies="round", affects="step")
    key("method", "none", "How uploads are compressed.", OneOf("none", "stochastic", "topk"))
    key("bits", 8, "Bits for each number of an update.", Whole(1, 16), needs=of("stochastic"))
    shares = Number(0, 1, open_low=True)
    key("share", 0.1, "Share of an update's numbers that are sent.", shares, needs=of("topk"))


class StochasticQuantization(Algorithm):
    enabled_by = "compression.method=stochastic"
    chain_order = 40

    def count_bytes(self, traffic: Traffic) -> None:
        bits, ends = self.cfg.compression.bits, 8  # bytes of a tensor's lowest and highest value
        traffic.update = sum(size * bits / 8 + ends for size in traffic.sizes.values())

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        intervals = 2**self.cfg.compression.bits - 1
        sent = deltas.new_empty(deltas.shape).uniform_(generator=round.generator)
        for tensor, own in zip(
            round.named(deltas).values(), round.named(sent).values(), strict=True
        ):
            values, chances = tensor.reshape(len(deltas), -1), own.view(len(deltas), -1)
            low, high = values.aminmax(dim=1, keepdim=True)
            width = (high - low) / intervals
            position = (values - low) / width.where(width > 0, 1.0)
            level = position.floor() + (chances < position.frac())
            chances.copy_(low + level.clamp(max=intervals) * width)
        return sent
