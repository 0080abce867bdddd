"""FederatedScope's symmetric quantisation of whole weights, on their way down and up."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Local, Round, Traffic
from fedhpo.kinds import Kind, OneOf, Whole

if TYPE_CHECKING:
    from torch import Tensor


class _Method(OneOf):
    def convert(self, value: Any) -> str:
        return "none" if Kind().convert(value) is None else super().convert(value)


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "quantization", varies="round", affects="step")
    text = "uniform rounds the weights of fc and conv layers, in both directions."
    key("method", "none", text, _Method("none", "uniform"))
    needs = "quantization.method=uniform or federate.method=uniform"
    key("nbits", 8, "Bits for each of them: 8 or 16.", Whole(), needs=needs)


def _is_quantised(name: str) -> bool:
    return name.endswith("weight") and ("fc" in name or "conv" in name)


class UniformQuantization(Algorithm):
    enabled_by = "quantization.method=uniform"
    chain_order = 45

    def check(self, round: Round) -> None:
        if (bits := self.cfg.quantization.nbits) not in (8, 16):
            raise ConfigError(f"quantization.nbits must be 8 or 16, not {bits}.")
        if not any(map(_is_quantised, self.course.tensors)):
            self.course.warn(
                "quantization.method has no effect, since no weight has 'fc' or 'conv' in its "
                "name. compression.method acts on any model."
            )

    def count_bytes(self, traffic: Traffic) -> None:
        bits, scale = self.cfg.quantization.nbits, 4
        traffic.update = traffic.weights = sum(
            size * bits / 8 + scale if _is_quantised(name) else 4 * size
            for name, size in traffic.sizes.items()
        )

    def local(self, round: Round) -> Local:
        return Local(start=self._rounded(round, round.weights[None].clone())[0])

    def upload(self, round: Round, deltas: Tensor) -> Tensor:
        return self._rounded(round, round.weights + deltas) - round.weights

    def _rounded(self, round: Round, weights: Tensor) -> Tensor:
        levels = 2 ** (self.cfg.quantization.nbits - 1) - 1
        for name, tensor in round.named(weights).items():
            if _is_quantised(name):
                values = tensor.view(len(weights), -1)
                step = values.abs().amax(1, keepdim=True) / levels
                values.div_(step.where(step > 0, 1.0)).round_().mul_(step)
        return weights
