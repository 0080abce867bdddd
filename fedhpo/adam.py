"""Adam (Kingma and Ba 2015), for NumPy arrays and tensors alike."""

from typing import Any

BETAS = (0.9, 0.999)


def adam_factors(step: Any, betas: tuple[Any, Any] = BETAS) -> tuple[Any, ...]:
    """Each moment's share of a new gradient, then its bias in the `step`, counted from 1."""
    return (*(1 - beta for beta in betas), *(1 - beta**step for beta in betas))


def adam_step(
    gradient: Any, mean: Any, square: Any, factors: tuple[Any, ...], lr: Any, eps: Any = 1e-8
) -> tuple[Any, Any, Any]:
    """What to subtract from the weights, and the two new moments."""
    mean = mean + factors[0] * (gradient - mean)
    square = square + factors[1] * (gradient * gradient - square)
    return lr / factors[2] * mean / ((square / factors[3]) ** 0.5 + eps), mean, square
