"""The client's side. Its points and scores stay here, and `omega` is all that it sends.

Unlike in the paper, the kernel is fitted on a grid, and a borrowed point that was already evaluated
is replaced like an own one, since it would score the same again.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedhpo.methods.fts.cube import Cube, Surface, among, box_of
from fedhpo.methods.fts.features import Features, Kernel, draw_omega, fit_kernel

FIRST_POINTS = 3
_FIRST, _OWN, _BORROWED, _OMEGA, _COIN = range(5)


@dataclass(frozen=True)
class Modelling:
    """How a client models its own function."""

    start: Kernel
    features: int
    refit_every: int


def own_probability(step: int, schedule: str) -> float:
    """p_t, the probability that federated step t (from 1) is an own step."""
    if schedule == "private":
        return 1 - 1 / step
    return 1 - max(step, 2) ** {"square": -2.0, "sqrt": -0.5, "constant": 0.0}[schedule]


def standardised(scores: list[float]) -> np.ndarray:
    """Mean 0 and deviation 1. A score that is not finite counts as the worst of the others."""
    values = np.array(scores)
    finite = np.isfinite(values)
    if not finite.any() or values[finite].min() == values[finite].max():
        return np.zeros(len(values))
    values[~finite] = values[finite].min()
    values /= np.abs(values).max()  # the square of a runaway loss would overflow
    return (values - values.mean()) / values.std()


class Client:
    """One client's search for its highest score.

    Each choice follows from `seed` and what was seen, so a client that is told its past again goes
    on as it would have.
    """

    def __init__(self, cube: Cube, shared: Features, model: Modelling, seed: list[int]) -> None:
        self._cube, self._shared, self._model, self._seed = cube, shared, model, seed
        self._fitted = (FIRST_POINTS, model.start)  # how many points the kernel is from, and it
        self.points = np.empty((0, cube.axes))
        self.scores: list[float] = []

    def observe(self, point: np.ndarray, score: float) -> None:
        """Take note of an evaluation."""
        self.points = np.vstack([self.points, point])
        self.scores.append(float(score))

    def best(self) -> int | None:
        """The index of the highest finite score."""
        finite = [k for k, score in enumerate(self.scores) if math.isfinite(score)]
        return max(finite, key=self.scores.__getitem__, default=None)

    def omega(self, step: int = 0) -> np.ndarray:
        """The message to the server: one draw of this client's function, in the shared features."""
        phi, noise = self._shared(self.points), self._shared.kernel.noise
        if not self.scores:  # a client that cannot search has nothing to tell
            return np.zeros(phi.shape[1])
        return draw_omega(phi, standardised(self.scores), noise, self._rng(_OMEGA, step))

    def first_point(self, box: int, boxes: int) -> np.ndarray:
        """A random point of that box."""
        return self._cube.random(self.points, self._rng(_FIRST), box, boxes)

    def borrows(self, step: int, schedule: str) -> bool:
        """Whether this federated step follows the others."""
        return self._rng(_COIN).random() >= own_probability(step, schedule)

    def own_point(self) -> np.ndarray:
        """The maximum of a draw from this client's posterior, in fresh private features."""
        rng, kernel = self._rng(_OWN), self._kernel()
        phi = Features(self._model.features, self._cube.axes, kernel, rng)
        omega = draw_omega(phi(self.points), standardised(self.scores), kernel.noise, rng)
        return self._new_maximum(lambda points: phi(points) @ omega, rng)

    def borrowed_point(self, omegas: np.ndarray) -> np.ndarray:
        """The maximum of the functions `omegas` [boxes, features], each within its box."""

        def surface(points: np.ndarray) -> np.ndarray:
            return (self._shared(points) * omegas[box_of(points, len(omegas))]).sum(axis=1)

        return self._new_maximum(surface, self._rng(_BORROWED))

    def _new_maximum(self, surface: Surface, rng: np.random.Generator) -> np.ndarray:
        point = self._cube.maximise(surface, rng)
        return self._cube.random(self.points, rng) if among(point[None], self.points)[0] else point

    def _kernel(self) -> Kernel:
        count = len(self.scores) - (len(self.scores) - FIRST_POINTS) % self._model.refit_every
        if count > self._fitted[0] and (scores := standardised(self.scores[:count])).any():
            self._fitted = (count, fit_kernel(self.points[:count], scores))
        return self._fitted[1]

    def _rng(self, purpose: int, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([*self._seed, purpose, len(self.scores), step])
