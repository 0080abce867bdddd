"""Typed columns become model inputs, by statistics of the training rows alone.

A column's statistics are JSON data, as a model file holds them: see docs/folder.md. Training rows
and new rows get their inputs from that data by the same code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.partition import Partition
from fedhpo.errors import DataError

Stored = dict[str, Any]
_Writer = Callable[[np.ndarray, np.ndarray], None]  # of some rows, into [inputs, rows]

# Inputs are made for this many rows at a time, so that each column's pass stays in the cache.
_BLOCK_ROWS = 5000
_CYCLES = (7.0, 365.2425)  # days
_OWN_CATEGORIES = 32  # the inputs of a text column that a client lays out alone


@dataclass(frozen=True, eq=False)
class Column:
    """A column of numbers, or of text if it has `categories`."""

    name: str
    values: np.ndarray  # [rows]: numbers, NaN if missing; or indices of categories, -1 if missing
    categories: tuple[str, ...] | None = None
    is_log: bool = False
    date_format: str = ""  # of a column of dates, whose numbers are days since 1970
    is_text: bool = False  # free text, whose words count, and not which of `categories` it is

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.categories is None else self.values < 0


def _logarithm(values: np.ndarray, unit: float) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values) / unit)


def _number_statistics(column: Column, train: np.ndarray, standardize: bool, marks: bool) -> Stored:
    known = column.values[train].astype(np.float64, copy=False)
    if column.missing.any():
        known = known[~np.isnan(known)]
    further: Stored = {"marks_missing": True} if marks and len(known) < len(train) else {}
    if column.is_log:
        sizes = np.abs(known[known != 0])
        further["log_unit"] = float(np.quantile(sizes, 0.1)) if len(sizes) else 1.0
        known = _logarithm(known, further["log_unit"])
    if column.date_format:
        further["date_format"], standardize = column.date_format, True
    mean = float(known.mean()) if len(known) else 0.0
    shift, scale = (mean if standardize else 0.0), 1.0
    if standardize and len(known) and known.min() < known.max():
        scale = float(np.sqrt(np.square(known - mean).sum() / len(train)))
    return {"name": column.name, "fill": mean, "shift": shift, "scale": scale} | further


def _text_statistics(column: Column, train: np.ndarray, marks: bool) -> Stored:
    texts, codes = column.categories or (), column.values[train]
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    seen = [text for text, count in zip(texts, counts, strict=True) if count]
    if marks and (codes < 0).any():
        return {"name": column.name, "fill": "", "categories": [*seen, ""]}
    return {"name": column.name, "fill": texts[counts.argmax()] if seen else "", "categories": seen}


def _width(stored: Stored) -> int:
    if "categories" in stored:
        return len(stored["categories"])
    return 1 + 2 * len(_CYCLES) * ("date_format" in stored) + ("marks_missing" in stored)


def _number_writer(column: Column, stored: Stored) -> _Writer:
    def write(rows: np.ndarray, out: np.ndarray) -> None:
        values = column.values[rows].astype(np.float64, copy=False)
        missing = np.isnan(values)
        if "date_format" in stored:
            angles = 2 * np.pi * values / np.array(_CYCLES)[:, None]
            out[1 : 1 + 2 * len(_CYCLES)] = np.nan_to_num([*np.sin(angles), *np.cos(angles)])
        if "marks_missing" in stored:
            out[-1] = missing
        if "log_unit" in stored:
            values = _logarithm(values, stored["log_unit"])
        values[missing] = stored["fill"]
        out[0] = (values - stored["shift"]) / stored["scale"]

    return write


def _text_writer(column: Column, stored: Stored) -> _Writer:
    known = {text: place for place, text in enumerate(stored["categories"])}
    # A category that training never saw has no place; the last entry is for missing cells.
    texts = (*(column.categories or ()), stored["fill"])
    places = np.array([known.get(text, -1) for text in texts])

    def write(rows: np.ndarray, out: np.ndarray) -> None:
        out[:] = places[column.values[rows]] == np.arange(len(known))[:, None]

    return write


def inputs_of(
    columns: Sequence[Column], statistics: Sequence[Stored]
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from indices of rows to their inputs, float32 [rows, inputs]."""
    edges = np.cumsum([0, *map(_width, statistics)])
    writers = [
        (_text_writer if "categories" in stored else _number_writer)(column, stored)
        for column, stored in zip(columns, statistics, strict=True)
    ]

    def block(rows: np.ndarray) -> np.ndarray:
        x = np.empty((edges[-1], len(rows)), np.float32)  # [inputs, rows]
        with np.errstate(over="ignore"):
            for write, start, stop in zip(writers, edges[:-1], edges[1:], strict=True):
                write(rows, x[start:stop])
        if not (finite := np.isfinite(x).all(1)).all():
            column = columns[int(np.searchsorted(edges, finite.argmin(), "right")) - 1]
            raise DataError(
                f"The column '{column.name}' has numbers too far apart for 32 bits. "
                "Rescale it, or list it in data.drop_columns."
            )
        return x.T

    def inputs(rows: np.ndarray) -> np.ndarray:
        x = np.empty((len(rows), edges[-1]), np.float32)
        for start in range(0, len(rows), _BLOCK_ROWS):
            x[start : start + _BLOCK_ROWS] = block(rows[start : start + _BLOCK_ROWS])
        return x

    return inputs


def _own_statistics(
    column: Column, pooled: Stored, train: np.ndarray, standardize: bool, marks: bool, whole: bool
) -> Stored:
    """One client's statistics. If `whole`, not even the number of inputs follows from `pooled`."""
    if column.categories is None:
        marked = marks if whole else "marks_missing" in pooled
        own = _number_statistics(column, train, standardize, marks=False)
        return own | ({"marks_missing": True} if marked else {})
    own, codes = _text_statistics(column, train, marks), column.values[train]
    if not whole:
        return own | {"categories": pooled["categories"]}
    counts = np.bincount(codes[codes >= 0])
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    texts = [""] * (own["fill"] == "") + [column.categories[code] for code in commonest]
    # Numbers equal no text, so they stand for inputs that stay 0.
    return own | {"categories": [*texts, *range(_OWN_CATEGORIES)][:_OWN_CATEGORIES]}


def _inputs_alone(
    columns: Sequence[Column],
    pooled: Sequence[Stored],
    dealt: Partition,
    standardize: bool,
    marks: bool,
) -> Callable[[np.ndarray], np.ndarray]:
    """As `inputs_of`, where each client's rows are encoded by its own training rows."""
    whole, places, parts = dealt.local_encoding == "all", [], []
    for client in range(len(dealt.names)):
        rows = np.concatenate(list(dealt.of_client(client).values()))
        train = np.arange(len(dealt.of_client(client)["train"]))
        own = [replace(column, values=column.values[rows]) for column in columns]
        statistics = [
            _own_statistics(column, stored, train, standardize, marks, whole)
            for column, stored in zip(own, pooled, strict=True)
        ]
        places.append(rows)
        parts.append(inputs_of(own, statistics)(np.arange(len(rows))))
    x = np.zeros((len(columns[0].values), parts[0].shape[1]), np.float32)
    x[np.concatenate(places)] = np.concatenate(parts)
    return x.__getitem__


def encode(
    columns: Sequence[Column],
    dealt: Partition,
    standardize: bool,
    understood: Sequence[str] = (),
    marks: bool = False,
) -> FederatedData:
    """Standardise numbers and one-hot encode text. With `marks`, inputs tell of missing cells."""
    train = dealt.rows["train"]
    statistics = tuple(
        _number_statistics(column, train, standardize, marks)
        if column.categories is None
        else _text_statistics(column, train, marks)
        for column in columns
    )
    if not any(map(_width, statistics)):
        raise DataError(
            f"The columns to predict from ({listing([column.name for column in columns])}) are "
            "empty in every training row. Fill them in, or check data.split_column."
        )
    if dealt.local_encoding:
        return dealt.fill(_inputs_alone(columns, statistics, dealt, standardize, marks), understood)
    kinds = {
        f"number columns{', standardised' if standardize else ''}": [
            c.name + " (log)" * c.is_log
            for c in columns
            if c.categories is None and not c.date_format
        ],
        "date columns, as time and place in the week and year": [
            column.name for column in columns if column.date_format
        ],
        "text columns, one-hot": [
            f"{stored['name']} ({_width(stored)})"
            for stored in statistics
            if "categories" in stored
        ],
        f"missing cells, {'marked' if marks else 'imputed'}": [
            f"{column.name} ({count:,})" for column in columns if (count := column.missing.sum())
        ],
    }
    lines = [f"{kind}: {listing(names, 30)}" for kind, names in kinds.items() if names]
    data = dealt.fill(inputs_of(columns, statistics), [*understood, *lines])
    return replace(data, columns=statistics)
