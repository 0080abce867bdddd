"""Two small map-style data sets, for training loops that insist on a `DataLoader`."""

from collections.abc import Sequence
from typing import Any


class DummyDataset:
    """The items of `buffer`."""

    def __init__(self, buffer: Sequence[Any]) -> None:
        self._buffer = buffer

    def __len__(self) -> int:
        return len(self._buffer)

    def __getitem__(self, index: int) -> Any:
        return self._buffer[index]


class EmptyDataset:
    """`length` items, each of which is `[0]`."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> list[int]:
        if not -self._length <= index < self._length:
            raise IndexError(f"index {index} is outside a data set of {self._length} items")
        return [0]
