"""FedOpt (Reddi et al. 2021): a server optimiser whose gradient is `global - average`.

SGD, Adam and Adagrad take the step of `torch.optim`. Yogi is the paper's Algorithm 2, with both
moments starting at zero.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch

from fedhpo.adam import adam_factors, adam_step
from fedhpo.course.cache import Notices
from fedhpo.course.plan.client_settings import Values, section_of
from fedhpo.engines.interface import Weights
from fedhpo.errors import ConfigError, did_you_mean
from fedhpo.models.state import narrowed, widened

_PLACE = "fedopt.optimizer"
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "SGD": {"momentum": 0.0, "nesterov": False},
    "Adam": {"betas": (0.9, 0.999), "eps": 1e-8},
    "Adagrad": {"eps": 1e-10},
    "Yogi": {"betas": (0.9, 0.99), "eps": 1e-3},
}


@dataclass(frozen=True)
class ServerSettings:
    """A trial's server optimiser. The empty type is plain averaging."""

    type: str = ""
    lr: float = 0.0
    weight_decay: float = 0.0
    momentum: float = 0.0
    nesterov: bool = False
    beta1: float = 0.0
    beta2: float = 0.0
    eps: float = 0.0


@dataclass(frozen=True)
class ServerState:
    """What a trial's server optimiser remembers."""

    type: str = ""
    steps: int = 0
    first: Weights = field(default_factory=dict)  # moments, without a trial axis
    second: Weights = field(default_factory=dict)


def _number(name: str, value: Any, below: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < below:
        raise ConfigError(f"{_PLACE}.{name}: {value!r} is not a number in [0, {below}).")
    return float(value)


def read_server(values: Values, notices: Notices) -> ServerSettings:
    """The settings under `fedopt`."""
    if not values["fedopt.use"]:
        return ServerSettings()
    given = section_of(values, _PLACE)
    name = given.pop("type")
    known = {"lr": 0.0, "weight_decay": 0.0, **_ARGUMENTS[name]}
    if name != "SGD" and given.pop("momentum", 0.0):
        notices.warn(f"{_PLACE}.momentum has no effect on {name}, which has no such argument.")
    for key in given.keys() - known.keys():
        raise ConfigError(
            f"{_PLACE}.{key}: the server's {name} has no argument '{key}'."
            f"{did_you_mean(key, known)} It takes: {', '.join(known)}."
        )
    known |= given
    nesterov, betas = known.pop("nesterov", False), known.pop("betas", (0.0, 0.0))
    if not isinstance(nesterov, bool):
        raise ConfigError(f"{_PLACE}.nesterov: {nesterov!r} is neither true nor false.")
    if not isinstance(betas, list | tuple) or len(betas) != 2:
        raise ConfigError(f"{_PLACE}.betas: give two numbers such as [0.9, 0.99], not {betas!r}.")
    beta1, beta2 = (_number("betas", beta, below=1) for beta in betas)
    numbers = {key: _number(key, value) for key, value in known.items()}
    return ServerSettings(name, nesterov=nesterov, beta1=beta1, beta2=beta2, **numbers)


class Server:
    """The server optimisers of a cohort, each trial's with its own type and settings."""

    def __init__(
        self,
        settings: Sequence[ServerSettings],
        states: Sequence[ServerState],
        weights: Weights,
        parameters: Collection[str],
    ) -> None:
        self._types = [trial.type for trial in settings]
        # Moments mean something else to another optimiser, so a change of type starts afresh.
        self._states = [
            state if state.type == kind else ServerState(kind)
            for kind, state in zip(self._types, states, strict=True)
        ]
        self._kinds = sorted(set(self._types) - {""})
        self._taken = 0
        self._first: Weights = {}  # each [trials, *shape]
        self._second: Weights = {}
        if not self._kinds:
            return
        self._device = next(iter(weights.values())).device
        for name in parameters:
            zero = torch.zeros_like(widened(weights[name][0]))
            self._first[name] = torch.stack([s.first.get(name, zero) for s in self._states])
            if self._kinds != ["SGD"]:
                self._second[name] = torch.stack([s.second.get(name, zero) for s in self._states])
        self._numbers = {
            key.name: np.array([getattr(trial, key.name) for trial in settings], dtype=np.float64)
            for key in fields(ServerSettings)[1:]
        }
        self._columns = {name: self._column(values) for name, values in self._numbers.items()}
        self._steps = np.array([state.steps for state in self._states])
        self._masks = {
            kind: self._column(np.array(self._types) == kind).bool() for kind in set(self._types)
        }

    def _column(self, values: np.ndarray) -> torch.Tensor:
        column = torch.from_numpy(values.astype(np.float32))[:, None]  # [trials, 1]
        return column.to(self._device, non_blocking=True)

    def step(self, weights: Weights, average: Weights) -> Weights:
        """The next global weights. Buffers take the plain average."""
        if not self._kinds:
            return average
        self._taken += 1
        if self._second:
            betas = self._numbers["beta1"], self._numbers["beta2"]
            self._factors = tuple(map(self._column, adam_factors(self._steps + self._taken, betas)))
        stepped = dict(average)
        for name in self._first:
            shape = self._first[name].shape
            old, mean = (widened(w[name]).reshape(shape[0], -1) for w in (weights, average))
            gradient = torch.addcmul(old - mean, self._columns["weight_decay"], old)
            first = self._first[name].reshape(old.shape)
            second = self._second[name].reshape(old.shape) if self._second else first
            merged = [mean, first, second]
            for kind in self._kinds:
                direction, *moments = self._direction(kind, gradient, first, second)
                own = [old - self._columns["lr"] * direction, *moments]
                if len(self._masks) > 1:
                    pairs = zip(own, merged, strict=True)
                    own = [torch.where(self._masks[kind], *pair) for pair in pairs]
                merged = own
            stepped[name] = narrowed(merged[0], weights[name])
            self._first[name] = merged[1].view(shape)
            if self._second:
                self._second[name] = merged[2].view(shape)
        return stepped

    def _direction(
        self, kind: str, gradient: torch.Tensor, first: torch.Tensor, second: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The direction of descent and the new moments, each [trials, elements]."""
        of = self._columns
        if kind == "SGD":
            first = of["momentum"] * first + gradient
            if self._numbers["nesterov"].any():
                ahead = gradient + of["momentum"] * first
                return torch.where(of["nesterov"] > 0, ahead, first), first, second
            return first, first, second
        square = gradient * gradient
        if kind == "Adagrad":
            second = second + square
            return gradient / (second.sqrt() + of["eps"]), first, second
        if kind == "Adam":
            return adam_step(gradient, first, second, self._factors, 1.0, of["eps"])
        first = of["beta1"] * first + self._factors[0] * gradient
        second = second - self._factors[1] * square * (second - square).sign()
        return first / (second.sqrt() + of["eps"]), first, second

    def state(self, trial: int) -> ServerState:
        """What the optimiser of one trial remembers."""
        state = self._states[trial]
        if not state.type:
            return state
        second = {} if state.type == "SGD" else self._second
        return replace(
            state,
            steps=state.steps + self._taken,
            first={name: moment[trial] for name, moment in self._first.items()},
            second={name: moment[trial] for name, moment in second.items()},
        )
