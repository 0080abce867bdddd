"""How a round's pairs are cut into chunks that advance together.

A *lane* is one sequence of batches; the pairs that follow it share its inputs. A chunk is a grid
[lanes, members] of pairs, its lanes ordered by falling number of steps. So the pairs that are still
training are always the first ones, and a slice does the work of a mask.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from fedhpo.engines.batches import BatchPlan, Pairs
from fedhpo.engines.device import DeviceSplit, gather, upload
from fedhpo.engines.dropout import step_seeds
from fedhpo.engines.interface import ClientSettings
from fedhpo.engines.streams import key, subkeys

_FEWEST_MEMBERS = 4  # smaller lanes are split into single pairs, which all fit one grid
_VECTOR = 8  # floats in a SIMD register
_WINDOW_FLOATS = 1 << 21  # of inputs gathered at a time
_FACTORS = np.array([key(column) | 1 for column in range(16)], np.uint64)


def fingerprint(*columns: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of some integer columns."""
    return _FACTORS[: len(columns)] @ np.array(columns, np.uint64)


def grids(pairs: Pairs, kinds: np.ndarray, own_grid_from: int) -> Iterator[np.ndarray]:
    """Grids [lanes, members] of indices that cover `pairs`, each of one of the `kinds`.

    Lanes with the very same trials get a grid of their own if they hold `own_grid_from` pairs.
    """
    lane = pairs.stream + fingerprint(
        kinds, pairs.batch, pairs.per_epoch, pairs.steps, pairs.shuffle
    )
    order = np.argsort(lane, kind="stable")
    edges = _edges(lane[order])
    sizes = edges[1:] - edges[:-1]
    if sizes.min() < _FEWEST_MEMBERS:
        starts = np.append(np.repeat(sizes < _FEWEST_MEMBERS, sizes), True)
        starts[edges] = True
        edges = np.flatnonzero(starts)
        sizes = edges[1:] - edges[:-1]
    first, leader = edges[:-1], order[edges[:-1]]  # [lanes]

    shape = fingerprint(kinds[leader], sizes)
    cast = shape + np.add.reduceat(subkeys(_FACTORS[:1], pairs.trial[order]), first)
    _, which, lanes = np.unique(cast, return_inverse=True, return_counts=True)
    grid = np.where(lanes[which] * sizes >= own_grid_from, cast, shape)

    ranked = np.lexsort((leader, -pairs.steps[leader], grid))
    for chosen in np.split(ranked, _edges(grid[ranked])[1:-1]):
        yield order[first[chosen, None] + np.arange(sizes[chosen[0]])]


def _edges(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts, and where the last one ends."""
    return np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1], [True])))


def tiles(grid: np.ndarray, capacity: int) -> Iterator[np.ndarray]:
    """`grid` in even parts of at most `capacity` pairs, with lanes kept whole if they fit."""
    lanes, members = grid.shape
    across = _even_part(members, capacity)
    down = _even_part(lanes, capacity // across)
    for top in range(0, lanes, down):
        for left in range(0, members, across):
            yield grid[top : top + down, left : left + across]


def _even_part(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / max(most, 1)))


def padded_width(length: int) -> int:
    """The width at which an axis of `length` entries vectorises best."""
    return length if length <= _VECTOR // 2 else math.ceil(length / _VECTOR) * _VECTOR


class Batch(NamedTuple):
    """One step's inputs for the lanes that are still training."""

    step: int
    pairs: int  # lanes times members
    x: torch.Tensor  # [lanes, width, *input_shape]
    y: torch.Tensor  # [lanes, width, ...]
    weight: torch.Tensor  # [lanes, width]: 1 / rows of the batch; 0 in the padding
    seeds: torch.Tensor  # [lanes], for dropout


class Chunk:
    """Pairs that advance together, lane after lane. Without `padding`, batches are all alike."""

    def __init__(
        self,
        pairs: Pairs,
        grid: np.ndarray,
        settings: ClientSettings,
        train: DeviceSplit,
        padding: bool,
    ) -> None:
        self.pairs, self.lanes = pairs.take(grid.ravel()), pairs.take(grid[:, 0])
        self.members, self.steps = grid.shape[1], int(self.lanes.steps[0])
        rows = int(self.lanes.batch.max())
        self.width = padded_width(rows) if padding else rows
        self.device = train.x.device
        self._settings, self._train, self._padding = settings, train, padding

    def setting(self, name: str) -> np.ndarray:
        """Each pair's value of a field of `ClientSettings`."""
        return self.pairs.of(getattr(self._settings, name))

    def floats(self, values: np.ndarray) -> torch.Tensor:
        """`values` on the device: as float32, unless the inputs are float64."""
        is_double = self._train.x.dtype is torch.float64
        return upload(values, self.device, np.float64 if is_double else np.float32)

    @functools.cached_property
    def _plan(self) -> BatchPlan:
        return BatchPlan(self.lanes, self._train)

    def all_inputs(self) -> torch.Tensor:
        """The inputs of every step: [lanes, steps * width, *input_shape]."""
        rows, _ = self._plan.batches(np.arange(self.steps), self.width)
        return gather(self._train.x, rows.transpose(1, 0, 2).reshape(len(self.lanes.steps), -1))

    def batches(self, inputs: bool = True) -> Iterator[Batch]:
        """Each step's batch; without `inputs`, its `x` has no features."""
        source = self._train.x if inputs else self._train.x.flatten(1)[:, :0]
        per_step = len(self.lanes.steps) * self.width * max(math.prod(source.shape[1:]), _VECTOR)
        window = max(_WINDOW_FLOATS // per_step, 1)
        for start in range(0, self.steps, window):
            steps = np.arange(start, min(start + window, self.steps))
            rows, counts = self._plan.batches(steps, self.width)
            x, y = gather(source, rows), gather(self._train.y, rows)  # [steps, lanes, width, ...]
            weight = self.floats(mean_weights(counts, counts, self.width))
            seeds = upload(step_seeds(self.lanes.stream, steps), self.device)
            for index, lanes in enumerate(np.count_nonzero(counts, axis=1).tolist()):
                parts = [x[index], y[index], weight[index], seeds[index]]
                if lanes < len(self.lanes.steps):
                    parts = [part[:lanes] for part in parts]
                if not self._padding:
                    parts[:3] = [part[:, : counts[index, 0]] for part in parts[:3]]
                yield Batch(start + index, lanes * self.members, *parts)


def mean_weights(counts: np.ndarray, totals: np.ndarray, width: int) -> np.ndarray:
    """[..., width]: 1 / total in the first `counts` places, and 0 in the padding."""
    return (np.arange(width) < counts[..., None]) / np.maximum(totals, 1)[..., None]


def for_members(values: torch.Tensor, members: int) -> torch.Tensor:
    """[lanes, ...] as [pairs, ...]."""
    return values.unsqueeze(1).expand(-1, members, *values.shape[1:]).flatten(0, 1)


def leading(values: torch.Tensor, pairs: int) -> torch.Tensor:
    """The part of `values` that belongs to the pairs still training."""
    return values if values.shape[0] == pairs else values[:pairs]
