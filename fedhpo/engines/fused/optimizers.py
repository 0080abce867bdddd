"""The steps of `torch.optim`, for many pairs at once and with settings for each pair."""

import math
from typing import Any, ClassVar

import numpy as np
import torch

from fedhpo.engines.fused.chunks import Chunk, leading
from fedhpo.engines.interface import Optimizer, Weights
from fedhpo.errors import logger

_IMPLEMENTATION_ARGUMENTS = ("foreach", "fused", "capturable", "differentiable")


class PerPair:
    """A number for each pair, shaped to scale that pair's part of a tensor."""

    def __init__(self, chunk: Chunk, values: np.ndarray) -> None:
        self._values = chunk.floats(values)
        self._views: dict[tuple[int, int], torch.Tensor] = {}

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        """The numbers of the pairs in `tensor`, ready to broadcast against it."""
        pairs, axes = form = tensor.shape[0], tensor.ndim
        if form not in self._views:
            self._views[form] = self._values[:pairs].view((-1,) + (1,) * (axes - 1))
        return self._views[form]


def _if_used(chunk: Chunk, values: np.ndarray) -> PerPair | None:
    return PerPair(chunk, values) if values.any() else None


class BatchedOptimizer:
    """The pull to the start, the shift, clipping and weight decay, then the subclass's own rule."""

    defaults: ClassVar[dict[str, Any]]

    def __init__(
        self, chunk: Chunk, arguments: dict[str, Any], start: Weights, shift: Weights
    ) -> None:
        self._arguments, self._shift = self.defaults | arguments, shift
        lr, decay, clip = (chunk.setting(name) for name in ("lr", "weight_decay", "grad_clip"))
        self._descent = PerPair(chunk, -lr)
        self._momentum = _if_used(chunk, chunk.setting("momentum"))
        self._decay = self._shrink = None
        if not self._arguments.get("decoupled_weight_decay"):
            self._decay = _if_used(chunk, decay)
        elif decay.any():
            self._shrink = PerPair(chunk, 1 - lr * decay)
        self._clip = _if_used(chunk, np.where(clip > 0, clip, 0))
        self._mu = _if_used(chunk, chunk.setting("mu"))
        self._anchors = {name: value.clone() for name, value in start.items()} if self._mu else {}
        self._memory: dict[tuple[str, str], torch.Tensor] = {}

    def step(self, weights: Weights, gradients: Weights, number: int) -> None:
        """Take step `number`, counted from 1, in place. The gradients are used up."""
        if self._mu:
            for name, gradient in gradients.items():
                drift = weights[name] - leading(self._anchors[name], len(gradient))
                gradient.addcmul_(drift, self._mu(gradient))
        for name, gradient in gradients.items() if self._shift else ():
            gradient.add_(leading(self._shift[name], len(gradient)))
        if self._clip and gradients:
            _clip(list(gradients.values()), self._clip)
        for name, gradient in gradients.items():
            weight = weights[name]
            if self._decay:
                gradient.addcmul_(weight, self._decay(weight))
            if self._shrink:
                weight.mul_(self._shrink(weight))
            direction = self._direction(name, gradient, number)
            weight.addcmul_(direction, self._descent(weight))

    def _direction(self, name: str, gradient: torch.Tensor, number: int) -> torch.Tensor:
        """What the step subtracts from a parameter, but for the learning rate."""
        raise NotImplementedError

    def _state(self, name: str, part: str, like: torch.Tensor, fill: float = 0.0) -> torch.Tensor:
        if (name, part) not in self._memory:
            self._memory[name, part] = torch.full_like(like, fill)
        return leading(self._memory[name, part], like.shape[0])


def _clip(gradients: list[torch.Tensor], bounds: PerPair) -> None:
    norms = [torch.linalg.vector_norm(g.reshape(len(g), -1), dim=1) for g in gradients]
    norm = torch.linalg.vector_norm(torch.stack(norms), dim=0)
    factor = torch.where(bounds(norm) > 0, (bounds(norm) / (norm + 1e-6)).clamp_(max=1), 1)
    for gradient in gradients:
        gradient.mul_(factor.view((-1,) + (1,) * (gradient.ndim - 1)))


class SGD(BatchedOptimizer):
    """`torch.optim.SGD`."""

    defaults: ClassVar = {"dampening": 0.0, "nesterov": False}

    def __init__(
        self, chunk: Chunk, arguments: dict[str, Any], start: Weights, shift: Weights
    ) -> None:
        super().__init__(chunk, arguments, start, shift)
        dampening = self._arguments["dampening"] * (chunk.setting("momentum") != 0)
        self._inflow = PerPair(chunk, 1 - dampening) if dampening.any() else None

    def _direction(self, name: str, gradient: torch.Tensor, number: int) -> torch.Tensor:
        if not self._momentum:
            return gradient
        momentum = self._momentum(gradient)
        if number == 1:
            velocity = self._memory[name, "velocity"] = gradient
        else:
            velocity = self._state(name, "velocity", gradient)
            inflow = gradient * self._inflow(gradient) if self._inflow else gradient
            torch.addcmul(inflow, velocity, momentum, out=velocity)
        return gradient.addcmul(velocity, momentum) if self._arguments["nesterov"] else velocity


class Adam(BatchedOptimizer):
    """`torch.optim.Adam`."""

    defaults: ClassVar = {
        "betas": (0.9, 0.999),
        "eps": 1e-8,
        "amsgrad": False,
        "decoupled_weight_decay": False,
    }

    def _direction(self, name: str, gradient: torch.Tensor, number: int) -> torch.Tensor:
        first, second = self._arguments["betas"]
        mean = self._state(name, "mean", gradient).lerp_(gradient, 1 - first)
        square = self._state(name, "square", gradient).mul_(second)
        square.addcmul_(gradient, gradient, value=1 - second)
        if self._arguments["amsgrad"]:
            square = self._state(name, "peak", gradient).clamp_(min=square)
        # Both corrections of bias go into the denominator, which saves a pass.
        unbias = 1 - first**number
        scale = torch.sqrt(square, out=gradient).mul_(unbias / math.sqrt(1 - second**number))
        return torch.div(mean, scale.add_(self._arguments["eps"] * unbias), out=gradient)


class AdamW(Adam):
    """`torch.optim.AdamW`."""

    defaults: ClassVar = Adam.defaults | {"decoupled_weight_decay": True}


class Adagrad(BatchedOptimizer):
    """`torch.optim.Adagrad`."""

    defaults: ClassVar = {"lr_decay": 0.0, "initial_accumulator_value": 0.0, "eps": 1e-10}

    def _direction(self, name: str, gradient: torch.Tensor, number: int) -> torch.Tensor:
        total = self._state(name, "total", gradient, self._arguments["initial_accumulator_value"])
        scale = total.addcmul_(gradient, gradient).sqrt().add_(self._arguments["eps"])
        if self._arguments["lr_decay"]:
            scale.mul_(1 + (number - 1) * self._arguments["lr_decay"])
        return gradient.div_(scale)


class RMSprop(BatchedOptimizer):
    """`torch.optim.RMSprop`."""

    defaults: ClassVar = {"alpha": 0.99, "eps": 1e-8, "centered": False}

    def _direction(self, name: str, gradient: torch.Tensor, number: int) -> torch.Tensor:
        alpha = self._arguments["alpha"]
        square = self._state(name, "square", gradient).mul_(alpha)
        square.addcmul_(gradient, gradient, value=1 - alpha)
        if self._arguments["centered"]:
            mean = self._state(name, "mean", gradient).lerp_(gradient, 1 - alpha)
            square = square.addcmul(mean, mean, value=-1)
        gradient.div_(square.sqrt().add_(self._arguments["eps"]))
        if not self._momentum:
            return gradient
        velocity = self._state(name, "velocity", gradient)
        return torch.addcmul(gradient, velocity, self._momentum(gradient), out=velocity)


_BATCHED = {kind.__name__: kind for kind in (SGD, Adam, AdamW, Adagrad, RMSprop)}


def batched_form(optimizer: Optimizer) -> type[BatchedOptimizer] | None:
    """The class that takes `optimizer`'s steps; None leaves them, or an error, to torch."""
    kind = _BATCHED.get(optimizer.type)
    arguments = dict(optimizer.arguments)
    if kind is None or arguments.pop("maximize", False):
        return None
    if arguments.get("nesterov") and arguments.get("dampening"):
        return None
    for name, value in arguments.items():
        known = name in kind.defaults and _in_range(name, value)
        if not known and name not in _IMPLEMENTATION_ARGUMENTS:
            return None
    return kind


def note_unbatched(optimizer: Optimizer) -> None:
    """Say why a search with `optimizer` is slower."""
    arguments = f" with {dict(optimizer.arguments)}" if optimizer.arguments else ""
    logger.info(
        "The optimiser %s%s has no batched form, so its clients train one at a time.",
        *(optimizer.type, arguments),
    )


def _in_range(name: str, value: Any) -> bool:
    if name == "betas":
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        return is_pair and all(isinstance(beta, int | float) and 0 <= beta < 1 for beta in value)
    # Without an eps, the zeros that pad a weight would be divided by zero.
    return isinstance(value, int | float) and (value > 0 if name == "eps" else value >= 0)
