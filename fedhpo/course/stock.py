"""What all tasks of a search share."""

from typing import Any

from fedhpo.models.frozen import TensorPool


class Stock:
    """One copy of each frozen tensor. A worker builds its own."""

    def __init__(self) -> None:
        self.tensors = TensorPool()

    def __reduce__(self) -> tuple[Any, ...]:
        return Stock, ()
