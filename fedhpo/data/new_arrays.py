"""Arrays as the inputs of a model that was trained on arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.data import images
from fedhpo.data.arrays import as_array, model_inputs, rows_of
from fedhpo.data.parts import by_name
from fedhpo.data.sets.npz import read_archive
from fedhpo.data.tables.new_rows import NewRows
from fedhpo.errors import DataError


def array_inputs(rows: Any, source: str, encoding: dict[str, Any]) -> np.ndarray:
    """`rows`, scaled and typed as the training rows were."""
    rows = by_name(rows, list(encoding.get("input_names", ())), source, exactly=False)
    x, shape, tokens = (
        as_array(rows, source),
        tuple(encoding["input_shape"]),
        encoding["model"]["tokens"],
    )
    if images.are_pixels(x):
        x = images.from_pixels(x)
    if encoding.get("labels", {}).get("positions") and x.ndim == 1 + len(shape):
        shape = (x.shape[1], *shape[1:])  # new rows are padded on their own
    if x.ndim == 0 or (x.shape[1:] or (1,)) != shape or (tokens and x.dtype.kind not in "iu"):
        raise DataError(
            f"{source} is {x.dtype} of the shape {x.shape}, but the model takes "
            f"{'whole numbers' if tokens else 'numbers'} of the shape (rows, "
            f"{', '.join(map(str, shape))})."
        )
    x = np.array(model_inputs(x, source, rows_of(source), tokens=tokens))
    if x.ndim == 4 and not tokens:
        images.apply_steps(x, encoding.get("transform", ()))
    return x


def read_arrays(path: Path, encoding: dict[str, Any]) -> tuple[np.ndarray, NewRows | None, Any]:
    """The inputs in an npz file or a table, that table, and any clients that the file names."""
    if "input_names" in encoding and path.suffix.lower() != ".npz":
        unscaled = {"fill": np.nan, "shift": 0.0, "scale": 1.0}
        columns = [{"name": name} | unscaled for name in encoding["input_names"]]
        table = NewRows(path, {"columns": columns})
        return array_inputs(table.inputs(), str(path), encoding), table, table.clients()
    if path.suffix.lower() != ".npz":
        raise DataError(f"{path}: the model was trained on arrays. Give an npz file with 'x'.")
    arrays = read_archive(path, needed=("x",))
    return array_inputs(arrays["x"], str(path), encoding), None, arrays.get("client")
