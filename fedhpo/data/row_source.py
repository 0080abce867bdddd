"""Sources that hold no inputs, and read each batch's rows when it is asked for."""

from __future__ import annotations

import hashlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fedhpo.data import images, mappings
from fedhpo.data.arrays import as_array, model_inputs
from fedhpo.data.dataset import listing
from fedhpo.data.parts import x_and_y
from fedhpo.data.source import Source, call_with_keywords
from fedhpo.errors import DataError, InputError, logger
from fedhpo.metrics.logits import logits_of
from fedhpo.metrics.tokens import IGNORED
from fedhpo.seeding import seeded_globals

if TYPE_CHECKING:
    from torch import Tensor

Collate = Callable[[list[Any]], Any]
Inputs = np.ndarray | dict[str, np.ndarray]

_CHUNK_BYTES, _FEWEST_ROWS, _MOST_ROWS = 1 << 21, 8, 64  # of one pass in evaluation
_PROBED = 4  # rows of each part, which are read again to see what is random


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
        outputs = [self._outputs(forward, chunk, False) for chunk in chunks]
        return torch.cat(outputs) if torch.is_tensor(outputs[0]) else outputs[0]

    def _outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        return _called(forward, self.inputs(handles, training))


def _called(forward: Callable[..., Any], x: Any) -> Any:
    """The logits for `x`, whose floats get the type of the model's parameters if those have one."""
    model = forward.args[0] if isinstance(forward, partial) else forward  # as augmentation binds it
    parameters: Any = getattr(getattr(model, "__self__", model), "parameters", list)()
    types = {parameter.dtype for parameter in parameters if parameter.is_floating_point()}
    if len(types) == 1:
        x = mapped(x, lambda values: values.to(*types) if values.is_floating_point() else values)
    return logits_of(call_with_keywords(forward, x) if isinstance(x, Mapping) else forward(x))


class Rows(Lazy):
    """The rows of all parts, numbered one after the other."""

    kind = "rows that are read batch by batch"

    def __init__(self, parts: dict[str, Any], collate: Collate | None, seed: int) -> None:
        self._places, self._parts = list(parts), list(parts.values())
        self._starts = np.cumsum([0, *map(len, self._parts)])
        self._collate, self._seed = collate, seed % 2**32
        self._digest = b""
        self._form: dict[str, tuple[tuple[int, ...], np.dtype]] = {}  # of the key "", if x has none
        self._labelled: np.ndarray | None = None  # [rows, positions], for labels of collated tokens
        self.token_range = (0, 0)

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
        shape, dtype = self._form.get("input_ids") or next(iter(self._form.values()))
        self.input_shape, is_array = shape or (1,), "" in self._form
        self.tokens, self.floats = (is_array and dtype.kind == kind for kind in "if")
        return np.split(self._joined_labels(labels), self._starts[1:-1])

    def _alone(self, row: int, draw: int = 0) -> tuple[Inputs, np.ndarray]:
        """A batch of one row without that axis, as evaluation sees it."""
        x, y = self._joined([self._read(row, draw)], [row])
        return mapped(x, lambda array: array[0]), y[0]

    def _is_repeatable(self, rows: range, place: str) -> bool:
        for row in rows:
            (x, y), (again, _), (_, other_y) = (self._alone(row, draw) for draw in (0, 0, 1))
            if not _equal(y, other_y):
                raise DataError(
                    f"{self._place(row)}: the label differs each time it is read, but labels are "
                    "read only once. Keep the randomness to the inputs."
                )
            if not _equal(x, again):
                logger.warning(
                    "%s draws from a generator of its own, which cannot be seeded. So a resume is "
                    "not exact, and changed inputs go unnoticed. Draw from torch, numpy.random or "
                    "random.",
                    place,
                )
                return False
        return True

    def _note_form(self, x: Inputs, row: int) -> None:
        """Keep each input's largest shape and its type. Only `collate` can join unlike shapes."""
        form = {name: (array.shape, array.dtype) for name, array in _named(x).items()}
        first = self._form or form
        if form.keys() != first.keys():
            raise DataError(
                f"{self._place(row)} has the inputs {_names(form)}, but the first row has "
                f"{_names(first)}. Give all rows the same."
            )
        for name, (shape, dtype) in form.items():
            before, usual = first[name]
            if len(shape) != len(before) or (shape != before and not self._collate):
                raise DataError(
                    f"{self._place(row)}: {name or 'x'} has the shape {shape}, but {before} in the "
                    "first row. Make them equal, or pass collate= to join such rows."
                )
            self._form[name] = tuple(map(max, shape, before)), dtype if dtype.kind == "f" else usual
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
        padded = np.full((len(labels), max(map(len, labels))), IGNORED)
        for row, y in enumerate(labels):
            padded[row, : len(y)] = y
        self._labelled = padded != IGNORED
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
        return typed(x, place), np.asarray(y)

    def _batch(self, handles: Tensor, training: bool) -> tuple[Any, np.ndarray]:
        import torch

        rows = handles.tolist()
        with seeded_globals(int(torch.randint(2**62, ())) if training else 0):
            given = [self.given(row) if training else self._read(row, 0) for row in rows]
            x, y = self._joined(given, rows)
        x = x.astype(np.float32, copy=False) if self.floats and isinstance(x, np.ndarray) else x
        return mapped(x, lambda array: torch.from_numpy(array).to(handles.device)), y

    def inputs(self, handles: Tensor, training: bool) -> Any:
        return self._batch(handles, training)[0]

    def _outputs(self, forward: Callable[..., Any], handles: Tensor, training: bool) -> Any:
        import torch

        x, y = self._batch(handles, training)
        outputs = _called(forward, x)
        if self._labelled is None or getattr(outputs, "shape", ())[:2] != y.shape:
            return outputs
        # The labels that are held have the longest row's length, and are padded on the right.
        held, now = self._labelled[handles.numpy(force=True)], y != IGNORED
        if (held.sum(1) != now.sum(1)).any():
            raise DataError(f"collate must pad the labels of tokens with {IGNORED}.")
        aligned = outputs.new_zeros((*held.shape, *outputs.shape[2:]))
        aligned[torch.from_numpy(held)] = outputs[torch.from_numpy(now)]
        return aligned

    def fingerprint(self) -> bytes:
        return self._digest

    def like(self) -> Inputs:
        """No rows, in the inputs' types and largest shapes."""
        empty = {name: np.empty((0, *shape), dtype) for name, (shape, dtype) in self._form.items()}
        return empty.get("", empty)

    def stored(self) -> dict[str, Any]:
        keys = mappings.stored_keys(like) if isinstance(like := self.like(), dict) else {}
        return keys | {"reader": "lazy", "collated": bool(self._collate)}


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


def mapped(x: Any, change: Callable[[Any], Any]) -> Any:
    return {name: change(v) for name, v in x.items()} if isinstance(x, Mapping) else change(x)


def _equal(first: Inputs, second: Inputs) -> bool:
    one, other = (
        {n: (a.shape, a.tobytes()) for n, a in _named(x).items()} for x in (first, second)
    )
    return one == other


def _sides(row: Any, place: str) -> tuple[Inputs, Any]:
    x, y = x_and_y(row, place)
    # Copied, as a Dataset may fill one buffer again and again, or hand out what it holds.
    return mapped(x, lambda value: np.array(as_array(value, place))), np.array(as_array(y, place))


def _stacked(values: Sequence[Any], place: str) -> Any:
    try:
        if isinstance(values[0], dict):
            return {name: np.stack([own[name] for own in values]) for name in values[0]}
        return np.stack(values)
    except (ValueError, KeyError):
        raise DataError(
            f"{place}: the rows of its batch differ in shape. Pass collate= to join them."
        ) from None


def typed(x: Inputs, place: str) -> Inputs:
    """In the types that the same rows get when they are all held."""
    if isinstance(x, dict):
        return {key: mappings.typed(v, key, place, lambda row: place) for key, v in x.items()}
    x = images.from_pixels(x) if images.are_pixels(x) else x
    return model_inputs(x, place, lambda row: place, tokens=True)
