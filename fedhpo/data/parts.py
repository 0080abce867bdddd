"""Data in the form that `register_data` takes: {client: {split: part}}."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedhpo.data import images
from fedhpo.data.arrays import (
    SPLIT_NAMES,
    Place,
    as_array,
    is_number,
    joined_place,
    model_inputs,
    rows_of,
    tidy,
)
from fedhpo.data.dataset import SPLITS, FederatedData, listing
from fedhpo.data.labels import array_labels
from fedhpo.data.mappings import (
    LABEL_KEYS,
    NamedArrays,
    holds_mappings,
    named_arrays,
    require_keys,
    typed,
)
from fedhpo.data.partition import partition
from fedhpo.data.settings import DataSettings
from fedhpo.data.source import handles_of
from fedhpo.data.token_labels import Inputs, token_labels
from fedhpo.errors import DataError, logger

_Names = tuple[list[str], list[str]]
_FORM = "{client: {'train': (x, y), 'val': (x, y), 'test': (x, y)}}"
_PART = (
    "A part is (x, y), {'x': x, 'y': y}, a mapping of the inputs and 'labels', or a torch Dataset "
    "of such rows."
)


def is_frame(value: Any) -> bool:
    """Whether it is a pandas DataFrame. Asking does not import pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def is_table(data: Any) -> bool:
    """Whether it is a DataFrame, or a mapping of sites to DataFrames."""
    tables = list(data.values()) if isinstance(data, Mapping) else [data]
    return bool(tables) and all(map(is_frame, tables))


def by_name(values: Any, names: list[str], where: str, *, exactly: bool = True) -> Any:
    """A DataFrame with its columns in the order of `names`, which are its own if there are none."""
    if not is_frame(values) or list(values.columns) == list(range(values.shape[1])):
        return values
    own = [tidy(str(name)) for name in values.columns]
    if not names or own == names:
        names[:] = own
        return values
    places = {name.casefold(): place for place, name in enumerate(own)}
    lacking = [name for name in names if name.casefold() not in places]
    if lacking or len(places) < len(own) or (exactly and len(own) > len(names)):
        raise DataError(
            f"{where} has the columns {listing(own)}, and must have {listing(names)}"
            f"{f': it lacks {listing(lacking)}' if lacking else ''}. Columns go by their names."
        )
    return values.iloc[:, [places[name.casefold()] for name in names]]


def from_parts(
    data: Any, source: str, settings: DataSettings, like: Inputs | None = None
) -> FederatedData:
    """Join all parts; the clients keep their names and, unless those are numbers, their order.

    Where the parts hold handles, `like` has the shapes and types of the inputs, without rows.
    """
    settings = replace(settings, splitter="", splitter_args={}, subsample=1.0)
    clients = _clients(data, source)
    xs: list[Inputs] = []
    ys: list[np.ndarray] = []
    places: list[str] = []
    owners, splits = [], []
    columns: tuple[list[str], list[str]] = ([], [])  # of x and y, where those are DataFrames
    for client, (name, parts) in enumerate(clients.items()):
        for split, part in parts.items():
            where = f"{source}, client '{name}', {split}"
            x, y = _read_part(part, where, columns)
            if len(y) == 0:
                continue
            y = y[:, 0] if y.shape[1:] == (1,) else y
            if xs:
                _require_alike((x, y), (xs[0], ys[0]), where, places[0])
            xs.append(x)
            ys.append(y)
            places.append(where)
            owners.append(client)
            splits.append(SPLIT_NAMES[split])
    if not xs:
        raise DataError(f"{source} has no rows. Give {_FORM}.")
    sizes = [len(y) for y in ys]
    place = joined_place([rows_of(where) for where in places], sizes)
    x, understood = _joined(xs, source, place)
    y = np.concatenate(ys)
    labels = token_labels(y, x if like is None else like, source, place, settings)
    labels = labels or array_labels(y, source, place, settings)
    own_clients = (tuple(clients), np.repeat(owners, sizes))
    dealt = partition(labels, own_clients, np.repeat(splits, sizes), settings)
    if isinstance(x, Mapping):
        arrays = NamedArrays(dict(x))
        return replace(dealt.fill(handles_of, [arrays.describe()]), source=arrays)
    named = {"input_names": columns[0]} if columns[0] else {}
    return replace(dealt.fill(x.__getitem__, understood), preparation=named)


def _require_alike(
    part: tuple[Any, np.ndarray], first: tuple[Any, np.ndarray], where: str, other: str
) -> None:
    (x, y), (first_x, first_y) = part, first
    keys = list(first_x) if isinstance(first_x, Mapping) else []
    require_keys(x, keys, f"{where}: x", other)
    if isinstance(x, Mapping):
        pairs = {f"'{key}'": (x[key], first_x[key]) for key in keys} | {"y": (y, first_y)}
        for name, (own, usual) in pairs.items():
            if own.shape[1:] != usual.shape[1:]:
                raise DataError(
                    f"{where}: a row's {name} has the shape {own.shape[1:]}, but "
                    f"{usual.shape[1:]} in {other}. Pad all parts to one length, as a tokenizer "
                    "does with padding='max_length', or give Datasets of rows and pass collate=."
                )
    elif (x.shape[1:], y.shape[1:]) != (first_x.shape[1:], first_y.shape[1:]):
        raise DataError(
            f"{where}: a row's x and y have the shapes {x.shape[1:]} and {y.shape[1:]}, "
            f"but {first_x.shape[1:]} and {first_y.shape[1:]} in {other}. Make them equal."
        )


def _joined(xs: list[Any], source: str, place: Place) -> tuple[Inputs, list[str]]:
    """All parts' inputs as a model takes them, and what was understood of them."""
    if isinstance(xs[0], Mapping):
        joined = {key: np.concatenate([x[key] for x in xs]) for key in xs[0]}
        return {key: typed(values, key, source, place) for key, values in joined.items()}, []
    x, understood = np.concatenate(xs), []
    if images.are_pixels(x):
        x, understood = images.from_pixels(x), [images.SCALED]
        logger.info("%s: uint8 images become floats from 0 to 1, of shape %s.", source, x.shape[1:])
    return model_inputs(x, source, place, tokens=True), understood


def _clients(data: Any, source: str) -> dict[str, Mapping[str, Any]]:
    if not isinstance(data, Mapping):
        raise DataError(f"{source} is a {type(data).__name__}. Give {_FORM}.")
    clients: dict[str, Mapping[str, Any]] = {}
    for key, parts in data.items():
        name = str(key).encode(errors="backslashreplace").decode()
        if name in clients:
            raise DataError(f"{source} has two clients named '{name}'. Rename one.")
        if not isinstance(parts, Mapping):
            raise DataError(f"{source}, client '{name}' is a {type(parts).__name__}. Give {_FORM}.")
        for split in parts:
            if split not in SPLIT_NAMES:
                raise DataError(
                    f"{source}, client '{name}': {split!r} is not a split. "
                    f"Use {', '.join(SPLITS)}, as in {_FORM}."
                )
        clients[name] = {split: part for split, part in parts.items() if part is not None}
    if all(map(is_number, clients)):
        return {name: clients[name] for name in sorted(clients, key=float)}
    return clients


def refuse_loader(part: Any, where: str) -> None:
    """Raise if the part is a torch DataLoader."""
    if hasattr(part, "dataset") and hasattr(part, "batch_sampler"):
        raise DataError(f"{where} is a DataLoader. Give its .dataset; fedhpo makes the batches.")


def _read_part(part: Any, where: str, columns: _Names) -> tuple[Inputs, np.ndarray]:
    refuse_loader(part, where)
    # A subclass of TensorDataset may transform its rows, so only the class itself is read whole.
    if type(part).__name__ == "TensorDataset" and hasattr(part, "tensors"):
        part = part.tensors
    if isinstance(part, Mapping | tuple | list | np.ndarray | str) and not _lists_rows(part):
        given_x, given_y = x_and_y(part, where)
        given_x = by_name(given_x, columns[0], f"{where}: x")
        given_y = by_name(given_y, columns[1], f"{where}: y")
    else:
        rows = [_row(row, f"{where}, row {index}") for index, row in enumerate(_rows(part, where))]
        given_x, given_y = ([row[side] for row in rows] for side in (0, 1))
    x: Inputs = (named_arrays if holds_mappings(given_x) else as_array)(given_x, where)
    y = as_array(given_y, where)
    shape = (next(iter(x.values())) if isinstance(x, Mapping) else x).shape
    if not shape or shape[:1] != y.shape[:1]:
        raise DataError(
            f"{where}: x has the shape {shape} and y has {y.shape}. Give one label for each row."
        )
    return x, y


def _lists_rows(part: Any) -> bool:
    """Whether it is a list of rows whose inputs are mappings, which no (x, y) looks like."""
    if not isinstance(part, list | tuple):
        return False
    return all(
        isinstance(row, Mapping) or (holds_mappings(row) and not isinstance(row[-1], Mapping))
        for row in part
    )


def _row(row: Any, where: str) -> tuple[Any, np.ndarray]:
    """Arrays, so that no graph of autograd and no device's memory is held."""
    x, y = x_and_y(row, where)
    if isinstance(x, Mapping):
        x = {key: as_array(value, f"{where}, '{key}'") for key, value in x.items()}
    return x if isinstance(x, Mapping) else as_array(x, where), as_array(y, where)


def _rows(dataset: Any, where: str) -> Any:
    if is_frame(dataset):
        raise DataError(
            f"{where} is a DataFrame. Give one DataFrame for each client, with a column 'split'."
        )
    # An IterableDataset inherits a __getitem__ that only raises, so iteration comes first.
    if hasattr(dataset, "__iter__"):
        return dataset
    if hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__"):
        return (dataset[index] for index in range(len(dataset)))
    raise DataError(f"{where} is a {type(dataset).__name__}. {_PART}")


def x_and_y(pair: Any, where: str) -> tuple[Any, Any]:
    """The inputs and the labels of a part, a batch or a row, as they were given."""
    if isinstance(pair, Mapping) and "x" in pair and "y" in pair:
        if others := [repr(key) for key in pair if key not in ("x", "y")]:
            raise DataError(
                f"{where} has {listing(others)} beside 'x' and 'y', which no model would get. "
                "Remove that, or make it part of x."
            )
        pair = pair["x"], pair["y"]
    elif isinstance(pair, Mapping):
        names = [key for key in LABEL_KEYS if key in pair]
        if len(names) != 1:
            raise DataError(
                f"{where} has the keys {listing([repr(key) for key in pair])}, and just one of "
                f"them must be 'labels', 'label' or 'y'. {_PART}"
            )
        pair = {key: value for key, value in pair.items() if key != names[0]}, pair[names[0]]
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise DataError(f"{where} is a {type(pair).__name__} without just an x and a y. {_PART}")
    return pair[0], pair[1]
