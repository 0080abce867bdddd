"""Batch norm on a batch of one row, which torch refuses and federated clients often have."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_LAYERS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def allow_single_rows(module: nn.Module) -> None:
    """Where a channel has one value, and so no deviation, use the layer's running statistics."""
    for layer in module.modules():
        if isinstance(layer, _LAYERS):
            layer.forward = functools.partial(_normalise, layer, layer.forward)  # type: ignore[method-assign]


def _normalise(layer: Any, forward: Callable[..., torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    if x.ndim < 2 or x.numel() != x.shape[1]:
        return forward(x)
    if layer.running_mean is None:
        # Two copies have the statistics of the one row.
        return forward(torch.cat([x, x]))[:1]
    statistics = layer.running_mean, layer.running_var
    return functional.batch_norm(x, *statistics, layer.weight, layer.bias, eps=layer.eps)
