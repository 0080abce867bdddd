"""Rows that are joined batch by batch: those of a Dataset under `data.lazy`, or by `collate`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.data import mappings
from fedhpo.data.arrays import as_array
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.parts import from_parts, is_frame, refuse_loader, x_and_y
from fedhpo.data.readers import NewInputs
from fedhpo.data.row_source import Collate, Rows, mapped, typed
from fedhpo.data.settings import DataSettings
from fedhpo.data.source import handles_of
from fedhpo.errors import ConfigError, DataError


@dataclass(frozen=True)
class Collated:
    """What was passed as `data=`, with the function that joins its rows."""

    data: Any
    collate: Collate


def with_collate(data: Any, collate: Collate | None) -> Any:
    """The one value that stands for both below the public functions."""
    if collate is not None and not callable(collate):
        raise ConfigError(f"collate: give a function of a list of rows, not {collate!r:.60}.")
    return data if collate is None else Collated(data, collate)


@dataclass(frozen=True)
class _Columns:
    """The rows of a part `(x, y)`."""

    x: Any
    y: Any

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return mapped(self.x, lambda column: column[index]), self.y[index]


def _is_dataset(part: Any) -> bool:
    return not (isinstance(part, Mapping | tuple | list | np.ndarray | str) or is_frame(part))


def has_datasets(data: Any) -> bool:
    """Whether any of the clients' parts is a Dataset."""
    clients = data.values() if isinstance(data, Mapping) else ()
    parts = (part for own in clients if isinstance(own, Mapping) for part in own.values())
    return any(part is not None and _is_dataset(part) for part in parts)


def _indexable(part: Any, place: str, lazy: bool) -> Any:
    """A part as rows that have a length and an index."""
    refuse_loader(part, place)
    if isinstance(part, list) and not _is_pair(part):
        return part
    if not _is_dataset(part):
        x, y = (mapped(side, _by_position) for side in x_and_y(part, place))
        if any(len(column) != len(y) for column in (x.values() if isinstance(x, dict) else [x])):
            raise DataError(f"{place}: x and y differ in length. Give one label for each row.")
        return _Columns(x, y)
    is_stream = any(base.__name__ == "IterableDataset" for base in type(part).__mro__)
    if not is_stream and hasattr(part, "__getitem__") and hasattr(part, "__len__"):
        return part if lazy else [part[index] for index in range(len(part))]
    if not lazy and hasattr(part, "__iter__"):
        return list(part)
    raise DataError(
        f"{place} is {'an IterableDataset' if is_stream else f'a {type(part).__name__}'}, but "
        "batches are picked by their rows' indices. Give a Dataset with __len__ and __getitem__, "
        "or leave out data.lazy to read all rows once."
    )


def _is_pair(part: list[Any]) -> bool:
    """Whether a list is [x, y], and not two rows."""
    return len(part) == 2 and not isinstance(part[1], tuple | Mapping)


def _by_position(column: Any) -> Any:
    return column.to_numpy() if hasattr(column, "iloc") else column


def from_rows(
    data: Any, source: str, settings: DataSettings, collate: Collate | None, lazy: bool
) -> FederatedData:
    """Clients' parts whose rows stay apart until a batch asks for them."""
    if not isinstance(data, Mapping) or not all(isinstance(p, Mapping) for p in data.values()):
        return from_parts(data, source, settings)  # which says what is wrong
    places = {
        (client, split): f"{source}, client '{client}', {split}"
        for client, own in data.items()
        for split, part in own.items()
        if part is not None
    }
    parts = {place: _indexable(data[c][s], place, lazy) for (c, s), place in places.items()}
    if not any(map(len, parts.values())):
        raise DataError(f"{source} has no rows.")
    rows, start = Rows(parts, collate, settings.seed), 0
    handles: dict[Any, dict[str, Any]] = {client: {} for client in data}
    for (client, split), y in zip(places, rows.scan(), strict=True):
        handles[client][split] = handles_of(np.arange(start, start + len(y))), y
        start += len(y)
    made = from_parts(handles, source, settings, rows.like())
    how = ["read batch by batch"] * lazy + ["joined by collate"] * bool(collate)
    return replace(made, source=rows, understood=(*made.understood, f"inputs: {', '.join(how)}"))


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """Inputs as the model takes them, which `collate` may have joined; or a Dataset of rows."""
    from fedhpo.data.new_arrays import array_inputs, read_arrays  # which imports pandas

    keys = about.get("keys")
    if not isinstance(rows, Path) and _is_dataset(rows) and not hasattr(rows, "__array__"):
        if about["collated"]:
            raise DataError(
                "rows: this model's rows were joined by collate. Give collate(rows)[0]."
            )
        source = Rows({"rows": _indexable(rows, "rows", lazy=True)}, None, 0)
        if not len(rows):
            raise DataError("rows is empty.")
        source.scan()
        if (source.stored().get("keys"), [*source.input_shape]) != (keys, about["input_shape"]):
            raise DataError(
                f"rows has inputs of the shape {source.input_shape}, but the model takes "
                f"{listing(list(keys or 'x'))} of the shape {tuple(about['input_shape'])}."
            )
        return NewInputs(handles_of(np.arange(len(rows))), source)
    if keys:
        return mappings.read_new(rows, about)
    if isinstance(rows, Path):
        x, _, clients = read_arrays(rows, about)
        return NewInputs(x, clients=clients)
    if about["collated"]:  # a batch has the length of its own longest row
        joined: Any = typed(np.atleast_1d(as_array(rows, "rows")), "rows")
        about = about | {"input_shape": list(joined.shape[1:])}
    return NewInputs(array_inputs(rows, "rows", about))
