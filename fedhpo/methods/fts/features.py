"""A client's Gaussian process: its kernel, and regression on random Fourier features."""

import math
from dataclasses import dataclass

import numpy as np

_LEAST_NOISE = 1e-12  # of the signal variance; with less, the solve is singular in float64
LENGTHS = np.geomspace(0.01, 3.0, 12)
NOISE_SHARES = np.geomspace(1e-6, 10.0, 15)  # noise variance over signal variance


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


def fit_kernel(points: np.ndarray, scores: np.ndarray) -> Kernel:
    """The likeliest kernel on a grid, for scores that are not all zero.

    One eigendecomposition for each length serves every noise share, and the best signal variance
    has a closed form.
    """
    squares = np.square(points[:, None] - points).sum(axis=-1)
    # The cap keeps subnormal numbers, on which LAPACK is slow, out of the matrix.
    exponents = np.minimum(squares / (2 * LENGTHS[:, None, None] ** 2), 40.0)
    values, vectors = np.linalg.eigh(np.exp(-exponents))
    spectra = values[:, None] + NOISE_SHARES[:, None]  # [lengths, shares, points]
    variances = (np.square(scores @ vectors)[:, None] / spectra).mean(axis=-1)
    deviance = np.log(variances) + np.log(spectra).mean(axis=-1)
    # Rounded, so that among kernels that fit alike the choice does not hang on the last bit.
    length, share = np.unravel_index(deviance.round(6).argmin(), deviance.shape)
    variance = float(variances[length, share])
    return Kernel(float(LENGTHS[length]), variance, variance * float(NOISE_SHARES[share]))
