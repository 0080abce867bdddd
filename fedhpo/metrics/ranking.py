"""ROC AUC and average precision for all trials and clients, from one sort for each class.

With more than two classes, each is the mean of one class against the rest, over the classes for
which the client has rows on both sides.
"""

from collections.abc import Callable

import numpy as np

from fedhpo.metrics.predictions import Predictions


def roc_auc(p: Predictions) -> np.ndarray:
    return _mean_over_classes(p, _area)


def ap(p: Predictions) -> np.ndarray:
    return _mean_over_classes(p, _precision)


def _mean_over_classes(p: Predictions, metric: Callable[..., np.ndarray]) -> np.ndarray:
    sums = np.zeros((len(p.outputs), len(p.sizes)))  # [trials, clients]
    counted = np.zeros(len(p.sizes))
    scored = p.scores.shape[2]
    for column, label in enumerate([1] if scored == 1 else range(scored)):
        positive = p.y == label
        positives = p.sum(positive)  # [clients]
        defined = (positives > 0) & (positives < p.sizes)
        if defined.any():
            ordered = _sort(p, p.scores[..., column], positive)
            sums += np.where(defined, metric(p, *ordered, positives), 0.0)
            counted += defined
    return sums / counted


def _sort(
    p: Predictions, scores: np.ndarray, positive: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Order each client's rows by rising score.

    Returns which rows are positive and which differ from the row before: both [trials, rows].
    """
    # Client, score and label share one integer, as sorting values is far quicker than argsort.
    bits = (scores + np.float32(0)).view(np.int32)  # adding 0 turns -0.0 into 0.0
    rising = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) + 2**31
    keys = np.ascontiguousarray((rising << 1) | ((p.owners << 33) | positive))
    keys.sort(axis=1)
    differs = np.ones(keys.shape, bool)
    differs[:, 1:] = (keys[:, 1:] ^ keys[:, :-1]) > 1
    return keys & 1, differs


def _first_of_ties(differs: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(differs * np.arange(differs.shape[1]), axis=1)


def _area(
    p: Predictions, positive: np.ndarray, differs: np.ndarray, positives: np.ndarray
) -> np.ndarray:
    """Mann and Whitney's U over the number of pairs; ties count half."""
    rows = differs.shape[1]
    ends = np.roll(differs, -1, axis=1)
    last = rows - 1 - _first_of_ties(ends[:, ::-1])[:, ::-1]
    ranks = p.sum(positive * (_first_of_ties(differs) + last)) / 2 - positives * p.offsets[:-1]
    return (ranks - positives * (positives - 1) / 2) / (positives * (p.sizes - positives))


def _precision(
    p: Predictions, positive: np.ndarray, differs: np.ndarray, positives: np.ndarray
) -> np.ndarray:
    """The mean, over positive rows, of the precision among rows that score at least as high."""
    before = np.maximum.accumulate((positive.cumsum(1) - positive) * differs, axis=1)
    found = np.nancumsum(positives)[p.owners] - before
    retrieved = p.offsets[1:][p.owners] - _first_of_ties(differs)
    return p.sum(positive * found / retrieved) / positives
