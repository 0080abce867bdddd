"""What the engines do around a call into a user's model or criterion."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from fedhpo.engines.interface import Criterion
from fedhpo.errors import ConfigError
from fedhpo.metrics.logits import logits_of
from fedhpo.metrics.tokens import IGNORED
from fedhpo.models.state import widened

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_TOKENS_AT_ONCE = 512


def outputs_of(model: Callable[[torch.Tensor], object], x: torch.Tensor) -> torch.Tensor:
    """The outputs of `model` for the rows `x`, as [rows, outputs]."""
    if len(x) != 1:
        return as_outputs(model(x), len(x))
    try:
        result = logits_of(model(x.clone()))
    except (IndexError, RuntimeError):  # a `.squeeze()` on the way has taken the axis of the rows
        return as_outputs(model(torch.cat([x, x])), 2)[:1]
    return as_outputs(result.reshape(1, -1) if isinstance(result, torch.Tensor) else result, 1)


def as_outputs(result: object, rows: int) -> torch.Tensor:
    """What a model returned for `rows` rows, as [rows, outputs] in float32 or float64."""
    result = logits_of(result)
    if not isinstance(result, torch.Tensor) or result.shape[:1] != (rows,):
        raise ConfigError(
            f"model.type: for {rows} rows the model returned {_describe(result)}. "
            "Its forward must return one tensor of shape [rows, outputs], or hold that as `logits`."
        )
    return widened(result).reshape(rows, -1)


def row_losses(criterion: Criterion, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The criterion's losses, as [rows]. Their mean is a batch's loss."""
    if targets.ndim == 2 and not targets.is_floating_point():
        tokens = (targets != IGNORED).sum().clamp(min=1)
        return token_sums(criterion, outputs, targets) * (len(targets) / tokens)
    if outputs.dtype is torch.float64 and targets.is_floating_point():
        targets = targets.double()
    losses = criterion(outputs, targets)
    if not isinstance(losses, torch.Tensor) or losses.numel() != len(outputs):
        raise ConfigError(
            f"criterion.type: for {len(outputs)} rows the criterion returned {_describe(losses)}. "
            "It must return one loss for each row, as torch's losses do with reduction='none'."
        )
    return losses.reshape(-1)


def token_sums(criterion: Criterion, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Each row's loss, summed over the labelled tokens of `targets` [rows, positions]."""
    labelled = targets != IGNORED
    chosen = outputs.reshape(*targets.shape, -1)[labelled]
    losses = row_losses(criterion, chosen, targets[labelled]) if len(chosen) else chosen.sum(1)
    return losses.new_zeros(targets.shape).masked_scatter(labelled, losses).sum(1)


def token_mean(
    criterion: Criterion,
    model: Callable[[torch.Tensor], torch.Tensor],
    x: torch.Tensor,
    targets: torch.Tensor,
) -> torch.Tensor:
    """The mean loss of the labelled tokens, without holding all rows' outputs at once."""
    step = max(_TOKENS_AT_ONCE // targets.shape[1], 1)
    parts = zip(x.split(step), targets.split(step), strict=True)
    sums = torch.cat([token_sums(criterion, model(rows), y) for rows, y in parts])
    return sums.sum() / (targets != IGNORED).sum()


def function_name(func: Any) -> str:
    """The name of a function, method or property that a `TorchFunctionMode` is handed."""
    name = getattr(func, "__name__", "a function")
    return getattr(func, "__self__", func).__name__ if name == "__get__" else name


def first_sentence(error: Exception) -> str:
    """Of what a user's model raised."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]


def _describe(result: object) -> str:
    if isinstance(result, torch.Tensor):
        return f"a tensor of shape {list(result.shape)}"
    return f"a {type(result).__name__}"


def allow_single_rows(module: nn.Module) -> None:
    """Let batch norm take a batch of one row, which torch refuses and clients often have.

    Where a channel has one value, and so no deviation, the layer's running statistics are used.
    """
    for layer in module.modules():
        if isinstance(layer, _BATCH_NORMS):
            layer.forward = functools.partial(_normalise, layer, layer.forward)  # type: ignore[method-assign]


def _normalise(layer: Any, forward: Callable[..., torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    if x.ndim < 2 or x.numel() != x.shape[1]:
        return forward(x)
    if layer.running_mean is None:
        # Two copies have the statistics of the one row.
        return forward(torch.cat([x, x]))[:1]
    statistics = layer.running_mean, layer.running_var
    return functional.batch_norm(x, *statistics, layer.weight, layer.bias, eps=layer.eps)
