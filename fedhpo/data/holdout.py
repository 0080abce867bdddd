"""Which of each client's rows train, validate and test."""

from dataclasses import dataclass

import numpy as np

from fedhpo.data.dataset import SPLITS
from fedhpo.data.labels import Labels
from fedhpo.data.settings import DataSettings

TRAIN, VAL, TEST = range(3)
Shares = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Ties:
    """What keeps rows from being dealt at random. Each array has an entry for every row."""

    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def units(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where in `rows` each group begins, and the index of each row's group among those."""
        if self.groups is None:
            return np.arange(len(rows)), np.arange(len(rows))
        _, firsts, unit_of = np.unique(self.groups[rows], return_index=True, return_inverse=True)
        return firsts, unit_of


def draw_splits(
    rows: np.ndarray,
    owners: np.ndarray,
    labels: Labels,
    shares: Shares,
    settings: DataSettings,
    ties: Ties,
) -> np.ndarray:
    """The split of each of `rows`. A group counts as of the class of its first row."""
    if not settings.independent_splits:
        return _drawn(rows, owners, labels, shares, settings.rng("splits"), ties)
    splits, by_client = np.empty(len(rows), np.int8), np.argsort(owners, kind="stable")
    for own in np.split(by_client, np.flatnonzero(np.diff(owners[by_client])) + 1):
        rng = settings.rng(f"splits of {owners[own[0]]}")
        splits[own] = _drawn(rows[own], np.zeros_like(own), labels, shares, rng, ties)
    return splits


def _drawn(
    rows: np.ndarray,
    owners: np.ndarray,
    labels: Labels,
    shares: Shares,
    rng: np.random.Generator,
    ties: Ties,
) -> np.ndarray:
    firsts, unit_of = ties.units(rows)
    homes = owners if ties.groups is None else _homes(unit_of, owners)
    order = _mixed_order(rows[firsts], homes, labels, rng)
    if ties.times is not None:
        starts = np.full(len(firsts), np.inf)
        np.minimum.at(starts, unit_of, ties.times[rows])
        order = order[np.lexsort((starts[order], homes[order]))]
    return _cut(order, homes, shares)[unit_of]


def _homes(unit_of: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each group's smallest client, which would else be the first to lose its held-out rows."""
    order = np.lexsort((owners, np.bincount(owners)[owners], unit_of))
    return owners[order[np.flatnonzero(np.diff(unit_of[order], prepend=-1))]]


def _mixed_order(
    rows: np.ndarray, owners: np.ndarray, labels: Labels, rng: np.random.Generator
) -> np.ndarray:
    """A random order within each client, with the same mix of classes all along it."""
    strata = owners
    if labels.classes and not labels.targets.positions:
        strata = owners * len(labels.classes) + labels.y[rows]
    order = rng.permutation(len(rows))
    order = order[np.argsort(strata[order], kind="stable")]
    starts = np.flatnonzero(np.diff(strata[order], prepend=-1))
    counts = np.diff(starts, append=len(rows))
    # Each stratum is spread evenly over [0, 1), so any stretch of a client's rows has its share.
    steps = np.arange(len(rows)) + np.repeat(rng.random(len(starts)) - starts, counts)
    return order[np.lexsort((steps / np.repeat(counts, counts), owners[order]))]


def _cut(order: np.ndarray, owners: np.ndarray, shares: Shares) -> np.ndarray:
    sizes = np.bincount(owners)  # [clients]
    parts = np.zeros((len(sizes), len(SPLITS)), np.int64)
    # Of a small client's rows the first trains, the second validates and the third tests.
    for split in (VAL, TEST):
        if shares[split] > 0:
            wanted = np.maximum(np.rint(sizes * shares[split] / sum(shares)), 1)
            parts[:, split] = np.minimum(wanted, np.maximum(sizes - 1 - parts.sum(1), 0))
    parts[:, TRAIN] = sizes - parts.sum(1)
    splits = np.empty(len(order), np.int8)
    splits[order] = np.repeat(np.tile(np.arange(len(SPLITS)), len(sizes)), parts.ravel())
    return splits
