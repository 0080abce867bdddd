"""The unit cube on which clients search, and its boxes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Surface = Callable[[np.ndarray], np.ndarray]  # [points, axes] -> [points]
SCATTERED, NEARBY, SPREADS = 256, 40, (0.1, 0.03, 0.01)


@dataclass(frozen=True)
class Cube:
    """`points` lists a finite space. In another, `snap` gives the nearest point that exists."""

    axes: int
    points: np.ndarray | None = None
    snap: Callable[[np.ndarray], np.ndarray] = np.asarray

    def maximise(self, surface: Surface, rng: np.random.Generator) -> np.ndarray:
        """The highest point. It is picked among drawn ones, so rounding does not move it."""
        if self.points is not None:
            return self.points[surface(self.points).argmax()]
        tried = rng.random((SCATTERED, self.axes))
        best = tried[surface(tried).argmax()]
        for spread in SPREADS:
            tried = np.vstack([best, rng.normal(best, spread, (NEARBY, self.axes)).clip(0, 1)])
            best = tried[surface(tried).argmax()]
        return self.snap(best)

    def random(
        self, seen: np.ndarray, rng: np.random.Generator, box: int = 0, boxes: int = 1
    ) -> np.ndarray:
        """A point of the box that is not in `seen`, as far as the space has one."""
        if self.points is None:
            cuts = _cuts(self.axes, boxes)
            return self.snap((np.array(np.unravel_index(box, cuts)) + rng.random(self.axes)) / cuts)
        merit = 2 * ~among(self.points, seen) + (box_of(self.points, boxes) == box)
        return self.points[rng.choice(np.flatnonzero(merit == merit.max()))]


def among(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For each of `points`, whether it is one of `seen`."""
    return np.asarray((np.abs(points[:, None] - seen) < 1e-9).all(axis=-1).any(axis=-1))


def box_of(points: np.ndarray, boxes: int) -> np.ndarray:
    """The number of the box that holds each point, where the cube is cut into equal `boxes`."""
    cuts = _cuts(points.shape[1], boxes)
    cells = np.minimum((points * cuts).astype(int), np.array(cuts) - 1)
    return np.asarray(np.ravel_multi_index(tuple(cells.T), cuts))


def _cuts(axes: int, boxes: int) -> list[int]:
    """The parts of each axis: each prime factor of `boxes` goes to the axis with the fewest."""
    cuts, factor = [1] * axes, 2
    while boxes > 1:
        if boxes % factor:
            factor += 1
        else:
            cuts[cuts.index(min(cuts))] *= factor
            boxes //= factor
    return cuts
