"""Data in the form that `register_data` takes: {client: {split: part}}."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedhpo.data import images
from fedhpo.data.arrays import SPLIT_NAMES, is_number, joined_place, model_inputs, rows_of, tidy
from fedhpo.data.dataset import SPLITS, FederatedData, listing
from fedhpo.data.labels import array_labels
from fedhpo.data.partition import partition
from fedhpo.data.settings import DataSettings
from fedhpo.errors import DataError, logger

_Names = tuple[list[str], list[str]]
_FORM = "{client: {'train': (x, y), 'val': (x, y), 'test': (x, y)}}"
_PART = "A part is (x, y), {'x': x, 'y': y} or a torch Dataset of such rows."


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


def from_parts(data: Any, source: str, settings: DataSettings) -> FederatedData:
    """Join all parts; the clients keep their names and, unless those are numbers, their order."""
    settings = replace(settings, splitter="", splitter_args={}, subsample=1.0)
    clients = _clients(data, source)
    xs: list[np.ndarray] = []
    ys: list[np.ndarray] = []
    places: list[str] = []
    owners, splits = [], []
    columns: tuple[list[str], list[str]] = ([], [])  # of x and y, where those are DataFrames
    for client, (name, parts) in enumerate(clients.items()):
        for split, part in parts.items():
            where = f"{source}, client '{name}', {split}"
            x, y = _read_part(part, where, columns)
            if len(x) == 0:
                continue
            y = y[:, 0] if y.shape[1:] == (1,) else y
            if xs and (x.shape[1:], y.shape[1:]) != (xs[0].shape[1:], ys[0].shape[1:]):
                raise DataError(
                    f"{where}: a row's x and y have the shapes {x.shape[1:]} and {y.shape[1:]}, "
                    f"but {xs[0].shape[1:]} and {ys[0].shape[1:]} in {places[0]}. Make them equal."
                )
            xs.append(x)
            ys.append(y)
            places.append(where)
            owners.append(client)
            splits.append(SPLIT_NAMES[split])
    if not xs:
        raise DataError(f"{source} has no rows. Give {_FORM}.")
    sizes = [len(x) for x in xs]
    place = joined_place([rows_of(where) for where in places], sizes)
    x, understood = np.concatenate(xs), []
    if images.are_pixels(x):
        x, understood = images.from_pixels(x), [images.SCALED]
        logger.info("%s: uint8 images become floats from 0 to 1, of shape %s.", source, x.shape[1:])
    x = model_inputs(x, source, place, tokens=True)
    labels = array_labels(np.concatenate(ys), source, place, settings)
    own_clients = (tuple(clients), np.repeat(owners, sizes))
    dealt = partition(labels, own_clients, np.repeat(splits, sizes), settings)
    named = {"input_names": columns[0]} if columns[0] else {}
    return replace(dealt.fill(x.__getitem__, understood), preparation=named)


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


def _read_part(part: Any, where: str, columns: _Names) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(part, "dataset") and hasattr(part, "batch_sampler"):
        raise DataError(f"{where} is a DataLoader. Give its .dataset; fedhpo makes the batches.")
    # A subclass of TensorDataset may transform its rows, so only the class itself is read whole.
    if type(part).__name__ == "TensorDataset" and hasattr(part, "tensors"):
        part = part.tensors
    if isinstance(part, Mapping | tuple | list | np.ndarray | str):
        x, y = _pair(part, where, columns)
    else:
        rows = [_pair(row, f"{where}, row {index}") for index, row in enumerate(_rows(part, where))]
        x, y = (as_array([row[side] for row in rows], where) for side in (0, 1))
    if x.ndim == 0 or y.ndim == 0 or len(x) != len(y):
        raise DataError(
            f"{where}: x has the shape {x.shape} and y has {y.shape}. Give one label for each row."
        )
    return x, y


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


def _pair(pair: Any, where: str, columns: _Names | None = None) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(pair, Mapping) and "x" in pair and "y" in pair:
        if others := [repr(key) for key in pair if key not in ("x", "y")]:
            raise DataError(
                f"{where} has {listing(others)} beside 'x' and 'y', which no model would get. "
                "Remove that, or make it part of x."
            )
        pair = pair["x"], pair["y"]
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise DataError(f"{where} is a {type(pair).__name__} without just an x and a y. {_PART}")
    if columns:
        pair = (
            by_name(pair[0], columns[0], f"{where}: x"),
            by_name(pair[1], columns[1], f"{where}: y"),
        )
    return as_array(pair[0], where), as_array(pair[1], where)


def as_array(values: Any, where: str) -> np.ndarray:
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if hasattr(values, "toarray"):
        return values.toarray()
    try:
        array = np.asarray(values)
        if array.dtype == object:
            # pandas holds text, and columns of mixed types, as objects.
            cells = [np.nan if cell is None else cell for cell in array.ravel().tolist()]
            array = np.array(cells).reshape(array.shape)
    except ValueError:
        raise DataError(f"{where}: the rows differ in shape. Pad or cut them to one.") from None
    return array
