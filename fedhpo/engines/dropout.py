"""Dropout from keyed uniforms, so that every engine drops the same units.

The uniform of (stream, step, layer, row, unit) is a product of three odd 32-bit hashes: one of the
stream and step, one of the layer and row, one of the layer and unit. That is multiply-shift hashing
(Dietzfelbinger et al. 1997): one multiplication an element, in any layout and on any device.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fedhpo.engines.device import upload
from fedhpo.engines.streams import key, subkeys

_ROWS, _UNITS = 0, 1


def step_seeds(streams: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The hashes of each step in each stream: int32 [steps, streams]."""
    # The complement keeps these apart from the keys of the stream's shuffles.
    return _odd(subkeys(~streams, steps[:, None]))


def hashes(layer: int, rows: int, units: int, device: torch.device) -> tuple[torch.Tensor, ...]:
    """The hashes of a layer's rows and of its units: int32 [rows] and [units]."""
    return _axis_hashes(layer, _ROWS, rows, device), _axis_hashes(layer, _UNITS, units, device)


def threshold(rate: Any) -> Any:
    """The float32 number below which a share `rate` of all int32 uniforms lie."""
    return (rate - 0.5) * 2.0**32


def gain(rate: Any) -> Any:
    """The factor on the units that are kept; 0 where none is."""
    return (rate < 1) / (1 - rate * (rate < 1))


def _odd(keys: np.ndarray) -> np.ndarray:
    return keys.astype(np.int32) | np.int32(1)


def _axis_hashes(layer: int, axis: int, length: int, device: torch.device) -> torch.Tensor:
    # Batches of text have many lengths, and a kept tensor for each would fragment the heap.
    return _first_hashes(layer, axis, 1 << max(length - 1, 0).bit_length(), device)[:length]


@functools.lru_cache(maxsize=256)
def _first_hashes(layer: int, axis: int, length: int, device: torch.device) -> torch.Tensor:
    keys = np.array([key(layer, axis)], np.uint64)
    return upload(_odd(subkeys(keys, np.arange(length))), device)


def dropout_layers(module: nn.Module) -> list[nn.Dropout]:
    """The layers whose rate an engine can set."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Dropout)]
    return [layer for layer in layers if type(layer).forward is nn.Dropout.forward]


class TorchDropout:
    """Sets the rate of a module's `nn.Dropout` layers, and leaves the masks to torch."""

    def __init__(self, module: nn.Module) -> None:
        self._layers = [(layer, layer.p) for layer in dropout_layers(module)]

    @contextlib.contextmanager
    def step(self, seed: torch.Tensor, rate: float) -> Iterator[None]:
        """One forward pass. The rate stays for the backward pass, which may repeat it."""
        for layer, own in self._layers:
            layer.p = own if math.isnan(rate) else rate
        yield


class KeyedDropout(TorchFunctionMode):
    """Takes over a module's `nn.Dropout` layers and, within `step`, its calls of `F.dropout`.

    Layers are numbered by the order of their calls, so one that is called twice drops other units.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._seed: torch.Tensor | None = None
        self._rate: torch.Tensor | float | None = None
        self._calls = 0
        for layer in dropout_layers(module):
            layer.forward = functools.partial(self._layer, layer)  # type: ignore[method-assign]

    @contextlib.contextmanager
    def step(self, seed: torch.Tensor, rate: torch.Tensor | float | None) -> Iterator[None]:
        """One forward pass. A `rate` of None or NaN leaves each layer its own."""
        self._seed, self._rate, self._calls = seed, rate, 0
        try:
            with self:
                yield
        finally:
            self._seed = self._rate = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.dropout and kwargs["training"]:
            return self._drop(args[0], kwargs["p"], kwargs["inplace"])
        return func(*args, **(kwargs or {}))

    def _layer(self, layer: nn.Dropout, x: torch.Tensor) -> torch.Tensor:
        if not layer.training:
            return x
        rate = self._rate
        if isinstance(rate, torch.Tensor):
            rate = rate.nan_to_num(layer.p)
        elif rate is None or math.isnan(rate):
            rate = layer.p
        return self._drop(x, rate, layer.inplace)

    def _drop(self, x: torch.Tensor, rate: torch.Tensor | float, inplace: bool) -> torch.Tensor:
        layer, self._calls = self._calls, self._calls + 1
        if self._seed is None or (not isinstance(rate, torch.Tensor) and rate == 0):
            return x
        rows, units = hashes(layer, math.prod(x.shape[:1]), math.prod(x.shape[1:]), x.device)
        uniforms = ((self._seed * rows)[:, None] * units).float().reshape(x.shape)
        factors = ((uniforms >= threshold(rate)) * gain(rate)).to(x.dtype)
        return x.mul_(factors) if inplace else x * factors
