"""Rows that are joined batch by batch: those of a Dataset under `data.lazy`, or by `collate`."""

from __future__ import annotations

import hashlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.data import images
from fedhpo.data.arrays import model_inputs
from fedhpo.data.dataset import FederatedData, listing
from fedhpo.data.new_arrays import array_inputs, read_arrays
from fedhpo.data.parts import as_array, from_parts, is_frame
from fedhpo.data.readers import NewInputs
from fedhpo.data.settings import DataSettings
from fedhpo.data.source import Source, handles_of
from fedhpo.errors import ConfigError, DataError, InputError, logger
from fedhpo.seeding import seeded_globals

if TYPE_CHECKING:
    from torch import Tensor

Collate = Callable[[list[Any]], Any]
Inputs = np.ndarray | dict[str, np.ndarray]

_UNLABELLED = -100
_CHUNK_BYTES, _FEWEST_ROWS, _MOST_ROWS = 1 << 21, 8, 64  # of one pass in evaluation
_PROBED = 4  # rows of each part, which are read again to see what is random
_ROW = "(x, y), {'x': x, 'y': y} or a mapping with 'labels'"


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


class Lazy(Source):
    """A source that holds no inputs, and so is evaluated a few rows at a time."""

    floats = False  # whether the inputs are one array of floats, as images are

    def fit_rows_of(self, size: int) -> None:
        """Set `rows_at_once` for rows of `size` bytes."""
        self.rows_at_once = min(max(_CHUNK_BYTES // max(size, 1), _FEWEST_ROWS), _MOST_ROWS)

    def outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        import torch

        if training or len(handles) <= self.rows_at_once:
            return self._outputs(forward, handles, training)
        chunks = handles.tensor_split(-(-len(handles) // self.rows_at_once))
        outputs = [_logits(self._outputs(forward, chunk, False)) for chunk in chunks]
        return torch.cat(outputs) if torch.is_tensor(outputs[0]) else outputs[0]

    def _outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        return super().outputs(forward, handles, training)


def _logits(result: Any) -> Any:
    if isinstance(result, Mapping):
        return result.get("logits", result)
    return getattr(result, "logits", result)


class Rows(Lazy):
    """The rows of all parts, numbered one after the other."""

    kind = "rows that are read batch by batch"

    def __init__(self, parts: dict[str, Any], collate: Collate | None, seed: int) -> None:
        self._places, self._parts = list(parts), list(parts.values())
        self._starts = np.cumsum([0, *map(len, self._parts)])
        self._collate, self._seed = collate, seed % 2**32
        self._digest, self._form = b"", {}  # type: ignore[var-annotated]
        self._labelled: np.ndarray | None = None  # [rows, positions], for labels of collated tokens
        self.token_range = (0, 0)
        self.is_random = False

    def scan(self) -> list[np.ndarray]:
        """Each part's labels. This one pass also checks and fingerprints the inputs."""
        digest, labels, size = hashlib.sha256(), [], 0
        with seeded_globals(0):
            for part, start in enumerate(self._starts[:-1].tolist()):
                rows = range(start, int(self._starts[part + 1]))
                is_repeatable = self._is_repeatable(rows[:_PROBED], self._places[part])
                for row in rows:
                    x, y = self._alone(row)
                    self._note_form(x, row)
                    labels.append(y)
                    size = max(size, sum(array.nbytes for array in _named(x).values()))
                    for name, array in _named(x).items() if is_repeatable else ():
                        digest.update(f"{name}{array.dtype.str}{array.shape}".encode())
                        digest.update(np.ascontiguousarray(array).data)
        self._digest = digest.digest()
        self.fit_rows_of(size)
        shape, kind = next(iter(self._form.values()))
        self.input_shape, is_array = shape, "" in self._form
        self.tokens, self.floats = is_array and kind in "iu", is_array and kind == "f"
        return np.split(self._joined_labels(labels), self._starts[1:-1])

    def _alone(self, row: int, draw: int = 0) -> tuple[Inputs, np.ndarray]:
        """A batch of one row without that axis, as evaluation sees it."""
        x, y = self._joined([self._read(row, draw)], [row])
        return _each(x, lambda array: array[0]), y[0]

    def _is_repeatable(self, rows: range, place: str) -> bool:
        for row in rows:
            (x, y), (again, _), (other, other_y) = (self._alone(row, draw) for draw in (0, 0, 1))
            if not _equal(y, other_y) and not (y.ndim and _UNLABELLED in y):
                raise DataError(
                    f"{self._place(row)}: the label differs each time it is read, but labels are "
                    "read only once. Keep the randomness to the inputs."
                )
            if not _equal(y, other_y):
                raise DataError(
                    f"{self._place(row)}: other tokens are labelled each time, but labels are read "
                    "only once. Mask the tokens beforehand."
                )
            if not _equal(x, again):
                logger.warning(
                    "%s draws from a generator of its own, which cannot be seeded. So a resume is "
                    "not exact, and changed inputs go unnoticed. Draw from torch, numpy.random or "
                    "random.",
                    place,
                )
                self.is_random = True
                return False
            self.is_random |= not _equal(x, other)
        return True

    def _note_form(self, x: Inputs, row: int) -> None:
        """Keep each input's largest shape and its type. Only `collate` can join unlike shapes."""
        form = {name: (array.shape, array.dtype.kind) for name, array in _named(x).items()}
        first = self._form or form
        if form.keys() != first.keys():
            raise DataError(
                f"{self._place(row)} has the inputs {_names(form)}, but the first row has "
                f"{_names(first)}. Give all rows the same."
            )
        for name, (shape, kind) in form.items():
            before, first_kind = first[name]
            if len(shape) != len(before) or (shape != before and not self._collate):
                raise DataError(
                    f"{self._place(row)}: {name or 'x'} has the shape {shape}, but {before} in the "
                    "first row. Make them equal, or pass collate= to join such rows."
                )
            self._form[name] = tuple(map(max, shape, before)), "f" if kind == "f" else first_kind
        if isinstance(x, np.ndarray) and x.dtype.kind == "i" and x.size:
            low, high = self.token_range
            self.token_range = min(low, int(x.min())), max(high, int(x.max()))

    def _joined_labels(self, labels: list[np.ndarray]) -> np.ndarray:
        odd = next((row for row, y in enumerate(labels) if y.shape != labels[0].shape), None)
        if odd is None:
            return np.stack(labels)
        if not self._collate or any(y.ndim != 1 or y.dtype.kind not in "iu" for y in labels):
            raise DataError(
                f"{self._place(odd)}: y has the shape {labels[odd].shape}, but {labels[0].shape} "
                "in the first row. Make them equal, or pass collate= to pad tokens' labels."
            )
        padded = np.full((len(labels), max(map(len, labels))), _UNLABELLED)
        for row, y in enumerate(labels):
            padded[row, : len(y)] = y
        self._labelled = padded != _UNLABELLED
        return padded

    def _locate(self, row: int) -> tuple[int, int]:
        part = int(np.searchsorted(self._starts, row, "right")) - 1
        return part, row - int(self._starts[part])

    def _place(self, row: int) -> str:
        part, index = self._locate(row)
        return f"{self._places[part]}, row {index}"

    def given(self, row: int) -> Any:
        """A row as its part gives it."""
        part, index = self._locate(row)
        return self._parts[part][index]

    def _read(self, row: int, draw: int) -> Any:
        """Outside training a row has draws of its own, so that it is the same in any batch."""
        _seed_globals(hash((self._seed, row, draw)))
        return self.given(row)

    def _joined(self, given: list[Any], rows: Sequence[int]) -> tuple[Inputs, np.ndarray]:
        place = self._place(rows[0])
        if not self._collate:
            xs, ys = zip(*map(_sides, given, map(self._place, rows)), strict=True)
            x, y = _stacked(xs, place), _stacked(ys, place)
        else:
            with _blaming(f"collate raised on a batch of {len(rows)} from {place}"):
                batch = self._collate(given)
            place = f"what collate gave for {place}"
            x, y = _sides(batch, place)
        if any(array.shape[:1] != (len(rows),) for array in (*_named(x).values(), y)):
            shapes = {name or "x": array.shape for name, array in (_named(x) | {"y": y}).items()}
            raise DataError(
                f"{place}, in a batch of {len(rows)}, has the shapes {shapes}. The rows must be "
                "the first axis of each, as with batch_first=True."
            )
        return _typed(x, place), np.asarray(y)

    def _batch(self, handles: Tensor, training: bool) -> tuple[Any, np.ndarray]:
        import torch

        rows = handles.tolist()
        is_drawn = training and (self.is_random or not isinstance(self._parts[0], _Held))
        with seeded_globals(int(torch.randint(2**62, ())) if is_drawn else 0):
            given = [self.given(row) if training else self._read(row, 0) for row in rows]
            x, y = self._joined(given, rows)
        x = x.astype(np.float32, copy=False) if self.floats and isinstance(x, np.ndarray) else x
        return _each(x, lambda array: torch.from_numpy(array).to(handles.device)), y

    def inputs(self, handles: Tensor, training: bool) -> Any:
        return self._batch(handles, training)[0]

    def _outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        import torch

        x, y = self._batch(handles, training)
        outputs = _logits(forward(**x) if isinstance(x, Mapping) else forward(x))
        if self._labelled is None or getattr(outputs, "shape", ())[:2] != y.shape:
            return outputs
        # The labels that are held have the longest row's length, and are padded on the right.
        held, now = self._labelled[handles.numpy(force=True)], y != _UNLABELLED
        if (held.sum(1) != now.sum(1)).any():
            raise DataError(f"collate must pad the labels of tokens with {_UNLABELLED}.")
        aligned = outputs.new_zeros((*held.shape, *outputs.shape[2:]))
        aligned[torch.from_numpy(held)] = outputs[torch.from_numpy(now)]
        return aligned

    def fingerprint(self) -> bytes:
        return self._digest

    def stored(self) -> dict[str, Any]:
        inputs = {} if "" in self._form else {"keys": list(self._form)}
        return {"reader": "lazy", "collated": bool(self._collate)} | inputs


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**63)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # whatever the user's code raises
        raise DataError(f"{what}: {type(error).__name__}: {error}") from error


def _named(x: Inputs) -> dict[str, np.ndarray]:
    return x if isinstance(x, dict) else {"": x}


def _names(form: Mapping[str, Any]) -> str:
    return listing([name or "x" for name in form])


def _each(x: Any, change: Callable[[Any], Any]) -> Any:
    return {name: change(v) for name, v in x.items()} if isinstance(x, Mapping) else change(x)


def _equal(first: Inputs, second: Inputs) -> bool:
    one, other = ({n: (a.shape, a.tobytes()) for n, a in _named(x).items()} for x in (first, second))
    return one == other


def _halves(row: Any, place: str) -> tuple[Any, Any]:
    """The inputs and the labels of a row, a batch or a part."""
    if isinstance(row, Mapping) and row.keys() == {"x", "y"}:
        return row["x"], row["y"]
    if isinstance(row, Mapping) and (label := next((k for k in row if k in _LABELS), None)):
        return {name: value for name, value in row.items() if name != label}, row[label]
    if not isinstance(row, tuple | list) or len(row) != 2:
        what = f"has {listing([*map(repr, row)])}" if isinstance(row, Mapping) else "is no pair"
        raise DataError(f"{place} {what}. Give {_ROW}; x may be a mapping of several inputs.")
    return row[0], row[1]


_LABELS = ("labels", "label")


def _sides(row: Any, place: str) -> tuple[Inputs, Any]:
    x, y = _halves(row, place)
    # Copied, as a Dataset may fill one buffer again and again, or hand out what it holds.
    return _each(x, lambda value: np.array(as_array(value, place))), np.array(as_array(y, place))


def _stacked(values: Sequence[Any], place: str) -> Any:
    try:
        if isinstance(values[0], dict):
            return {name: np.stack([own[name] for own in values]) for name in values[0]}
        return np.stack(values)
    except (ValueError, KeyError):
        raise DataError(
            f"{place}: the rows of its batch differ in shape. Pass collate= to join them."
        ) from None


def _typed(x: Inputs, place: str) -> Inputs:
    """In the types that the same rows get when they are all held."""
    if isinstance(x, dict):
        for name, array in x.items():
            if array.dtype.kind not in "iubf":
                raise DataError(f"{place}: '{name}' holds no numbers. Encode or remove it.")
        return {n: a.astype(np.float32) if a.dtype == np.float64 else a for n, a in x.items()}
    x = images.from_pixels(x) if images.are_pixels(x) else x
    return model_inputs(x, place, lambda row: place, tokens=True)


class _Held(list[Any]):
    """Rows that were read once."""


@dataclass(frozen=True)
class _Columns:
    """The rows of a part `(x, y)`."""

    x: Any
    y: Any

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return _each(self.x, lambda column: column[index]), self.y[index]


def _is_dataset(part: Any) -> bool:
    return not (isinstance(part, Mapping | tuple | list | np.ndarray | str) or is_frame(part))


def has_datasets(data: Any) -> bool:
    """Whether any of the clients' parts is a Dataset."""
    clients = data.values() if isinstance(data, Mapping) else ()
    parts = (part for own in clients if isinstance(own, Mapping) for part in own.values())
    return any(part is not None and _is_dataset(part) for part in parts)


def _indexable(part: Any, place: str, lazy: bool) -> Any:
    """A part as rows that have a length and an index."""
    if hasattr(part, "dataset") and hasattr(part, "batch_sampler"):
        raise DataError(f"{place} is a DataLoader. Give its .dataset; fedhpo makes the batches.")
    if isinstance(part, list) and not _is_pair(part):
        return _Held(part)
    if not _is_dataset(part):
        x, y = (_each(side, _by_position) for side in _halves(part, place))
        if any(len(column) != len(y) for column in (x.values() if isinstance(x, dict) else [x])):
            raise DataError(f"{place}: x and y differ in length. Give one label for each row.")
        return _Columns(x, y)
    is_stream = any(base.__name__ == "IterableDataset" for base in type(part).__mro__)
    if not is_stream and hasattr(part, "__getitem__") and hasattr(part, "__len__"):
        return part if lazy else _Held(part[index] for index in range(len(part)))
    if not lazy and hasattr(part, "__iter__"):
        return _Held(part)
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
    made = from_parts(handles, source, settings)
    how = ["read batch by batch"] * lazy + ["joined by collate"] * bool(collate)
    return replace(made, source=rows, understood=(*made.understood, f"inputs: {', '.join(how)}"))


class _Given(Source):
    """New rows whose inputs are at hand."""

    def __init__(self, x: Inputs) -> None:
        self._x = x

    def inputs(self, handles: Tensor, training: bool) -> Any:
        import torch

        return _each(self._x, lambda array: torch.from_numpy(array[handles.numpy()]))


def read_new(rows: Any, about: dict[str, Any]) -> NewInputs:
    """Inputs as the model takes them, which `collate` may have joined; or a Dataset of rows."""
    keys = about.get("keys")
    if not isinstance(rows, Path) and _is_dataset(rows) and not hasattr(rows, "__array__"):
        if about["collated"]:
            raise DataError("rows: this model's rows were joined by collate. Give collate(rows)[0].")
        source = Rows({"rows": _indexable(rows, "rows", lazy=True)}, None, 0)
        if not len(rows):
            raise DataError("rows is empty.")
        source.scan()
        if (source.stored().get("keys"), [*source.input_shape]) != (keys, about["input_shape"]):
            raise DataError(
                f"rows has inputs of the shape {source.input_shape}, which are not like the "
                f"model's: {listing(keys or ['x'])}, of the shape {tuple(about['input_shape'])}."
            )
        return NewInputs(handles_of(np.arange(len(rows))), source)
    if keys:
        return _new_mapping(rows, keys)
    if isinstance(rows, Path):
        x, _, clients = read_arrays(rows, about)
        return NewInputs(x, clients=clients)
    if about["collated"]:  # a batch has the length of its own longest row
        x = _typed(np.atleast_1d(as_array(rows, "rows")), "rows")
        about = about | {"input_shape": list(np.shape(x)[1:])}
    return NewInputs(array_inputs(rows, "rows", about))


def _new_mapping(rows: Any, keys: list[str]) -> NewInputs:
    if isinstance(rows, Path):
        with _blaming(f"{rows} cannot be read as an npz file"), np.load(rows) as archive:
            rows = dict(archive)
    if not isinstance(rows, Mapping) or rows.keys() - {*_LABELS, "client"} != set(keys):
        raise DataError(f"rows: the model takes a mapping of just {listing(keys)}. Give that.")
    x = {name: np.atleast_1d(as_array(rows[name], "rows")) for name in keys}
    if len(counts := {len(array) for array in x.values()}) > 1 or 0 in counts:
        raise DataError(f"rows: {listing(keys)} must have the same number of rows, at least one.")
    handles = handles_of(np.arange(counts.pop()))
    return NewInputs(handles, _Given(_typed(x, "rows")), clients=rows.get("client"))
