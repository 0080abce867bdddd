"""Several objectives and a violation as one loss, as in ParEGO (Knowles 2006)."""

import numpy as np

from fedhpo.trials.objectives import front_numbers

_AUGMENTATION = 0.05


def scalarised(losses: np.ndarray, violations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One loss for each row of [results, objectives]; NaN for one that has failed.

    Those that break a constraint come after all others, and the further the worse, so that a model
    has a slope that leads back.
    """
    sound = np.isfinite(losses).all(axis=1)
    keeps, breaks = sound & (violations == 0), np.isfinite(violations) & (violations > 0)
    found = np.full(len(losses), np.nan)
    worst, unit = 0.0, 1.0
    if keeps.any():
        found[keeps] = _chebyshev(losses[keeps], weights)
        worst = found[keeps].max()
        unit = worst - found[keeps].min() or 1.0
    found[breaks] = worst + unit * (0.1 + np.log1p(violations[breaks]))
    return found


def _chebyshev(losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The largest weighted distance from the ideal point, in units of the front's extent."""
    gaps = np.clip(losses, -1e100, 1e100)
    gaps = gaps - gaps.min(axis=0)
    extent = gaps[front_numbers(gaps) == 0].max(axis=0)
    # A front of one point has no extent, and that of one with a runaway loss says nothing.
    usual = np.quantile(gaps, 0.75, axis=0, method="lower")
    extent = np.where(extent > 0, np.minimum(extent, np.where(usual > 0, usual, np.inf)), usual)
    weighted = weights * gaps / np.where(extent > 0, extent, 1.0)
    return weighted.max(axis=1) + _AUGMENTATION * weighted.sum(axis=1)
