"""The built-in criteria. Each maps outputs [rows, outputs] and targets to one loss for each row.

Targets are classes, int64 [rows], or numbers, float32 [rows, outputs].
"""

from collections.abc import Callable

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


def of_probabilities(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """`BCELoss`: the logistic loss of each output as a probability, averaged over the outputs."""
    # torch raises on NaN. Here that is a trial which diverges.
    chances = output.nan_to_num(0.5).clamp(0, 1)
    numbers = as_numbers(target, output.shape[1]).to(output.dtype)
    return (functional.binary_cross_entropy(chances, numbers, reduction="none") + 0 * output).mean(
        1
    )


def of_log_probabilities(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """`NLLLoss`: the negated output of the target's class."""
    return -output.gather(1, target[:, None])[:, 0]


class Weighted:
    """The criterion `plain`, with each row's loss times the weight of its class."""

    def __init__(self, plain: Callable[..., torch.Tensor], weights: list[float]) -> None:
        self.plain, self.weights = plain, weights
        self._placed: dict[torch.device, torch.Tensor] = {}

    def to(self, *devices: torch.device) -> "Weighted":
        """Copy the weights now: a tensor that is made under vmap may not outlive it."""
        for weights in (torch.tensor(self.weights, device=device) for device in devices):
            self._placed[weights.device] = weights
        return self

    def __call__(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self.plain(output, target).reshape(-1) * self._placed[output.device][target]
