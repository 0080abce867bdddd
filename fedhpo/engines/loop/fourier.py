"""Convolutions as products of spectra (Mathieu et al. 2014), where that halves the arithmetic.

The images are small, so each transform is a matrix product along one axis rather than an FFT. Along
the width only half of the spectrum is kept, since the images are real. A `part` axis holds the real
and the imaginary part, and autograd supplies the backward pass.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

_MOST_FLOATS = 1 << 22  # in a layer's spectra; beyond it, memory costs more than is saved


class Axis(NamedTuple):
    """The sizes of a convolution along the height or the width."""

    inputs: int
    taps: int
    padding: int

    @property
    def outputs(self) -> int:
        """The positions of the result."""
        return self.inputs + 2 * self.padding - self.taps + 1

    @property
    def period(self) -> int:
        """The shortest circle on which the padding meets no input."""
        return self.inputs + self.padding

    def waves(self, count: int, start: int = 0) -> np.ndarray:
        """[frequencies, positions]: the Fourier basis at `count` positions."""
        turns = np.outer(np.arange(self.period), start + np.arange(count)) / self.period
        return np.exp(2j * np.pi * turns)


def use_spectra(module: nn.Module) -> None:
    """Let each ordinary `nn.Conv2d` take this route for the batches on which it pays."""
    for layer in module.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
            and layer.padding_mode == "zeros"
            and not isinstance(layer.padding, str)
            and "forward" not in vars(layer)
        ):
            layer.forward = functools.partial(_forward, layer, layer.forward)  # type: ignore[method-assign]


def _forward(layer: Any, direct: Callable[..., torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    if x.ndim != 4 or x.shape[1] != layer.in_channels or x.dtype != torch.float32:
        return direct(x)
    height, width = map(Axis, x.shape[2:], layer.kernel_size, layer.padding)
    rows = _rows_at_once(len(x), layer.in_channels, layer.out_channels, height, width)
    if not rows:
        return direct(x)
    parts = [convolve(part, layer.weight, layer.bias, height, width) for part in x.split(rows)]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _rows_at_once(rows: int, channels: int, filters: int, height: Axis, width: Axis) -> int:
    """How many of `rows` images to transform together; 0 where the direct way is better."""
    half = width.period // 2 + 1
    spectrum, links, taps = 2 * half * height.period, channels * filters, height.taps * width.taps
    room = (_MOST_FLOATS // spectrum - links) // (2 * channels + filters)
    if min(rows, room, height.outputs, width.outputs) < 1:
        return 0
    rows = math.ceil(rows / math.ceil(rows / room))
    transform = spectrum * (2 * height.period + width.period)
    row = 2 * spectrum * links + transform * (2 * channels + filters)
    direct = height.outputs * width.outputs * taps * links
    return rows if 2 * (rows * row + spectrum * taps * links) < rows * direct else 0


def convolve(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, height: Axis, width: Axis
) -> torch.Tensor:
    """`conv2d` of x [rows, channels, height, width]; the result is channels-last."""
    rows, channels, filters = len(x), x.shape[1], len(weight)
    across, down, down_turned, real, imaginary, up, back = _transforms(height, width)
    half, frequencies = len(down), len(real)
    columns = across @ x.permute(3, 2, 0, 1).reshape(width.inputs, -1)
    columns = columns.view(half, -1, rows * channels)  # [half, part * height, rows * channels]
    # [frequencies, part * rows, channels]: the spectrum, and i times the spectrum
    spectrum, turned = (m.bmm(columns).view(frequencies, -1, channels) for m in (down, down_turned))
    taps = weight.permute(2, 3, 1, 0).reshape(-1, channels * filters)
    product = spectrum.bmm((real @ taps).view(-1, channels, filters))
    product.baddbmm_(turned, (imaginary @ taps).view(-1, channels, filters))
    y = back @ up.bmm(product.view(half, -1, rows * filters)).view(2 * half, -1)
    y = y.view(width.outputs, height.outputs, rows, filters).permute(2, 3, 1, 0)
    y = y.contiguous(memory_format=torch.channels_last)
    return y if bias is None else y + bias.view(-1, 1, 1)


@functools.lru_cache(maxsize=32)
def _transforms(height: Axis, width: Axis) -> tuple[torch.Tensor, ...]:
    half = width.period // 2 + 1
    across = _parts(width.waves(width.inputs)[:half].conj()).reshape(2 * half, -1)
    down = height.waves(height.inputs).conj()
    downs = [  # [period * part, part * height]
        _parts(np.hstack([m, 1j * m])).reshape(2 * height.period, -1) for m in (down, 1j * down)
    ]
    kernel = np.kron(  # [half * period, width's taps * height's taps]
        width.waves(width.taps, -width.padding)[:half], height.waves(height.taps, -height.padding)
    )
    kernel = kernel.reshape(-1, width.taps, height.taps).swapaxes(1, 2).reshape(len(kernel), -1)
    rising = height.waves(height.outputs) / height.period
    rising = np.stack([rising, 1j * rising], 1).reshape(-1, height.outputs)
    up = np.hstack([rising.real, rising.imag]).T  # [part * height, period * part]
    # A frequency stands for its mirror image too, unless it is its own.
    count = np.where(2 * np.arange(half) % width.period == 0, 1, 2)[:, None] / width.period
    back = _parts(count * width.waves(width.outputs)[:half].conj()).reshape(2 * half, -1).T
    down, down_turned, up = (np.stack([m] * half) for m in (*downs, up))
    matrices = across, down, down_turned, kernel.real, kernel.imag, up, back
    with torch.inference_mode(False):
        return tuple(torch.from_numpy(np.ascontiguousarray(m, np.float32)) for m in matrices)


def _parts(values: np.ndarray) -> np.ndarray:
    """Complex [n, m] as real [n, part, m]."""
    return np.stack([values.real, values.imag], 1)
