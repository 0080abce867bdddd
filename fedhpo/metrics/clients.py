"""The value of each metric for each trial and client."""

from collections.abc import Callable, Iterable

import numpy as np

from fedhpo.errors import ConfigError
from fedhpo.metrics.built_in import BuiltIn
from fedhpo.metrics.predictions import Predictions, Reading
from fedhpo.metrics.registry import lookup_metric
from fedhpo.metrics.targets import AS_GIVEN, Targets
from fedhpo.metrics.tokens import by_token


def client_metrics(
    names: Iterable[str],
    outputs: np.ndarray,  # [trials, rows, outputs], as the model gives them, in any memory layout
    losses: np.ndarray,  # [trials, rows]
    y: np.ndarray,  # int64 classes [rows], or float32 targets [rows, outputs]
    offsets: np.ndarray,  # [clients + 1], from 0 to rows
    reading: Reading = "logits",
    targets: Targets = AS_GIVEN,
) -> dict[str, np.ndarray]:
    """Each metric as float64 [trials, clients], with NaN where it is undefined for a client.

    A trial with any non-finite output has NaN for all clients, in every metric but `total`.
    """
    shape = (len(outputs), len(offsets) - 1)
    outputs, losses, y, offsets = by_token(outputs, losses, y, offsets)
    if len(y) == 0:
        return {name: np.full(shape, 0.0 if name == "total" else np.nan) for name in names}
    finite = np.isfinite(outputs).all(axis=(1, 2))  # [trials]
    read = Predictions.of_several_labels if targets.pairs else Predictions
    predictions = read(
        targets.in_own_unit(outputs), losses, targets.in_own_unit(y), offsets, reading
    )
    values = {}
    with np.errstate(all="ignore"):
        for name in names:
            fn, _ = lookup_metric(name)
            if isinstance(fn, BuiltIn):
                values[name] = fn.of(predictions)
            else:
                values[name] = _one_by_one(name, fn, predictions, np.flatnonzero(finite))
            if name != "total":
                values[name][~finite] = np.nan
    return values


def _one_by_one(
    name: str, fn: Callable[..., float], p: Predictions, trials: np.ndarray
) -> np.ndarray:
    prob: np.ndarray | None
    if p.by_label:
        y, predicted = (
            p.y.astype(np.int64),
            np.stack([own.labels for own in p.by_label], 2).astype(np.int64),
        )
        prob = np.exp(np.stack([own.log_probabilities[..., 1] for own in p.by_label], 2))
    elif p.ahead is not None:
        y, predicted, prob = p.y, p.labels, None
    elif p.classification:
        y, predicted, prob = p.y, p.labels.astype(np.int64), np.exp(p.log_probabilities)
    else:
        y, predicted = (p.y[:, 0], p.outputs[..., 0]) if p.y.shape[1] == 1 else (p.y, p.outputs)
        prob = predicted
    values = np.full((len(p.outputs), len(p.sizes)), np.nan)
    for client in np.flatnonzero(p.sizes):
        rows = slice(p.offsets[client], p.offsets[client + 1])
        for trial in trials:
            # Copies, so that a function which works in place cannot change the data.
            chances = None if prob is None else prob[trial, rows].copy()
            value = fn(y[rows].copy(), predicted[trial, rows].copy(), chances)
            try:
                values[trial, client] = float(value)
            except (TypeError, ValueError):
                raise ConfigError(
                    f"The metric '{name}' returned {value!r}. "
                    "Return one number, or NaN where the metric is undefined."
                ) from None
    return values
