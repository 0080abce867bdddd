"""Searchers that ignore results. Their k-th suggestion depends only on the seed and on k."""

import sys
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from fedhpo.config.tree import copy_value
from fedhpo.errors import InputError
from fedhpo.search.searcher import Searcher
from fedhpo.search.sobol import sobol_points
from fedhpo.search.space import Space, forbidding_nothing
from fedhpo.store.encoding import to_json

_REDRAWS = 32  # after so many, the grid is searched for a point that is left
_REDRAW_STREAM = 0xD157


class BlindSearcher(Searcher):
    """In a finite space, it suggests no params again while others have come less often."""

    suggestions_at_once = sys.maxsize
    lanes = 1  # suggestions go in turn to so many points of a grid, and each is counted apart

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__()
        self.space, self._seed, self._count = space, seed, 0
        self._discrete = bool(space) and all(each.is_finite for each in space.dimensions.values())
        self._uses: dict[int, Counter[bytes]] = defaultdict(Counter)  # by lane
        self._fewest: Counter[int] = Counter()  # by lane: no point has had fewer uses

    def _draw(self) -> dict[str, Any]:
        raise NotImplementedError

    def suggest(self, trial_id: str) -> dict[str, Any]:
        params = self._draw()
        if self._discrete:
            lane = self._count % self.lanes
            while (unused := self._unused(params, lane)) is None:
                self._fewest[lane] += 1
            self._note(params := unused)
        return params

    def on_trial_replayed(self, trial_id: str, params: dict[str, Any]) -> None:
        self._draw()
        if self._discrete:
            self._note(params)

    def _note(self, params: dict[str, Any]) -> None:
        self._uses[self._count % self.lanes][self._identity(params)] += 1
        self._count += 1

    def _unused(self, params: dict[str, Any], lane: int) -> dict[str, Any] | None:
        """`params` or others that have had the fewest uses; None if all have had more."""

        def is_left(point: dict[str, Any]) -> bool:
            return self._uses[lane][self._identity(point)] <= self._fewest[lane]

        if is_left(params):
            return params
        # A stream for this suggestion alone, so that a replay need not repeat it.
        rng = np.random.default_rng([self._seed, _REDRAW_STREAM, self._count])
        for _ in range(_REDRAWS):
            if is_left(params := self.space.sample(rng)):
                return params
        if not (grid := self._grid):
            return params
        start = int(rng.integers(len(grid)))
        points = (grid[start - k] for k in range(len(grid)))
        return copy_value(next(filter(is_left, points), None))

    @cached_property
    def _grid(self) -> list[dict[str, Any]]:
        try:
            return self.space.grid()
        except InputError:  # too many to list
            return []

    def _identity(self, params: dict[str, Any]) -> bytes:
        return to_json({key: params[key] for key in self.space.keys if key in params})


class RandomSearcher(BlindSearcher):
    """Draws that are uniform on each key's own scale."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._rng = np.random.default_rng(seed)

    def _draw(self) -> dict[str, Any]:
        return self.space.sample(self._rng)


class SobolSearcher(BlindSearcher):
    """A scrambled Sobol sequence, which covers the space more evenly than independent draws."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._sequence = sobol_points(max(len(space), 1), seed)
        self._whole = forbidding_nothing(space)

    def _draw(self) -> dict[str, Any]:
        # Forbidden points are passed over: moved, they would crowd the border of what is allowed.
        for _ in range(_REDRAWS):
            point = next(self._sequence)[: len(self.space)]
            if not self.space.forbids(params := self._whole.from_unit(point)):
                return params
        return self.space.from_unit(point)
