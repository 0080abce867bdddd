"""The built-in criteria. Each maps outputs [rows, outputs] and targets to one loss for each row.

Targets are classes, int64 [rows], or numbers, float32 [rows, outputs].
"""

import torch
from torch.nn import functional


def as_numbers(target: torch.Tensor, outputs: int) -> torch.Tensor:
    """Targets as [rows, outputs]: a class is its index for one output, and one-hot for several."""
    if target.is_floating_point():
        return target if target.ndim > 1 else target[:, None]
    if outputs == 1:
        return target[:, None].float()
    return (target[:, None] == torch.arange(outputs, device=target.device)).float()


def cross_entropy(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The negative log-likelihood of the target under the softmax of the output."""
    return functional.cross_entropy(output, target, reduction="none")


def squared_error(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The squared error, averaged over the outputs."""
    return (output - as_numbers(target, output.shape[1])).square().mean(1)


def absolute_error(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The absolute error, averaged over the outputs."""
    return (output - as_numbers(target, output.shape[1])).abs().mean(1)


def binary_cross_entropy(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The logistic loss of each output as a logit, averaged over the outputs."""
    numbers = as_numbers(target, output.shape[1])
    return functional.binary_cross_entropy_with_logits(output, numbers, reduction="none").mean(1)
