"""The policy's network and its optimiser, in NumPy so that using a saved policy needs no torch."""

import numpy as np

from fedhpo.adam import adam_factors, adam_step

WIDTH, LAYERS = 64, 3
RATE, WEIGHT_DECAY = 1e-2, 1e-2

Weights = dict[str, np.ndarray]  # 'weight<layer>' [inputs, outputs] and 'bias<layer>' [outputs]


def initial_weights(inputs: int, outputs: int, scale: float, rng: np.random.Generator) -> Weights:
    """Two hidden layers whose first weights have the deviation `scale`, and heads at zero."""
    return {
        "weight0": rng.normal(0, scale, (inputs, WIDTH)),
        "weight1": rng.standard_normal((WIDTH, WIDTH)) * np.sqrt(2 / WIDTH),
        "weight2": np.zeros((WIDTH, outputs)),
    } | {f"bias{layer}": np.zeros(size) for layer, size in enumerate((WIDTH, WIDTH, outputs))}


def forward(weights: Weights, encodings: np.ndarray) -> list[np.ndarray]:
    """Each layer's input [clients, width], and last the heads' outputs."""
    values = [encodings]
    for layer in range(LAYERS):
        out = values[-1] @ weights[f"weight{layer}"] + weights[f"bias{layer}"]
        values.append(np.maximum(out, 0) if layer < LAYERS - 1 else out)
    return values


def backward(weights: Weights, values: list[np.ndarray], slope: np.ndarray) -> Weights:
    """A loss's gradients, from `forward`'s values and the loss's slope along the outputs."""
    gradients = {}
    for layer in reversed(range(LAYERS)):
        gradients[f"weight{layer}"] = values[layer].T @ slope
        gradients[f"bias{layer}"] = slope.sum(0)
        if layer:
            slope = slope @ weights[f"weight{layer}"].T * (values[layer] > 0)
    return gradients


class Adam:
    """Moves `weights` in place, as `torch.optim.Adam` would."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._steps = weights, 0
        self._moments = {name: np.zeros((2, *array.shape)) for name, array in weights.items()}

    def step(self, gradients: Weights, share: float = 1.0) -> None:
        """One step down `gradients`, with weight decay, at that `share` of the rate."""
        self._steps += 1
        for name, array in self._weights.items():
            gradient, moments = gradients[name] + WEIGHT_DECAY * array, self._moments[name]
            factors = adam_factors(self._steps)
            step = adam_step(gradient, moments[0], moments[1], factors, RATE * share)
            array -= step[0]
            moments[:] = step[1:]
