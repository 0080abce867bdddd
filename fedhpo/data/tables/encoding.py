"""Typed columns become model inputs, by statistics of the training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.partition import Partition
from fedhpo.errors import DataError

# Inputs are made for this many rows at a time, so that each column's pass stays in the cache.
_BLOCK_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Column:
    """A column of numbers, or of text if it has `categories`."""

    name: str
    values: np.ndarray  # [rows]: numbers, NaN if missing; or indices of categories, -1 if missing
    categories: tuple[str, ...] | None = None

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.categories is None else self.values < 0


class _Numbers:
    width = 1

    def __init__(self, column: Column, train: np.ndarray, standardize: bool) -> None:
        self.column = column
        known = column.values[train].astype(np.float64, copy=False)
        self.has_missing = bool(column.missing.any())
        if self.has_missing:
            known = known[~np.isnan(known)]
        self.mean = known.mean() if len(known) else 0.0
        self.shift, self.scale = (self.mean if standardize else 0.0), 1.0
        if standardize and len(known) and known.min() < known.max():
            self.scale = np.sqrt(np.square(known - self.mean).sum() / len(train))

    def write(self, rows: np.ndarray, out: np.ndarray) -> None:
        values = self.column.values[rows].astype(np.float64, copy=False)
        if self.has_missing:
            values[np.isnan(values)] = self.mean
        out[0] = (values - self.shift) / self.scale

    def stored(self) -> dict[str, Any]:
        numbers = {"fill": self.mean, "shift": self.shift, "scale": self.scale}
        return {"name": self.column.name} | {key: float(value) for key, value in numbers.items()}


class _OneHot:
    def __init__(self, column: Column, train: np.ndarray) -> None:
        self.column = column
        codes = column.values[train]
        counts = np.bincount(codes[codes >= 0], minlength=max(len(column.categories or ()), 1))
        self.width = int((counts > 0).sum())
        # A category that training never saw has no place; the last entry is for missing cells.
        places = np.where(counts > 0, (counts > 0).cumsum() - 1, -1)
        self.places = np.append(places, places[counts.argmax()])

    def write(self, rows: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.places[self.column.values[rows]] == np.arange(self.width)[:, None]

    def stored(self) -> dict[str, Any]:
        texts = self.column.categories or ()
        seen = [text for text, place in zip(texts, self.places, strict=False) if place >= 0]
        fill = seen[self.places[-1]] if seen else ""
        return {"name": self.column.name, "fill": fill, "categories": seen}


def encode(
    columns: Sequence[Column], dealt: Partition, standardize: bool, understood: Sequence[str] = ()
) -> FederatedData:
    """Standardise numbers and one-hot encode text; missing cells get the mean or the commonest."""
    train = dealt.rows["train"]
    encoders: list[_Numbers | _OneHot] = [
        _Numbers(column, train, standardize)
        if column.categories is None
        else _OneHot(column, train)
        for column in columns
    ]
    edges = np.cumsum([0, *(encoder.width for encoder in encoders)])
    if edges[-1] == 0:
        raise DataError(
            f"The columns to predict from ({listing([column.name for column in columns])}) are "
            "empty in every training row. Fill them in, or check data.split_column."
        )

    def block(rows: np.ndarray) -> np.ndarray:
        x = np.empty((edges[-1], len(rows)), np.float32)  # [inputs, rows]
        for encoder, start, stop in zip(encoders, edges[:-1], edges[1:], strict=True):
            with np.errstate(over="ignore"):
                encoder.write(rows, x[start:stop])
            if not np.isfinite(x[start:stop]).all():
                raise DataError(
                    f"The column '{encoder.column.name}' has numbers too far apart for 32 bits. "
                    "Rescale it, or list it in data.drop_columns."
                )
        return x.T

    def inputs(rows: np.ndarray) -> np.ndarray:
        x = np.empty((len(rows), edges[-1]), np.float32)
        for start in range(0, len(rows), _BLOCK_ROWS):
            x[start : start + _BLOCK_ROWS] = block(rows[start : start + _BLOCK_ROWS])
        return x

    kinds = {
        f"number columns{', standardised' if standardize else ''}": [
            e.column.name for e in encoders if isinstance(e, _Numbers)
        ],
        "text columns, one-hot": [
            f"{e.column.name} ({e.width})" for e in encoders if isinstance(e, _OneHot)
        ],
        "missing cells, imputed": [
            f"{column.name} ({count:,})" for column in columns if (count := column.missing.sum())
        ],
    }
    lines = [f"{kind}: {listing(names, 30)}" for kind, names in kinds.items() if names]
    stored = tuple(encoder.stored() for encoder in encoders)
    return replace(dealt.fill(inputs, [*understood, *lines]), columns=stored)
