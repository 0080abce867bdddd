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

    def of(self, p: Predictions) -> np.ndarray:
        """With several labels for a row: their mean, but a row is right only if all of them are."""
        if not (p.by_label and self.classification) or self.batched in (acc, correct):
            return self.batched(p)
        values = np.array([self.batched(own) for own in p.by_label])
        return np.nansum(values, 0) / (~np.isnan(values)).sum(0)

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
    if p.ahead is not None:
        return p.sum(p.ahead < k) / p.sizes
    own = p.outputs[:, np.arange(len(p.y)), p.y][..., None]  # [trials, rows, 1]
    earlier = np.arange(p.outputs.shape[2]) < p.y[:, None]  # [rows, classes]
    ahead = (p.outputs > own) | ((p.outputs == own) & earlier)
    return p.sum(ahead.sum(2) < k) / p.sizes


def _class_counts(p: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that are right, predicted and there: each [trials, clients, classes]."""
    trials, clients = len(p.outputs), len(p.sizes)
    labels, y, classes = p.labels, p.y, max(p.outputs.shape[2], int(p.labels.max()) + 1)
    if p.ahead is not None:  # of a vocabulary, only the classes that occur take room
        seen, codes = np.unique(np.vstack([y, labels]).ravel(), return_inverse=True)
        y, labels, classes = codes[: len(y)], codes[len(y) :].reshape(trials, -1), max(len(seen), 3)
    cells = clients * classes
    cell = np.arange(trials)[:, None] * cells + p.owners * classes + labels  # [trials, rows]
    shape = (trials, clients, classes)
    predicted = np.bincount(cell.ravel(), minlength=trials * cells).reshape(shape)
    right = np.bincount(cell[labels == y], minlength=trials * cells).reshape(shape)
    there = np.bincount(p.owners * classes + y, minlength=cells).reshape(shape[1:])
    return right, predicted, np.broadcast_to(there, shape)


def _mean_share(part: np.ndarray, whole: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The mean of part / whole over the `counted` classes, with 0 for an empty whole."""
    return (part / np.maximum(whole, 1)).sum(2) / counted.sum(2)


def _found_classes(p: Predictions) -> list[np.ndarray]:
    """The counts of the classes that are looked for: of two, only the second."""
    return [each[..., 1:] if each.shape[2] == 2 else each for each in _class_counts(p)]


def f1(p: Predictions) -> np.ndarray:
    """The mean F1 of the classes that a client has or is predicted to have."""
    right, predicted, there = _found_classes(p) if p.is_one_of_several else _class_counts(p)
    return _mean_share(2 * right, predicted + there, predicted + there > 0)


def recall(p: Predictions) -> np.ndarray:
    right, _, there = _found_classes(p)
    return _mean_share(right, there, there > 0)


def precision(p: Predictions) -> np.ndarray:
    right, predicted, there = _found_classes(p)
    return _mean_share(right, predicted, predicted + there > 0)


def balanced_acc(p: Predictions) -> np.ndarray:
    right, _, there = _class_counts(p)
    return _mean_share(right, there, there > 0)


def r2(p: Predictions) -> np.ndarray:
    """The mean over the targets; undefined where one does not vary."""
    y = p.y.reshape(len(p.y), -1).T.astype(np.float64)  # [targets, rows]
    y = y - y[:, p.offsets[p.owners]]  # so that equal values have no variation, to the bit
    variation = p.sum(np.square(y - (p.sum(y) / p.sizes)[:, p.owners]))
    unexplained = p.sum(np.square(p.errors).swapaxes(1, 2))  # [trials, targets, clients]
    return 1 - (unexplained / np.where(variation > 0, variation, np.nan)).mean(1)


def mse(p: Predictions) -> np.ndarray:
    return p.sum(np.square(p.errors).mean(2)) / p.sizes


def rmse(p: Predictions) -> np.ndarray:
    return np.sqrt(mse(p))


def mae(p: Predictions) -> np.ndarray:
    return p.sum(np.abs(p.errors).mean(2)) / p.sizes
