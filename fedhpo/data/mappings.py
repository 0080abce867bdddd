"""Inputs that are a mapping of arrays, and go to the model as keywords."""

from __future__ import annotations

import hashlib
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.data import images
from fedhpo.data.arrays import Place, as_array, finite_floats, rows_of
from fedhpo.data.dataset import listing
from fedhpo.data.readers import NewInputs
from fedhpo.data.source import Source, call_with_keywords, handles_of
from fedhpo.errors import DataError, did_you_mean, logger

if TYPE_CHECKING:
    from torch import Tensor

Arrays = dict[str, np.ndarray]
LABEL_KEYS = ("labels", "label", "y")


class NamedArrays(Source):
    """All rows of each key, as float32, int64 or bool."""

    kind = "a mapping of arrays"

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.input_shape = arrays.get("input_ids", next(iter(arrays.values()))).shape[1:] or (1,)
        self._has_floats = any(array.dtype.kind == "f" for array in arrays.values())

    def inputs(self, handles: Tensor, training: bool) -> dict[str, Tensor]:
        import torch

        rows = handles.numpy(force=True)
        return {k: torch.from_numpy(v[rows]).to(handles.device) for k, v in self.arrays.items()}

    def outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        """Floats get the type of the model's parameters, if those have one type."""
        inputs, model = self.inputs(handles, training), getattr(forward, "__self__", forward)
        if self._has_floats and hasattr(model, "parameters"):
            types = {p.dtype for p in model.parameters() if p.is_floating_point()}
            for dtype in types if len(types) == 1 else ():
                inputs |= {k: v.to(dtype) for k, v in inputs.items() if v.is_floating_point()}
        return call_with_keywords(forward, inputs)

    def fingerprint(self) -> bytes:
        digest = hashlib.sha256()
        for key, array in sorted(self.arrays.items()):
            digest.update(f"{key!r}{array.dtype.str}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).data)
        return digest.digest()

    def stored(self) -> dict[str, Any]:
        return stored_keys(self.arrays)

    def describe(self) -> str:
        """A line for `check`."""
        shapes = (f"{k} ({v.dtype} {list(v.shape[1:])})" for k, v in self.arrays.items())
        return f"inputs, as keywords: {', '.join(shapes)}"


def stored_keys(arrays: Arrays) -> dict[str, Any]:
    """The fields by which a model file reads new rows like `arrays`."""
    keys = {k: {"dtype": v.dtype.name, "shape": list(v.shape[1:])} for k, v in arrays.items()}
    return {"reader": "mapping", "keys": keys}


def holds_mappings(x: Any) -> bool:
    """Whether `x` is a mapping of arrays, or a list with a mapping for each row."""
    first = x[0] if isinstance(x, list | tuple) and x else x
    return isinstance(first, Mapping)


def named_arrays(x: Any, where: str) -> Arrays:
    """The arrays of what `holds_mappings`, which all have the same number of rows."""
    if not isinstance(x, Mapping):
        for index, row in enumerate(x):
            require_keys(row, list(x[0]), f"{where}, row {index}", "row 0")
        x = {key: [row[key] for row in x] for key in x[0]}
    if not x or not all(isinstance(key, str) for key in x):
        raise DataError(
            f"{where}: x has the keys {list(x)}. A mapping goes to the model as keywords, so name "
            "each array as its forward does."
        )
    arrays = {key: as_array(values, f"{where}, '{key}'") for key, values in x.items()}
    if len({array.shape[:1] for array in arrays.values()} - {()}) != 1 or not all(
        array.ndim for array in arrays.values()
    ):
        shapes = listing([f"'{key}' {array.shape}" for key, array in arrays.items()])
        raise DataError(f"{where}: the shapes are {shapes}. Give each key one entry for each row.")
    return arrays


def require_keys(x: Any, keys: Sequence[str], where: str, other: str) -> None:
    """Refuse `x` unless it has just the `keys` of the inputs in `other`. None: one array."""
    own = list(x) if isinstance(x, Mapping) else []
    if set(own) != set(keys):
        faults = [f"lacks '{key}'" for key in keys if key not in own]
        faults += [f"has '{key}'" for key in own if key not in keys]
        raise DataError(
            f"{where} {listing(faults)}, unlike {other}. Give all inputs the same keys."
        )


def typed(values: np.ndarray, key: str, source: str, place: Place) -> np.ndarray:
    """Whole numbers as int64, and others as float32. Truth values stay."""
    if values.dtype.kind not in "iubf":
        raise DataError(
            f"{source}: '{key}' is {values.dtype}, but a model's inputs must be numbers. Encode "
            "it, or remove that key."
        )
    if images.are_pixels(values):
        return images.from_pixels(values)
    if values.dtype.kind == "f":
        return finite_floats(values, place, f"input '{key}'")
    return values if values.dtype.kind == "b" else values.astype(np.int64, copy=False)


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """A mapping with the keys of training, a list of such rows, or an npz file of them."""
    keys, source, clients = about["keys"], "rows", None
    if isinstance(rows, Path) and rows.suffix.lower() == ".npz":
        source, rows = str(rows), _read_npz(rows)
    if not holds_mappings(rows):
        raise DataError(
            f"The model takes the arrays {listing(list(keys))}. Give a mapping with those keys, "
            "or an npz file of them."
        )
    arrays = named_arrays(rows, source)
    if lacking := [key for key in keys if key not in arrays]:
        raise DataError(
            f"{source} lacks {listing([repr(key) for key in lacking])}, which the model was "
            f"trained with.{did_you_mean(lacking[0], arrays.keys() - keys.keys())} It has "
            f"{listing(list(arrays))}."
        )
    if "client" in arrays and "client" not in keys:
        clients = arrays.pop("client")
    if unused := [key for key in arrays if key not in (*keys, *LABEL_KEYS)]:
        logger.warning("%s: the model was trained without %s, left out.", source, listing(unused))
    chosen = {key: _as_trained(arrays[key], key, keys[key], source) for key in keys}
    handles = handles_of(np.arange(len(next(iter(chosen.values())))))
    return NewInputs(handles, NamedArrays(chosen), clients=clients)


def _as_trained(values: np.ndarray, key: str, known: dict[str, Any], source: str) -> np.ndarray:
    """The first axis of a row may have another length: new rows are padded on their own."""
    given, array = values.dtype, typed(values, key, source, rows_of(source))
    dtype, shape = np.dtype(known["dtype"]), tuple(known["shape"])
    fixed = 0 if dtype.kind == "f" and len(shape) == 1 else 1
    fits = array.ndim == 1 + len(shape) and array.shape[1 + fixed :] == shape[fixed:]
    if not (fits and array.size) or (dtype.kind != "f" and (array.astype(dtype) != array).any()):
        raise DataError(
            f"{source}: '{key}' is {given} of the shape {values.shape}, but the model was trained "
            f"on {dtype} of the shape ({', '.join(map(str, ('rows', *shape)))})."
        )
    return array.astype(dtype, copy=False)


def _read_npz(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error):
        raise DataError(
            f"{path} cannot be read as an npz archive of numbers. Write it with "
            "numpy.savez(path, **inputs), with rows of one length."
        ) from None
