"""The gradient of the batches' losses at the models' outputs, with the batch innermost.

A softmax over a short last axis vectorises badly; over a middle axis it runs along the batch.
"""

import torch

from fedhpo.engines.calling import row_losses
from fedhpo.engines.fused.chunks import Batch, for_members
from fedhpo.engines.interface import Criterion
from fedhpo.models.criteria import as_numbers, cross_entropy, squared_error


def pair_losses(criterion: Criterion, outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Losses [pairs, rows] of outputs [pairs, outputs, rows] for targets [lanes, rows, ...]."""
    pairs, size, rows = outputs.shape
    if criterion is cross_entropy and not y.is_floating_point():
        return cross_entropy(outputs, for_members(y, pairs // len(y)))
    targets = for_members(y, pairs // len(y)).flatten(0, 1)
    flat = outputs.mT.reshape(-1, size).contiguous()
    return row_losses(criterion, flat, targets).reshape(pairs, rows)


def output_errors(
    criterion: Criterion, outputs: torch.Tensor, batch: Batch, factor: torch.Tensor | None = None
) -> torch.Tensor:
    """The gradient at `outputs` [pairs, outputs, width], times each pair's `factor`."""
    _, size, width = outputs.shape
    lanes = batch.y.shape[0]
    grid = (lanes, -1, size, width)
    weight = batch.weight.reshape(lanes, 1, 1, width)
    if factor is not None:
        weight = weight * factor.view(lanes, -1, 1, 1)

    if criterion is cross_entropy and not batch.y.is_floating_point():
        classes = batch.y.reshape(lanes, 1, 1, width)
        one_hot = outputs.new_zeros(lanes, 1, size, width).scatter_(2, classes, 1.0)
        errors = outputs.softmax(1).view(grid).sub_(one_hot)
    elif criterion is squared_error:
        targets = as_numbers(batch.y.flatten(0, 1), size).reshape(lanes, 1, width, -1).mT
        errors = outputs.view(grid) - targets.contiguous()
        weight = weight * (2 / size)
    else:
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(pair_losses(criterion, leaf, batch.y).sum(), leaf)
        errors = gradient.contiguous().view(grid)
    return errors.mul_(weight).view(outputs.shape)
