"""The data of a federation, held once: flat arrays with offsets for the clients."""

from dataclasses import dataclass

import numpy as np

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """One split's rows, client after client."""

    x: np.ndarray  # [rows, *input_shape]; float32, or int64 for tokens
    y: np.ndarray  # classes: int64 [rows]; else float32 [rows, outputs]
    offsets: np.ndarray  # int64 [clients + 1]; client c has the rows offsets[c]:offsets[c + 1]


@dataclass(frozen=True, eq=False)
class FederatedData:
    """All clients' rows. Each of `SPLITS` is there, though it may have no rows."""

    names: tuple[str, ...]  # of the clients
    splits: dict[str, Split]
    classes: tuple[str, ...] | None  # the label that each class index stands for; None: regression
    understood: tuple[str, ...] = ()  # lines for `check`: column types, what was guessed

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row's input."""
        return self.splits["train"].x.shape[1:]

    @property
    def outputs(self) -> int:
        """The number of classes, or of regression targets."""
        return len(self.classes) if self.classes else self.splits["train"].y.shape[1]
