"""FedOpt (Reddi et al. 2021): a server optimiser, whose gradient is the negated update.

SGD, Adam and Adagrad take the step of `torch.optim`. Yogi is the paper's Algorithm 2, with both
moments starting at zero, and so is Adam without `bias_correction`.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fedhpo.adam import adam_factors, adam_step
from fedhpo.config import CN
from fedhpo.config.declaring import declarer
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.hooks import Algorithm, Round
from fedhpo.kinds import Number, OneOf

if TYPE_CHECKING:
    from torch import Tensor

_PLACE = "fedopt.optimizer"
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "SGD": {"momentum": 0.0, "nesterov": False},
    "Adam": {"betas": (0.9, 0.999), "eps": 1e-8, "beta1": -1, "beta2": -1, "bias_correction": True},
    "Adagrad": {"eps": 1e-10},
    "Yogi": {"betas": (0.9, 0.99), "eps": 1e-3, "beta1": -1, "beta2": -1},
}
_UNSET = {"momentum": 0.0, "beta1": -1.0, "beta2": -1.0, "bias_correction": True}


def declare_keys(cfg: CN) -> None:
    needs = "fedopt.use or federate.method=FedOpt"
    key = declarer(cfg, "fedopt", varies="round", affects="step", needs=needs)
    key("use", False, "Step a server optimiser along the averaged update.")
    key, beta = declarer(cfg, _PLACE), Number(0, 1, open_high=True, off=-1)
    text = "Optimiser of the server; its other arguments can be keys too."
    key("type", "SGD", text, OneOf(*_ARGUMENTS))
    key("lr", 0.01, "Learning rate of the server.", Number(0))
    key("momentum", 0.0, "Momentum of the server.", Number(0))
    key("beta1", -1.0, "Decay of Adam's and Yogi's first moment; -1 is as in betas.", beta)
    key("beta2", -1.0, "Decay of their second moment; -1 is as in betas.", beta)
    key("bias_correction", True, "Correct Adam's moments as torch does. The paper does not.")
    cfg.fedopt.optimizer.set_new_allowed(True)


class FedOpt(Algorithm):
    enabled_by = "fedopt.use"
    chain_order = 90

    def check(self, round: Round) -> None:
        self._arguments  # noqa: B018

    def apply(self, round: Round, update: Tensor) -> Tensor:
        own, server = self._arguments, round.server
        if server.get("type") != own["type"]:  # moments mean something else to another optimiser
            server.clear()
            server["type"], server["steps"] = own["type"], 0
        server["steps"] += 1
        gradient = -update
        if own["weight_decay"]:
            gradient = gradient.add(round.weights, alpha=own["weight_decay"])
        return self._direction(server, gradient) * -own["lr"]

    def _direction(self, server: Any, gradient: Tensor) -> Tensor:
        own = self._arguments
        if own["type"] == "SGD":
            first = server["first"].mul_(own["momentum"]).add_(gradient)
            return gradient + own["momentum"] * first if own["nesterov"] else first
        if own["type"] == "Adagrad":
            return gradient / (server["second"].add_(gradient * gradient).sqrt() + own["eps"])
        factors = adam_factors(server["steps"], own["betas"])
        if own["type"] == "Adam":
            factors = factors if own["bias_correction"] else (*factors[:2], 1.0, 1.0)
            moments = server["first"], server["second"]
            step, server["first"], server["second"] = adam_step(
                gradient, *moments, factors, 1.0, own["eps"]
            )
            return step
        square, second = gradient * gradient, server["second"]
        first = server["first"].mul_(own["betas"][0]).add_(factors[0] * gradient)
        second -= factors[1] * square * (second - square).sign()
        return first / (second.sqrt() + own["eps"])

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        given = dict(self.cfg.fedopt.optimizer)
        name = given.pop("type")
        known = {"lr": 0.0, "weight_decay": 0.0, **_ARGUMENTS[name]}
        for key in sorted(_UNSET.keys() - known.keys()):
            if given.pop(key) != _UNSET[key]:
                self.course.warn(
                    f"{_PLACE}.{key} has no effect on {name}, which has no such argument."
                )
        for key in given.keys() - known.keys():
            raise ConfigError(
                f"{_PLACE}.{key}: the server's {name} has no argument '{key}'."
                f"{did_you_mean(key, known)} It takes: {', '.join(known)}."
            )
        known |= given
        if not isinstance(nesterov := known.get("nesterov", False), bool):
            raise ConfigError(f"{_PLACE}.nesterov: {nesterov!r} is neither true nor false.")
        for key in known.keys() & {"weight_decay", "eps"}:
            _require_number(key, known[key])
        if "betas" in known:
            known["betas"] = _betas(known["betas"], known["beta1"], known["beta2"])
        return known | {"type": name}


def _betas(pair: Any, *single: float) -> tuple[float, ...]:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ConfigError(f"{_PLACE}.betas: give two numbers such as [0.9, 0.99], not {pair!r}.")
    for beta in pair:
        _require_number("betas", beta, below=1)
    return tuple(beta if own < 0 else own for beta, own in zip(pair, single, strict=True))


def _require_number(name: str, value: Any, below: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < below:
        raise ConfigError(f"{_PLACE}.{name}: {value!r} is not a number in [0, {below}).")
