"""Fitting a client's Gaussian process by its marginal likelihood."""

import numpy as np

from fedhpo.methods.fts.features import Kernel

LENGTHS = np.geomspace(0.01, 3.0, 12)
NOISE_SHARES = np.geomspace(1e-6, 10.0, 15)  # noise variance over signal variance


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
