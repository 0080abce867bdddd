"""Personalised FedEx: a network turns each client's fixed code into its own probabilities.

Each client's score is standardised against that client's own past. With one baseline for all, the
policy collapses onto the arm that harms nobody. The network is so small that a hand-written
gradient in NumPy is quicker than autograd.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedhpo.adam import adam_factors, adam_step
from fedhpo.methods.fedex.arms import draw, usable_reports

WIDTHS = (8, 64, 32)
_WEIGHT_DECAY = 1e-5
_EPSILON = 1e-8
_SLOWEST = 0.1  # the least that a client's running moments move on a report


class PersonalNetwork:
    """A distribution for each client and factor. Smaller scores are better."""

    def __init__(
        self, sizes: Sequence[int], clients: int, lr: float, cutoff: float, rng: np.random.Generator
    ) -> None:
        self._lr, self._cutoff = lr, cutoff
        self._starts = np.cumsum([0, *sizes[:-1]])  # of each factor's head
        self._codes = rng.normal(size=(clients, WIDTHS[0])) / math.sqrt(WIDTHS[0])
        hidden = [
            rng.uniform(-1, 1, (inputs, outputs)) / math.sqrt(inputs)
            for inputs, outputs in itertools.pairwise(WIDTHS)
        ]
        # The heads' weight and bias start at zero, so every client starts uniform.
        self._weights = [*hidden, np.zeros((WIDTHS[-1], sum(sizes))), np.zeros(sum(sizes))]
        self._moments = [np.zeros((2, *weight.shape)) for weight in self._weights]
        self._steps = 0
        self._history = np.zeros((3, clients))  # reports, baseline, mean square
        self._forward()

    def _forward(self) -> None:
        *hidden, heads, bias = self._weights
        self._activations = [self._codes]  # each [clients, width]
        self._spectra = []  # each layer's norm, and that norm's gradient
        for weight in hidden:
            left, values, right = np.linalg.svd(weight, full_matrices=False)
            self._spectra.append((values[0], np.outer(left[:, 0], right[0])))
            self._activations.append(np.maximum(self._activations[-1] @ weight / values[0], 0))
        self.theta: list[np.ndarray] = []  # each [clients, choices]
        self.entropy = 0.0  # summed over factors, and averaged over clients
        for logits in np.split(self._activations[-1] @ heads + bias, self._starts[1:], axis=1):
            logs = logits - logits.max(1, keepdims=True)
            logs -= np.log(np.exp(logs).sum(1, keepdims=True))
            self.theta.append(np.exp(logs))
            self.entropy -= float((self.theta[-1] * logs).sum(1).mean())

    def likeliest(self) -> np.ndarray:
        """The most likely choices of all clients: [clients, factors]."""
        return np.array([theta.argmax(1) for theta in self.theta]).T

    def draw(self, clients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The choices of `clients`: [clients, factors]."""
        if self.entropy < self._cutoff:
            return self.likeliest()[clients]
        return np.array([draw(theta[clients], len(clients), rng) for theta in self.theta]).T

    def update(
        self, clients: np.ndarray, choices: np.ndarray, scores: np.ndarray, val_size: np.ndarray
    ) -> None:
        """One Adam step on sum_i w_i A_i log pi(a_i | code_i)."""
        scores, shares = usable_reports(scores, val_size)
        heard = shares > 0
        if self.entropy < self._cutoff or not heard.any():
            return
        clients = clients[heard]
        pulls = shares[heard] * self._advantages(clients, scores[heard])
        self._adam(self._gradients(clients, choices[heard], pulls))
        self._forward()

    def _advantages(self, clients: np.ndarray, scores: np.ndarray) -> np.ndarray:
        reports, baseline, square = self._history[:, clients]
        reports += 1
        difference = np.where(reports > 1, scores - baseline, 0.0)
        baseline += np.maximum(1 / reports, _SLOWEST) * (scores - baseline)
        square += np.maximum(1 / np.maximum(reports - 1, 1), _SLOWEST) * (difference**2 - square)
        self._history[:, clients] = reports, baseline, square
        return difference / (np.sqrt(square) + _EPSILON)

    def _gradients(
        self, clients: np.ndarray, choices: np.ndarray, pulls: np.ndarray
    ) -> list[np.ndarray]:
        error = -np.hstack(self.theta)[clients]  # [clients, all choices]
        error[np.arange(len(clients))[:, None], choices + self._starts] += 1
        error *= pulls[:, None]
        gradients = [self._activations[-1][clients].T @ error, error.sum(0)]
        error = error @ self._weights[-2].T
        for layer in reversed(range(len(self._spectra))):
            norm, direction = self._spectra[layer]
            normalised = self._weights[layer] / norm
            error = error * (self._activations[layer + 1][clients] > 0)
            gradient = self._activations[layer][clients].T @ error
            gradients.insert(0, (gradient - (gradient * normalised).sum() * direction) / norm)
            error = error @ normalised.T
        return gradients

    def _adam(self, gradients: list[np.ndarray]) -> None:
        self._steps += 1
        factors = adam_factors(self._steps)
        for weight, gradient, moments in zip(self._weights, gradients, self._moments, strict=True):
            gradient = gradient + _WEIGHT_DECAY * weight
            step = adam_step(gradient, moments[0], moments[1], factors, self._lr)
            weight -= step[0]
            moments[:] = step[1:]

    def state_dict(self) -> dict[str, Any]:
        """All that was drawn and learnt."""
        return {
            "codes": self._codes,
            "weights": self._weights,
            "moments": self._moments,
            "steps": self._steps,
            "history": self._history,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what `state_dict` gave."""
        self._codes, self._steps, self._history = state["codes"], state["steps"], state["history"]
        self._weights, self._moments = state["weights"], state["moments"]
        self._forward()
