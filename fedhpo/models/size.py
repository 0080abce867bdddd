"""Refusing a model that is too large, before it is allocated."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode

from fedhpo.errors import ConfigError
from fedhpo.limits import LAYERS, MODEL_PARAMETERS

_SMALL = 30_000_000  # numbers that a factory may allocate before it is measured without memory
_ALLOCATING = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full, torch.eye)
_IS_COUNTING = ContextVar("is_counting", default=True)


class TooLarge(ConfigError):
    """The model is above a limit."""


class _NotSmall(BaseException):
    """Stops a factory, whatever that catches."""


class _Tally(TorchFunctionMode):
    """Counts what a factory makes, and sees the size of most tensors before they exist."""

    def __init__(self, place: str, budget: float) -> None:
        super().__init__()
        self._place, self._budget = place, budget
        # Holding them keeps their ids apart.
        self._layers: dict[int, nn.Module] = {}
        self._parameters: dict[int, nn.Parameter] = {}
        self._allocated = self._weights = self._clones = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not _IS_COUNTING.get():
            return func(*args, **(kwargs or {}))
        if func in _ALLOCATING:
            shape = (kwargs or {}).get("size", args)
            if shape and isinstance(shape[0], tuple | list):
                shape = shape[0]
            elif func is torch.eye and len(shape) == 1:
                shape = shape * 2
            count = math.prod(side for side in shape if isinstance(side, int))
            MODEL_PARAMETERS.require(count, self._place, TooLarge)
            self._allocated += count
            self._require()
        elif func is torch.Tensor.clone and self._layers:  # as nn.TransformerEncoder stacks layers
            self._clones += 1
            self._weights += args[0].numel()
            self._require()
        return func(*args, **(kwargs or {}))

    def register(self, layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """`layer` takes a parameter."""
        if not _IS_COUNTING.get():
            return
        self._layers[id(layer)] = layer
        if id(parameter) not in self._parameters and not nn.parameter.is_lazy(parameter):
            self._parameters[id(parameter)] = parameter
            self._weights += parameter.numel()
        self._require()

    def _require(self) -> None:
        layers = len(self._layers) + self._clones // 2  # a weight and a bias
        LAYERS.require(layers, self._place, TooLarge)
        MODEL_PARAMETERS.require(self._weights, self._place, TooLarge)
        if max(self._allocated, self._weights) > self._budget:
            raise _NotSmall


@contextlib.contextmanager
def _counted(place: str, budget: float = math.inf) -> Iterator[None]:
    """Refuse as soon as the layers that are being built pass a limit."""
    tally = _Tally(place, budget)
    with hooks.register_module_parameter_registration_hook(tally.register), tally:
        yield


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """For reading a model from files: they bound its size, and a second try would be costly."""
    token = _IS_COUNTING.set(False)
    try:
        yield
    finally:
        _IS_COUNTING.reset(token)


def built_if_small(build: Callable[[], nn.Module], place: str) -> nn.Module | None:
    """What `build` gives; None for a large model within the limits. One above them is refused."""
    with contextlib.suppress(_NotSmall), _counted(place, _SMALL):
        return build()
    try:
        with torch.device("meta"), _counted(place):
            build()
    except TooLarge:
        raise
    except Exception:  # a factory that needs real numbers is counted while it really builds
        return None
    return None


def built_within_limits(build: Callable[[], nn.Module], place: str) -> nn.Module:
    """What `build` gives, unless that is too large."""
    model = built_if_small(build, place)
    if model is not None:
        return model
    with _counted(place):
        return build()
