"""A Gaussian process with a Matérn 5/2 kernel, a length scale for each feature, and noise.

scikit-learn's takes longer to import than a small search takes to run.
"""

import math
from typing import NamedTuple

import numpy as np

_JITTER = 1e-10


class Process(NamedTuple):
    """The kernel's parameters."""

    variance: float
    lengths: np.ndarray  # [features]
    noise: float

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[first, second]: the covariance of the function's values, without the noise."""
        first, second = first / self.lengths, second / self.lengths
        squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
        r = np.sqrt(5 * np.maximum(squares, 0.0))
        return self.variance * (1 + r + r**2 / 3) * np.exp(-r)

    def whitening(self, x: np.ndarray) -> np.ndarray:
        """W, such that W'W is the inverse of the covariance of results at `x`."""
        from scipy.linalg import lapack

        covariance = self.between(x, x) + (self.noise + _JITTER) * np.eye(len(x))
        return lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]


def _of(logs: np.ndarray) -> Process:
    return Process(math.exp(logs[0]), np.exp(logs[1:-1]), math.exp(logs[-1]))


def cost(logs: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The negative log-likelihood, and its gradient in the logarithms of the parameters."""
    process = _of(logs)
    white = process.whitening(x)
    inverse = white.T @ white
    weights = inverse @ y
    value = y @ weights / 2 - np.log(white.diagonal()).sum() + len(y) * math.log(2 * math.pi) / 2
    # Each derivative is the sum of this times the covariance's own derivative.
    residual = (inverse - np.outer(weights, weights)) / 2
    squares = ((x[:, None] - x) / process.lengths) ** 2  # [results, results, features]
    r = np.sqrt(5 * squares.sum(2))
    decayed = residual * process.variance * np.exp(-r)
    by_lengths = np.tensordot(decayed * (1 + r) * 5 / 3, squares, 2)
    by_variance = (decayed * (1 + r + r**2 / 3)).sum()
    return value, np.r_[by_variance, by_lengths, residual.trace() * process.noise]


def likeliest_process(x: np.ndarray, y: np.ndarray) -> Process:
    """Log-normal priors around the first values keep a fit to a few results from an extreme."""
    from scipy.optimize import minimize

    features = x.shape[1]
    first = np.log(np.r_[1.0, np.full(features, 0.3 * math.sqrt(features)), 1e-3])
    bounds = np.log([*[(0.01, 100)] * (features + 1), (1e-6, 2)])
    precision = np.r_[np.ones(features + 1), 0.1]

    def with_prior(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = cost(logs, x, y)
        pull = precision * (logs - first)
        return value + pull @ (logs - first) / 2, gradient + pull

    options = {"maxfun": 20, "ftol": 1e-4}
    return _of(minimize(with_prior, first, jac=True, bounds=bounds, options=options).x)
