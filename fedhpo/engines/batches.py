"""The batch plan that all engines follow.

A client's rows at each step depend on its stream, its number of rows and the batch settings alone.
So trials of one repeat share their batches, and fewer steps are a prefix of more steps.
"""

from typing import NamedTuple

import numpy as np

from fedhpo.engines.device import DeviceSplit
from fedhpo.engines.interface import LocalWork
from fedhpo.engines.streams import subkeys


class Pairs(NamedTuple):
    """(trial, client) pairs and how each walks through its rows. All arrays have one shape."""

    trial: np.ndarray
    slot: np.ndarray
    client: np.ndarray
    stream: np.ndarray  # uint64: subkeys(the trial's key, client)
    rows: np.ndarray  # the client's training rows
    batch: np.ndarray  # rows in a full batch
    per_epoch: np.ndarray  # batches in an epoch
    steps: np.ndarray  # batches in the round
    shuffle: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Pairs":
        """The pairs at `index`."""
        return Pairs(*(values[index] for values in self))

    def of(self, table: np.ndarray) -> np.ndarray:
        """Each pair's entry in a table [trials, slots]."""
        return table[self.trial, self.slot]


def list_pairs(work: LocalWork, train: DeviceSplit) -> Pairs:
    """The occupied slots of `work`, trial after trial."""
    settings, used = work.settings, work.clients >= 0
    trial, slot = np.nonzero(used)
    client = work.clients[used]
    rows = train.sizes[client]
    batch = np.maximum(np.minimum(settings.batch_size[used], rows), 1)
    per_epoch = np.where(settings.drop_last[used], rows, rows + batch - 1) // batch
    steps = settings.steps[used] * np.where(settings.epochs[used], per_epoch, rows > 0)
    stream = subkeys(work.keys[trial], client)
    per_epoch = np.maximum(per_epoch, 1)
    return Pairs(trial, slot, client, stream, rows, batch, per_epoch, steps, settings.shuffle[used])


def steps_taken(pairs: Pairs, trials: int) -> np.ndarray:
    """The local steps of each trial, summed over its pairs."""
    return np.bincount(pairs.trial, pairs.steps, trials).astype(np.int64)


class BatchPlan:
    """The batches of some pairs, as indices into the training split."""

    def __init__(self, pairs: Pairs, train: DeviceSplit) -> None:
        self._pairs = pairs
        # Pairs of one stream read the same shuffles, whatever their batch sizes.
        _, first, source = np.unique(
            pairs.stream + pairs.shuffle, return_index=True, return_inverse=True
        )
        epochs = np.ones(len(first), np.int64)
        np.maximum.at(epochs, source, -(-pairs.steps // pairs.per_epoch))
        sources = pairs.take(first)
        self._order = _epoch_orders(sources, epochs, train.offsets[sources.client])
        lengths = epochs * sources.rows
        self._start = (np.cumsum(lengths) - lengths)[source]

    def batches(self, steps: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows [steps, pairs, width], and how many of them count, [steps, pairs].

        A short batch is filled up with its last row. Past a pair's last step, none counts.
        """
        pairs, step = self._pairs, steps[:, None]
        running = step < pairs.steps
        epoch, batch = np.divmod(step * running, pairs.per_epoch)
        skipped = batch * pairs.batch
        counts = np.minimum(pairs.batch, pairs.rows - skipped)
        start = self._start + epoch * pairs.rows + skipped
        within = np.minimum(np.arange(width), counts[..., None] - 1)
        return self._order[start[..., None] + within], counts * running


def _epoch_orders(pairs: Pairs, epochs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each pair's rows in the order of each of its epochs, end to end, from a single sort."""
    owner = np.repeat(np.arange(len(epochs)), epochs)  # [all epochs]
    keys = subkeys(pairs.stream[owner], _count_up(epochs))
    lengths = pairs.rows[owner]
    position = _count_up(lengths)  # [all rows]
    rank = _scramble(position, np.repeat(keys, lengths))
    if not pairs.shuffle.all():
        rank = np.where(np.repeat(pairs.shuffle[owner], lengths), rank, position)
    epoch = np.repeat(np.arange(len(owner)) << 32, lengths)
    return position[np.argsort(epoch | rank)] + np.repeat(offsets[owner], lengths)


def _count_up(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ..., n - 1 for each n in `lengths`, end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _scramble(position: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A keyed bijection of 32-bit numbers: with no ties, any sort gives the same order."""
    state = position.astype(np.uint32)
    for half in (keys, keys >> np.uint64(32)):
        state += half.astype(np.uint32)
        for factor in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's finaliser
            state ^= state >> np.uint32(16)
            state *= np.uint32(factor)
    return state
