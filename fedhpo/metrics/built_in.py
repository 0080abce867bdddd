"""The built-in metrics. Each maps `Predictions` to float64 [trials, clients]."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedhpo.metrics.predictions import Predictions


@dataclass(frozen=True)
class BuiltIn:
    """A batched metric that can also be called like a plugin's, on one client's arrays."""

    batched: Callable[[Predictions], np.ndarray]
    classification: bool | None  # the kind of labels that it needs; None: either

    def __call__(self, y_true: np.ndarray, y_pred: np.ndarray, y_prob: np.ndarray) -> float:
        if len(y_true) == 0:
            return 0.0 if self.batched is total else float("nan")
        classification = self.classification
        if classification is None:
            classification = np.asarray(y_true).dtype.kind != "f"
        read = y_prob if classification else y_pred
        if self.batched is not total and read is not None and not np.isfinite(read).all():
            return float("nan")
        with np.errstate(all="ignore"):
            predictions = Predictions.of_client(y_true, y_pred, y_prob, classification)
            return float(self.batched(predictions)[0, 0])


def loss(p: Predictions) -> np.ndarray:
    return p.sum(p.losses)


def avg_loss(p: Predictions) -> np.ndarray:
    return loss(p) / p.sizes


def total(p: Predictions) -> np.ndarray:
    return np.tile(p.sizes.astype(np.float64), (len(p.outputs), 1))


def correct(p: Predictions) -> np.ndarray:
    return p.correct.copy()


def acc(p: Predictions) -> np.ndarray:
    return p.correct / p.sizes


def hits(p: Predictions, k: int) -> np.ndarray:
    """The share of rows whose class is among the top k; of equal classes the first is ahead."""
    own = p.outputs[:, np.arange(len(p.y)), p.y][..., None]  # [trials, rows, 1]
    earlier = np.arange(p.outputs.shape[2]) < p.y[:, None]  # [rows, classes]
    ahead = (p.outputs > own) | ((p.outputs == own) & earlier)
    return p.sum(ahead.sum(2) < k) / p.sizes


def f1(p: Predictions) -> np.ndarray:
    """The mean F1 of the classes that a client has or is predicted to have."""
    trials, clients = len(p.outputs), len(p.sizes)
    classes = max(p.outputs.shape[2], int(p.labels.max()) + 1)
    cells = clients * classes
    cell = np.arange(trials)[:, None] * cells + p.owners * classes + p.labels  # [trials, rows]
    shape = (trials, clients, classes)
    predicted = np.bincount(cell.ravel(), minlength=trials * cells).reshape(shape)
    right = np.bincount(cell[p.labels == p.y], minlength=trials * cells).reshape(shape)
    both = predicted + np.bincount(p.owners * classes + p.y, minlength=cells).reshape(shape[1:])
    return (2 * right / np.maximum(both, 1)).sum(2) / (both > 0).sum(2)


def mse(p: Predictions) -> np.ndarray:
    return p.sum(np.square(p.errors).mean(2)) / p.sizes


def rmse(p: Predictions) -> np.ndarray:
    return np.sqrt(mse(p))


def mae(p: Predictions) -> np.ndarray:
    return p.sum(np.abs(p.errors).mean(2)) / p.sizes
