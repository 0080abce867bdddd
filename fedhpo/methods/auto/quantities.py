"""The terms in which good settings are alike from task to task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedhpo.trials.work import Params

# The keys that the quantities follow from, with the value of each that does nothing.
NEUTRAL = {
    "train.optimizer.lr": 1.0,
    "train.local_update_steps": 1,
    "train.optimizer.momentum": 0.0,
    "train.optimizer.weight_decay": 0.0,
    "train.lr_decay": 1.0,
    "dataloader.batch_size": 1,
    "model.dropout": np.nan,
    "fedopt.optimizer.lr": 1.0,
    "fedopt.optimizer.momentum": 0.0,
}
_TINY, _MOST_MOMENTUM = 1e-12, 0.9999
_NO_DECAY = 1e-5  # a weight decay below this acts as none


def quantities(
    candidates: Sequence[Params], usual: Mapping[str, Any], rounds: int, rows: float
) -> dict[str, np.ndarray]:
    """Each quantity for each candidate. All but `dropout` are decimal logarithms.

    `usual` has the values that a candidate lacks, and a client has `rows` to train on.
    """
    settings = [{**usual, **params} for params in candidates]
    values = [[own.get(key, idle) for key, idle in NEUTRAL.items()] for own in settings]
    columns = np.array(values, float).reshape(-1, len(NEUTRAL)).T
    rate, steps, momentum, decay, fading, batch, dropout, server, inertia = columns
    epochs = np.array([own.get("train.batch_or_epoch") == "epoch" for own in settings], bool)
    steps = np.where(epochs, steps * np.ceil(rows / batch), steps)
    local = rate * _carried(steps, momentum, 1.0)
    distance = local * server * _carried(rounds, inertia, fading)
    logarithmic = {
        "distance": distance,  # how far a constant gradient would move the weights in a course
        "stride": distance / rounds,  # the same for a round
        "local": local,  # the same for a client, before the server's step
        "rate": rate,
        "noise": distance / (rounds * steps * np.sqrt(np.minimum(batch, rows))),
        "server": server / (1 + inertia),  # beyond 2, the server overshoots ever further
        "memory": 1 / (1 - np.minimum(inertia, _MOST_MOMENTUM)) / rounds,  # its share of a course
        "decay": decay + _NO_DECAY,
    }
    logs = {name: np.log10(np.clip(q, _TINY, 1 / _TINY)) for name, q in logarithmic.items()}
    return logs | {"dropout": 2 * dropout}


def _carried(steps: Any, momentum: np.ndarray, fading: Any) -> np.ndarray:
    """The way that so many steps go with `momentum`, where each is `fading` times the last."""
    momentum, fading = np.minimum(momentum, _MOST_MOMENTUM), np.clip(fading, _TINY, 1.0)
    larger = np.maximum(np.maximum(momentum, fading), _TINY)
    cut_short = larger ** (steps - 1) * _series(np.minimum(momentum, fading) / larger, steps)
    return (_series(fading, steps) - momentum * cut_short) / (1 - momentum)


def _series(ratio: Any, terms: Any) -> np.ndarray:
    """1 + ratio + ratio² + ..., for a ratio of at most 1."""
    ratio = np.minimum(ratio, 1 - 1e-9)
    return (1 - ratio**terms) / (1 - ratio)
