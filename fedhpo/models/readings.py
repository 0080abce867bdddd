"""What a criterion takes a classifier's outputs for, found by asking it."""

from collections.abc import Callable

import torch

from fedhpo.metrics.predictions import Reading

Criterion = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@torch.no_grad()
def reading_of(
    criterion: Criterion, outputs: torch.Tensor, several_labels: bool = False
) -> Reading:
    """How metrics must read a model that gives `outputs` [rows, outputs] under `criterion`."""

    def loss(row: list[float], target: int) -> float:
        """NaN where the criterion refuses the outputs."""
        given = outputs.new_tensor([row] * 2)
        targets = torch.full_like(given, target) if several_labels else torch.tensor([target] * 2)
        try:
            losses = criterion(given, targets)
        except Exception:  # whatever the user's code raises outside its domain
            return torch.nan
        return float(losses.flatten()[0])

    if outputs.shape[1] == 1 or several_labels:
        return _of_one(lambda output, target: loss([output] * outputs.shape[1], target))
    return _of_several(loss, outputs)


def _of_one(loss: Callable[[float, int], float]) -> Reading:
    if loss(0.25, 1) < loss(0.75, 1) and loss(0.25, 0) > loss(0.75, 0):
        return "negated logits"
    if not loss(0.5, 0) < torch.inf and loss(-2, 0) < loss(-0.5, 0):
        return "log-probabilities"
    # A logit of 0 is undecided, and a lower one speaks for class 0. A probability ends at 0.
    goes_on = 0 <= loss(-0.5, 0) < loss(0, 0) and loss(-0.5, 1) > loss(0, 1)
    is_logit = goes_on or loss(0, 1) <= loss(0, 0)
    return "logits" if is_logit or not loss(0.75, 1) < loss(0.25, 1) else "probabilities"


def _of_several(loss: Callable[[list[float], int], float], outputs: torch.Tensor) -> Reading:
    others = outputs.shape[1] - 1
    right = [0.75] + [0.25 / others] * others
    if loss(right, 0) > loss(right[::-1], 0) and loss(right[1::-1] + right[2:], 0) < loss(right, 0):
        return "negated logits"
    usual, below, far_below = (loss([p - shift for p in right], 0) for shift in (0, 1, 2))
    if abs(usual - below) <= 1e-4 * abs(usual) or not ((outputs >= 0) & (outputs <= 1)).all():
        return "logits"  # only their differences count, or they are no probabilities
    ends_at_zero = not abs(below - far_below) > 0
    sums_to_one = bool(((outputs.sum(1) - 1).abs() < 0.01).all())
    return "probabilities" if ends_at_zero or sums_to_one else "logits"
