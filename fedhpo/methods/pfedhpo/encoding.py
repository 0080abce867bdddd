"""A client's rows as one vector: the mean of random Fourier features, class by class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

FREQUENCIES = 64
_CHUNK = 1024  # rows that are held in 64 bits at a time

Rows = tuple[np.ndarray, np.ndarray]  # inputs [rows, ...], class indices [rows]; 0 for regression


def _chunks(rows: Rows) -> Iterator[Rows]:
    x, y = rows
    for start in range(0, len(x), _CHUNK):
        some = x[start : start + _CHUNK]
        yield some.reshape(len(some), -1).astype(np.float64), y[start : start + _CHUNK]


def scaled_frequencies(clients: Sequence[Rows], rng: np.random.Generator) -> np.ndarray:
    """Gaussian frequencies [F, inputs], under which the phases vary by about 1 over all rows."""
    count = sum(len(x) for x, _ in clients)
    mean = np.asarray(sum(x.sum(0) for rows in clients for x, _ in _chunks(rows))) / count
    variance = sum(np.square(x - mean).sum() for rows in clients for x, _ in _chunks(rows)) / count
    return rng.standard_normal((FREQUENCIES, len(mean))) / (np.sqrt(variance) or 1.0)


def mean_features(rows: Rows, frequencies: np.ndarray, classes: int) -> np.ndarray:
    """The mean over the rows of psi(x) onehot(y)^T, flattened."""
    total = np.zeros((2 * len(frequencies), classes))
    for x, y in _chunks(rows):
        phases = x @ frequencies.T  # [rows, F]
        total += np.hstack([np.cos(phases), np.sin(phases)]).T @ (y[:, None] == np.arange(classes))
    return total.ravel() / (len(rows[0]) * np.sqrt(len(frequencies)))


@dataclass(frozen=True, eq=False)
class Encoder:
    """Encodes any client as the federation's own were: centred on them, and at their scale."""

    frequencies: np.ndarray  # [F, inputs]
    centre: np.ndarray  # [2 * F * classes]
    norm: float

    @classmethod
    def fit(
        cls, clients: Sequence[Rows], frequencies: np.ndarray, classes: int
    ) -> tuple["Encoder", np.ndarray]:
        """The encoder for these clients, and their encodings [clients, 2 * F * classes]."""
        means = np.array([mean_features(rows, frequencies, classes) for rows in clients])
        centre = means.mean(0)
        norm = float(np.sqrt(np.square(means - centre).sum(1).mean()))
        norm = norm if norm > 1e-12 else 1.0  # equal clients differ by rounding alone
        return cls(frequencies, centre, norm), (means - centre) / norm

    def encode(self, rows: Rows) -> np.ndarray:
        """One client's encoding."""
        classes = len(self.centre) // (2 * len(self.frequencies))
        return (mean_features(rows, self.frequencies, classes) - self.centre) / self.norm
