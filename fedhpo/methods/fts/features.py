"""Random Fourier features, and Bayesian linear regression on them."""

import math
from dataclasses import dataclass

import numpy as np

_LEAST_NOISE = 1e-12  # of the signal variance; with less, the solve is singular in float64


@dataclass(frozen=True)
class Kernel:
    """A squared-exponential kernel, with the variance of the noise on a score."""

    length: float
    variance: float
    noise: float


class Features:
    """A map phi for which phi(x) . phi(y) approximates the kernel."""

    def __init__(self, count: int, axes: int, kernel: Kernel, rng: np.random.Generator) -> None:
        self.kernel = kernel
        self._frequencies = rng.standard_normal((axes, count)) / kernel.length
        self._phases = rng.uniform(0, 2 * math.pi, count)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """[points, axes] -> [points, features]."""
        waves = np.cos(points @ self._frequencies + self._phases)
        norms = np.sqrt(np.einsum("pf,pf->p", waves, waves) / self.kernel.variance)
        return waves / norms[:, None]


def posterior_mean(phi: np.ndarray, scores: np.ndarray, noise: float) -> np.ndarray:
    """A^-1 Phi^T y with A = Phi^T Phi + noise I, solved over the points, which are fewer."""
    gram = phi @ phi.T
    gram[np.diag_indices_from(gram)] += max(noise, _LEAST_NOISE * gram.max())
    return phi.T @ np.linalg.solve(gram, scores)


def draw_omega(
    phi: np.ndarray, scores: np.ndarray, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """A draw from N(A^-1 Phi^T y, noise A^-1): one from the prior, moved by Matheron's rule."""
    prior = rng.standard_normal(phi.shape[1])
    imagined = phi @ prior + math.sqrt(noise) * rng.standard_normal(len(phi))
    return prior + posterior_mean(phi, scores - imagined, noise)
