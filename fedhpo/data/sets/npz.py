"""A NumPy archive with the arrays `x` and `y`, and optionally `client` and `split`."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fedhpo.data import images
from fedhpo.data.arrays import model_inputs, rows_of, sorted_codes, split_codes
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.labels import array_labels
from fedhpo.data.partition import partition
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.data.token_labels import token_labels
from fedhpo.errors import DataError, logger

_ARRAYS = ("x", "y", "client", "split")


def npz(cfg: Any) -> FederatedData:
    """The data of `data.type: npz`."""
    settings = DataSettings.read(cfg)
    settings.reads_only("file_path", "transform", *PARTITION_KEYS)
    path = settings.file()
    arrays = read_archive(path, needed=("x", "y"))
    place = rows_of(path)
    x = arrays.pop("x")
    understood = []
    if images.are_pixels(x):
        x = images.from_pixels(x)
        understood.append(images.SCALED)
    per_token = token_labels(arrays["y"], x, str(path), place, settings)
    x = model_inputs(x, str(path), place, tokens=settings.model == "lstm" or bool(per_token))
    images.transform(x, settings)
    labels = per_token or array_labels(arrays["y"], str(path), place, settings)
    clients = sorted_codes(arrays["client"], place, "client") if "client" in arrays else None
    splits = split_codes(arrays["split"], place) if "split" in arrays else None
    return partition(labels, clients, splits, settings).fill(x.__getitem__, understood)


def read_archive(path: Path, needed: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Those of the four arrays that it has."""
    if not zipfile.is_zipfile(path):
        raise DataError(f"{path} is not an npz archive. Write it with numpy.savez(path, x=x, y=y).")
    try:
        with np.load(path, allow_pickle=False) as archive:
            found = list(archive.files)
            arrays = {name: np.asarray(archive[name]) for name in _ARRAYS if name in found}
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path} cannot be read: {error}. Save it again with numpy.savez, with arrays of "
            "numbers or of text (array.astype(str)), not of objects."
        ) from None
    if any(name not in arrays for name in needed):
        raise DataError(
            f"{path} has the arrays {listing(found) or '(none)'}. "
            f"It needs {' and '.join(map(repr, needed))}, and may have 'client' and 'split'."
        )
    if others := [name for name in found if name not in arrays]:
        logger.info("%s: the arrays %s are not used.", path, listing(others))
    rows = arrays["x"].shape[:1]
    for name, array in arrays.items():
        shape = array.shape[:1] if name in ("x", "y") else array.shape
        if shape != rows or array.ndim == 0 or len(array) == 0:
            raise DataError(
                f"{path}: '{name}' has the shape {array.shape} and 'x' has {arrays['x'].shape}. "
                "There must be rows, and one entry for each in every array."
            )
    return arrays
