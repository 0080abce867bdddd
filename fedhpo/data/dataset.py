"""The data of a federation, held once: flat arrays with offsets for the clients."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedhpo.data.source import Source
from fedhpo.metrics.targets import AS_GIVEN, Targets

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """One split's rows, client after client."""

    x: np.ndarray  # [rows, *input_shape]; float32, or int64 for tokens and a source's handles
    y: np.ndarray  # classes: int64 [rows]; else float32 [rows, outputs]
    offsets: np.ndarray  # int64 [clients + 1]; client c has the rows offsets[c]:offsets[c + 1]
    groups: np.ndarray | None = None  # int64 [rows]: equal for rows that are not independent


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
    targets: Targets = AS_GIVEN
    preparation: dict[str, Any] = field(default_factory=dict)  # further fields of `encoding`
    missing_shares: np.ndarray | None = None  # of a table: [clients], among the inputs' cells
    source: Source | None = None  # of the inputs, where `x` holds only handles

    @property
    def number_columns(self) -> bool:
        """Whether it is a table with columns that can be standardised."""
        return any("scale" in column for column in self.columns)

    @property
    def classifies(self) -> bool:
        """Whether the labels are classes: one for a row, or yes or no for each of several."""
        return bool(self.classes or self.targets.pairs)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row's input."""
        return self.source.input_shape if self.source else self.splits["train"].x.shape[1:]

    @property
    def outputs(self) -> int:
        """The number of classes, or else of labels."""
        return len(self.classes) if self.classes else self.splits["train"].y.shape[1]

    def encoding(self) -> dict[str, Any]:
        """What it takes to apply a model to new rows. Model files hold it: see docs/folder.md."""
        classes = list(self.characters or self.classes or ()) or None
        table = {"columns": list(self.columns), "missing": list(self.missing)}
        labels = {"labels": stored} if (stored := self.targets.stored()) else {}
        known = {"input_shape": list(self.input_shape), "classes": classes}
        known |= self.source.stored() if self.source else {}
        return known | (table if self.columns else {}) | labels | self.preparation

    def fingerprint(self) -> str:
        """A hash of the rows, the clients' names and the classes."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.names, self.classes)).encode())
        if self.targets.scale or self.targets.pairs:
            # Not the dataclass's repr, which a further field would change for every folder.
            targets = self.targets.pairs, self.targets.shift, self.targets.scale
            digest.update(repr(targets).encode())
        if self.source:
            digest.update(self.source.fingerprint())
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
        span = " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()}))
        return [
            f"clients: {len(self.names):,} ({listing(self.names)})",
            f"rows: {sum(rows.values()):,} ({by_split}); {span} for a client",
            f"input shape: {' x '.join(map(str, self.input_shape))}",
            f"classes: {len(self.classes):,} ({listing(self.classes)})"
            if self.classes
            else f"{'labels' if self.targets.pairs else 'regression targets'}: {self.outputs}",
            *self.understood,
        ]


def listing(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, cut short if they are many."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
