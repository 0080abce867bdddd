"""Scrambled Sobol points: those of SciPy's `qmc.Sobol`, which takes a second to import."""

import itertools
from collections.abc import Iterator

import numpy as np

_BITS = 30
# Joe and Kuo (2008), from the second dimension on: a primitive polynomial, and its first numbers.
_DIMENSIONS = [
    *((3, 1), (7, 1, 3), (11, 1, 3, 1), (13, 1, 1, 1), (19, 1, 1, 3, 3), (25, 1, 3, 5, 13)),
    *((37, 1, 1, 5, 5, 17), (41, 1, 1, 5, 5, 5), (47, 1, 1, 7, 11, 19), (55, 1, 1, 5, 1, 1)),
    *((59, 1, 1, 1, 3, 11), (61, 1, 3, 5, 5, 31)),
]


def sobol_points(dimensions: int, seed: int) -> Iterator[np.ndarray]:
    """Points of the unit cube, without end."""
    if dimensions > len(_DIMENSIONS) + 1:
        from scipy.stats import qmc

        sequence = qmc.Sobol(dimensions, seed=np.random.default_rng(seed))
        while True:
            yield sequence.random(1)[0]
    (rng,) = np.random.default_rng(seed).spawn(1)
    powers = 1 << np.arange(_BITS)
    point = rng.integers(2, size=(dimensions, _BITS), dtype=np.uint32) @ powers
    # Matousek's scrambling: a random lower triangular matrix acts on each number's binary digits.
    mixing = np.tril(rng.integers(2, size=(dimensions, _BITS, _BITS), dtype=np.uint32), -1)
    numbers = np.array([[1] * _BITS, *(_extended(*own) for own in _DIMENSIONS[: dimensions - 1])])
    digits = (numbers * powers[::-1])[:, :, None] // powers[::-1] % 2  # the highest first
    directions = (digits + digits @ mixing.transpose(0, 2, 1)) % 2 @ powers[::-1]
    for index in itertools.count(1):
        yield point / 2**_BITS
        point = point ^ directions[:, (index & -index).bit_length() - 1]


def _extended(polynomial: int, *first: int) -> list[int]:
    numbers, degree = list(first), len(first)
    while len(numbers) < _BITS:
        number = numbers[-degree]
        for back in range(1, degree + 1):
            if polynomial >> (degree - back) & 1:
                number ^= numbers[-back] << back
        numbers.append(number)
    return numbers
