"""LEAF's JSON files (Caldas et al. 2018), in the folders `train` and `test`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedhpo.data import images
from fedhpo.data.arrays import Place, joined_place, model_inputs, rows_of, sorted_codes
from fedhpo.data.dataset import SPLITS, FederatedData
from fedhpo.data.labels import MOST_GUESSED_CLASSES, Labels, array_labels, character_labels
from fedhpo.data.partition import partition
from fedhpo.data.settings import PARTITION_KEYS, DataSettings
from fedhpo.errors import DataError

_FEMNIST_IMAGE = (1, 28, 28)
_FORM = "LEAF's form is {'users': [...], 'user_data': {user: {'x': [...], 'y': [...]}}}."


class _Part(NamedTuple):
    """One user's rows in one file."""

    user: str
    split: int
    x: np.ndarray
    y: np.ndarray
    where: str


def leaf(cfg: Any) -> FederatedData:
    """The data of `data.type: leaf`: rows of numbers, or windows of text of one length."""
    return _load(DataSettings.read(cfg), as_images=False)


def femnist(cfg: Any) -> FederatedData:
    """Handwritten characters by writer, as 1x28x28 images."""
    return _load(DataSettings.read(cfg), as_images=True)


def _load(settings: DataSettings, as_images: bool) -> FederatedData:
    settings.reads_only("file_path" if settings.file_path else "root", "transform", *PARTITION_KEYS)
    folder = _folder(settings)
    parts = _parts(folder)
    sizes = [len(part.y) for part in parts]
    places = [part.where for part in parts]
    place = joined_place([rows_of(where) for where in places], sizes)
    users = np.array([part.user for part in parts])
    names, owners = sorted_codes(users, places.__getitem__, "client")
    splits = np.repeat([part.split for part in parts], sizes)
    x, y = np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts])
    del parts  # the whole of FEMNIST takes gigabytes
    if x.dtype.kind == "U" and not as_images:
        x, labels = _characters(x, y, place)
    else:
        x = model_inputs(x, str(folder), place, tokens=settings.model == "lstm" and not as_images)
        labels = array_labels(_whole_if_classes(y), str(folder), place, settings)
    if as_images:
        if x[0].size != np.prod(_FEMNIST_IMAGE):
            raise DataError(
                f"{place(0)} has {x[0].size} values, but a FEMNIST image has 784. "
                "For other data in LEAF's form, use data.type leaf."
            )
        x = x.reshape(-1, *_FEMNIST_IMAGE)
    images.transform(x, settings)
    clients = (names, np.repeat(owners, sizes))
    return partition(labels, clients, splits if splits.any() else None, settings).fill(
        x.__getitem__
    )


def _folder(settings: DataSettings) -> Path:
    key = "file_path" if settings.file_path else "root"
    named = Path(settings.file_path or Path(settings.root, "femnist"))
    # LEAF's own scripts write to a folder `data` inside each set's.
    for folder in (named, named / "data"):
        if any((folder / "train").glob("*.json")):
            return folder
    raise DataError(
        f"data.{key}: there is no .json file in '{named / 'train'}'. Nothing is downloaded: make "
        "the folders train and test with the scripts of https://github.com/TalwalkarLab/leaf, "
        "and put them there, or name their folder in data.file_path."
    )


def _parts(folder: Path) -> list[_Part]:
    parts = [
        part
        for split, name in enumerate(SPLITS)
        for path in sorted((folder / name).glob("*.json"))
        for part in _read(path, split)
    ]
    if not parts:
        raise DataError(f"The files in '{folder}' have no rows. {_FORM}")
    first = parts[0]
    for part in parts:
        for name, one, other in (("x", part.x, first.x), ("y", part.y, first.y)):
            if _row_type(one) != _row_type(other):
                raise DataError(
                    f"{part.where}: a row's {name} is {_row_type(one)}, but {_row_type(other)} in "
                    f"{first.where}. Make them alike."
                )
    return parts


def _row_type(values: np.ndarray) -> str:
    return f"{'text' if values.dtype.kind == 'U' else 'numbers'} of shape {list(values.shape[1:])}"


def read_leaf(path: Path, form: str) -> dict[str, Any]:
    """A file's JSON, which has `user_data`. `form` tells in an error what is expected."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{path} cannot be read as JSON: {error}. Make the file again.") from None
    if not (isinstance(content, dict) and isinstance(content.get("user_data"), dict)):
        raise DataError(f"{path} has no 'user_data' by user. {form}")
    return content


def _read(path: Path, split: int) -> Iterator[_Part]:
    content = read_leaf(path, _FORM)
    users = content["user_data"]
    if not isinstance(content.get("users", []), list):
        raise DataError(f"{path} has no list of 'users'. {_FORM}")
    for user in map(str, content.get("users", [])):
        if user not in users:
            raise DataError(f"{path}: user '{user}' is listed but has no 'user_data'. {_FORM}")
    for user, rows in users.items():
        where = f"{path}, user '{user}'"
        if not isinstance(rows, dict) or not all(isinstance(rows.get(k), list) for k in "xy"):
            raise DataError(f"{where} lacks the list 'x' or 'y'. {_FORM}")
        if len(rows["x"]) != len(rows["y"]):
            raise DataError(
                f"{where} has {len(rows['x'])} inputs and {len(rows['y'])} labels. "
                "Give one label for each row."
            )
        if rows["x"]:
            x, y = _array(rows["x"], where, "x"), _array(rows["y"], where, "y")
            with np.errstate(over="ignore"):
                x = x.astype(np.float32) if x.dtype.kind == "f" else x
            yield _Part(user, split, x, y, where)


def _array(values: list[Any], where: str, name: str) -> np.ndarray:
    try:
        array = np.array(values)
    except ValueError:
        raise DataError(
            f"{where}: the rows of '{name}' differ in shape. Make them alike."
        ) from None
    if array.dtype.kind not in "iubf" and not all(isinstance(value, str) for value in values):
        raise DataError(
            f"{where}: '{name}' must hold numbers alone, or one text for each row. "
            "Encode other values as numbers."
        )
    return array


def _whole_if_classes(y: np.ndarray) -> np.ndarray:
    """JSON has one type of number, and many files write the class 3 as 3.0."""
    whole = y.dtype.kind == "f" and bool(((y == np.rint(y)) & (abs(y) < 2**31)).all())
    return y.astype(np.int64) if whole and len(np.unique(y)) <= MOST_GUESSED_CLASSES else y


def _characters(x: np.ndarray, y: np.ndarray, place: Place) -> tuple[np.ndarray, Labels]:
    """Windows of text and the characters after them, as indices in one vocabulary."""
    lengths = np.char.str_len(x)
    fits = np.zeros(len(x), bool)
    if y.dtype.kind == "U":
        fits = (lengths == lengths[0]) & (lengths > 0) & (np.char.str_len(y) == 1)
    if not fits.all():
        raise DataError(
            f"{place(int(fits.argmin()))}: texts must have one length, and a label that is the "
            "next character. Encode other text as numbers."
        )
    windows, following = x.view(np.uint32).reshape(len(x), -1), y.view(np.uint32)
    points = np.union1d(windows, following)
    labels = character_labels(np.searchsorted(points, following), points)
    return np.searchsorted(points, windows), labels
