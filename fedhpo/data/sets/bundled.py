"""The real data sets that ship with scikit-learn.

Their files are read in place, because importing scikit-learn takes longer than the demo's search.
If a release keeps them elsewhere or in another shape, its own loaders are used.
"""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.data.arrays import rows_of
from fedhpo.data.dataset import FederatedData
from fedhpo.data.labels import array_labels
from fedhpo.data.partition import partition
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.data.tables.encoding import Column, encode

# The files whose columns, side by side, end with the label; header lines; separator; shape.
_LAYOUTS = {
    "digits": (["digits.csv.gz"], 0, ",", (1797, 65)),
    "breast_cancer": (["breast_cancer.csv"], 1, ",", (569, 31)),
    "wine": (["wine_data.csv"], 1, ",", (178, 14)),
    "diabetes": (["diabetes_data_raw.csv.gz", "diabetes_target.csv.gz"], 0, None, (442, 11)),
}


def digits(cfg: Any) -> FederatedData:
    """1,797 handwritten digits of 8x8 pixels; 10 classes."""
    return _load("digits", cfg, np.int64)


def breast_cancer(cfg: Any) -> FederatedData:
    """569 tumours with 30 features; 2 classes."""
    return _load("breast_cancer", cfg, np.int64)


def wine(cfg: Any) -> FederatedData:
    """178 wines with 13 features; 3 classes."""
    return _load("wine", cfg, np.int64)


def diabetes(cfg: Any) -> FederatedData:
    """442 patients with 10 features; regression."""
    return _load("diabetes", cfg, np.float64)


def _load(name: str, cfg: Any, label_type: type) -> FederatedData:
    settings = DataSettings.read(cfg)
    settings.reads_only("standardize", *PARTITION_KEYS)
    table = _read_in_place(name)
    if table is None:
        loader = getattr(importlib.import_module("sklearn.datasets"), f"load_{name}")
        unscaled = {"scaled": False} if name == "diabetes" else {}
        table = np.column_stack(loader(return_X_y=True, **unscaled))
    y: np.ndarray = table[:, -1].astype(label_type)
    labels = array_labels(y, name, rows_of(name), settings)
    columns = [Column(f"x{index}", values) for index, values in enumerate(table.T[:-1])]
    return encode(columns, partition(labels, None, None, settings), settings.standardize)


def _read_in_place(name: str) -> np.ndarray | None:
    files, header, separator, shape = _LAYOUTS[name]
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        return None
    folder = Path(package.origin).parent / "datasets" / "data"
    try:
        table = np.column_stack(
            [np.loadtxt(folder / file, delimiter=separator, skiprows=header) for file in files]
        )
    except (OSError, ValueError):
        return None
    return table if table.shape == shape else None
