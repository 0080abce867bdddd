"""Refusing a model that is too large, before it is allocated."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode

from fedhpo.errors import ConfigError
from fedhpo.limits import MODEL_PARAMETERS, Limit

MODEL_LAYERS = Limit(10_000, "layers of a model", "Choose a smaller model.")

_SMALL = 30_000_000  # numbers that a factory may allocate before it is measured without memory
_ALLOCATING = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full, torch.eye)


class TooLarge(ConfigError):
    """The model is above a limit."""


class _NotSmall(BaseException):
    """Stops a factory, whatever that catches."""


class _Allocations(TorchFunctionMode):
    """Sees the size of each new tensor before it is made."""

    def __init__(self, place: str, budget: float) -> None:
        super().__init__()
        self._place, self._left = place, budget

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _ALLOCATING:
            shape = (kwargs or {}).get("size", args)
            if shape and isinstance(shape[0], tuple | list):
                shape = shape[0]
            elif func is torch.eye and len(shape) == 1:
                shape = shape * 2
            count = math.prod(side for side in shape if isinstance(side, int))
            MODEL_PARAMETERS.require(count, self._place, TooLarge)
            self._left -= count
            if self._left < 0:
                raise _NotSmall
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _counted(place: str, budget: float = math.inf) -> Iterator[None]:
    """Refuse as soon as the layers that are being built pass a limit."""
    # Holding them keeps their ids apart.
    layers: dict[int, nn.Module] = {}
    parameters: dict[int, nn.Parameter] = {}
    total = 0

    def count(layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal total
        layers[id(layer)] = layer
        MODEL_LAYERS.require(len(layers), place, TooLarge)
        if id(parameter) not in parameters and not nn.parameter.is_lazy(parameter):
            parameters[id(parameter)] = parameter
            total += parameter.numel()
            MODEL_PARAMETERS.require(total, place, TooLarge)

    with hooks.register_module_parameter_registration_hook(count), _Allocations(place, budget):
        yield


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
