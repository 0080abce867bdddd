"""Summaries of metrics over clients."""

from functools import lru_cache

import numpy as np

from fedhpo.metrics.names import AVG, FAIRNESS, SUFFIXES, WEIGHTED_AVG, MetricName

_SUMMED = ("total", "correct")
_LOSSES = ("loss", "avg_loss")


def summarize(
    split: str, values: dict[str, np.ndarray], sizes: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Summarise [trials, clients] values: the full names, and float64 [trials, names].

    Clients without rows, or with NaN, are left out. But a non-finite loss means that the trial
    diverged, and makes all its summaries NaN except those of `total`.
    """
    metrics = tuple(values)
    names = list(_full_names(split, metrics))
    filled = np.asarray(sizes) > 0
    stacked = np.stack([value[:, filled] for value in values.values()], 1, dtype=np.float64)
    if not filled.any():
        stacked = np.full((len(stacked), len(metrics), 1), np.nan)  # [trials, metrics, clients]
    weights = np.asarray(sizes, np.float64)[filled] if filled.any() else np.ones(1)
    losses = stacked[:, [name in _LOSSES for name in metrics]]
    diverged = np.asarray(~np.isfinite(losses).all(axis=(1, 2)))  # [trials]
    counts = np.array([name == "total" for name in metrics])
    stacked[diverged[:, None] & ~counts] = np.nan

    defined = ~np.isnan(stacked)
    known = np.where(defined, stacked, 0.0)
    clients = defined.sum(2)  # [trials, metrics]
    summaries = np.empty((*clients.shape, 2 + len(SUFFIXES)))  # [trials, metrics, summaries]
    with np.errstate(all="ignore"):
        sums = known.sum(2)
        summaries[..., 0] = (known * weights).sum(2) / (defined * weights).sum(2)
        summaries[..., 1] = mean = sums / clients
        spread = np.where(defined, stacked - mean[..., None], 0.0)
        summaries[..., 2] = np.sqrt(np.square(spread).sum(2) / clients)
    stacked.sort(axis=2)  # NaN goes last
    places = np.stack([0 * clients, clients - 1, clients // 10, clients * 9 // 10], 2)
    summaries[..., 3:] = np.take_along_axis(stacked, places, 2)
    summed = [name in _SUMMED for name in metrics]
    summaries[:, summed, :2] = np.where((clients > 0) | counts, sums, np.nan)[:, summed, None]
    return names, summaries.reshape(len(summaries), len(names))


@lru_cache(maxsize=64)
def _full_names(split: str, metrics: tuple[str, ...]) -> tuple[str, ...]:
    kinds = [(WEIGHTED_AVG, ""), (AVG, ""), *((FAIRNESS, suffix) for suffix in SUFFIXES)]
    return tuple(
        MetricName(summary, split, metric, suffix).full
        for metric in metrics
        for summary, suffix in kinds
    )
