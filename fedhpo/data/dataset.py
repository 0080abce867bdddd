"""The data of a federation, held once: flat arrays with offsets for the clients."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
    columns: tuple[dict[str, Any], ...] = ()  # of a table: how each becomes inputs, as JSON data
    missing: tuple[str, ...] = ()  # the texts that stand for a missing cell in those columns
    characters: str = ""  # of a text: the one that each token and class stands for

    @property
    def number_columns(self) -> bool:
        """Whether it is a table with columns that can be standardised."""
        return any("scale" in column for column in self.columns)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row's input."""
        return self.splits["train"].x.shape[1:]

    @property
    def outputs(self) -> int:
        """The number of classes, or of regression targets."""
        return len(self.classes) if self.classes else self.splits["train"].y.shape[1]

    def encoding(self) -> dict[str, Any]:
        """What it takes to apply a model to new rows. Model files hold it: see docs/folder.md."""
        classes = list(self.characters or self.classes or ()) or None
        table = {"columns": list(self.columns), "missing": list(self.missing)}
        return {"input_shape": list(self.input_shape), "classes": classes} | (
            table if self.columns else {}
        )

    def fingerprint(self) -> str:
        """A hash of the rows, the clients' names and the classes."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.names, self.classes)).encode())
        for split in (self.splits[name] for name in SPLITS):
            for array in (split.x, split.y, split.offsets):
                digest.update(f"{array.dtype.str}{array.shape}".encode())
                digest.update(np.ascontiguousarray(array).reshape(-1).data)
        return digest.hexdigest()[:32]

    def describe(self) -> list[str]:
        """What was understood, in lines for the user."""
        rows = {name: len(self.splits[name].y) for name in SPLITS}
        sizes = np.diff(np.sum([split.offsets for split in self.splits.values()], axis=0))
        by_split = ", ".join(f"{count:,} {name}" for name, count in rows.items())
        return [
            f"clients: {len(self.names):,} ({listing(self.names)})",
            f"rows: {sum(rows.values()):,} ({by_split}); "
            f"{sizes.min():,} to {sizes.max():,} for a client",
            f"input shape: {' x '.join(map(str, self.input_shape))}",
            f"classes: {len(self.classes):,} ({listing(self.classes)})"
            if self.classes
            else f"regression targets: {self.outputs}",
            *self.understood,
        ]


def listing(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, cut short if they are many."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
