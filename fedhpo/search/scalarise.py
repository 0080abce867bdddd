"""Several objectives and a violation as one loss, as in ParEGO (Knowles 2006)."""

import numpy as np

from fedhpo.trials.objectives import front_numbers

_AUGMENTATION, _LEAST_PENALTY = 0.05, 0.1


def scalarised(losses: np.ndarray, violations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One loss for each row of [results, objectives]; NaN for one that has failed.

    One that breaks a constraint is worse than the best that keeps them, by a penalty that grows
    with its violation. The best often lies at a bound, and a model could not fit a cliff there.
    """
    sound = np.isfinite(losses).all(axis=1)
    keeps, breaks = sound & (violations == 0), np.isfinite(violations) & (violations > 0)
    found = np.full(len(losses), np.nan)
    base, unit = np.zeros(len(losses)), 1.0
    if keeps.any():
        found[sound] = _chebyshev(losses[sound], losses[keeps], weights)
        best = found[keeps].min()
        base, unit = np.fmax(found, best), np.quantile(found[keeps], 0.75) - best or 1.0
    found[~keeps] = np.nan
    if breaks.any():
        shares = violations[breaks] / np.median(violations[breaks])
        found[breaks] = base[breaks] + unit * (_LEAST_PENALTY + 2 * np.log1p(shares))
    return found


def _chebyshev(losses: np.ndarray, kept: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The largest weighted distance from the ideal of `kept`, in units of their front's extent."""
    losses, kept = (np.clip(points, -1e100, 1e100) for points in (losses, kept))
    gaps = kept - (ideal := kept.min(axis=0))
    extent = gaps[front_numbers(gaps) == 0].max(axis=0)
    # A front of one point has no extent, and that of one with a runaway loss says nothing.
    usual = np.quantile(gaps, 0.75, axis=0, method="lower")
    extent = np.where(extent > 0, np.minimum(extent, np.where(usual > 0, usual, np.inf)), usual)
    weighted = weights * (losses - ideal) / np.where(extent > 0, extent, 1.0)
    return weighted.max(axis=1) + _AUGMENTATION * weighted.sum(axis=1)
