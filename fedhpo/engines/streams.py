"""Random streams keyed by (seed, repeat, purpose, round, client), never by global state.

A key is a 64-bit hash (SplitMix64's finaliser, Steele et al. 2014), so keys for many clients are
made in a few array operations, and any round can be computed without those before it.
"""

from enum import IntEnum

import numpy as np

_MASK = (1 << 64) - 1
_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


class Purpose(IntEnum):
    """What a stream is for. The values are part of every result: never change one."""

    INITIAL_WEIGHTS = 1
    SAMPLING = 2
    TRAINING = 3
    EVALUATION = 4
    POLICY = 5
    FINETUNING = 6
    ALGORITHM = 8
    PERSONAL = 9
    UNSEEN = 10
    VALIDATION = 17


def key(*parts: int) -> int:
    """The key of the stream that `parts` name."""
    state = 0
    for part in parts:
        state = (state + (int(part) + 1) * _STEP) & _MASK
        state = ((state ^ (state >> 30)) * _FIRST) & _MASK
        state = ((state ^ (state >> 27)) * _SECOND) & _MASK
        state ^= state >> 31
    return state


def subkeys(keys: np.ndarray, parts: np.ndarray | int) -> np.ndarray:
    """Broadcast uint64 `keys` against `parts`: `subkeys([key(a)], b)` is `[key(a, b)]`."""
    state = keys + (np.atleast_1d(parts).astype(np.uint64) + np.uint64(1)) * np.uint64(_STEP)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(_FIRST)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(_SECOND)
    return state ^ (state >> np.uint64(31))


def generator(*parts: int) -> np.random.Generator:
    """A NumPy generator on the stream that `parts` name."""
    return np.random.default_rng(key(*parts))
