"""Loaded data as clients' parts, for training code of the user's own."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

import numpy as np

from fedhpo.data.dataset import FederatedData
from fedhpo.data.row_source import Lazy, Rows
from fedhpo.data.settings import DataSettings
from fedhpo.data.source import Source
from fedhpo.errors import ConfigError


class Parts(dict[str, dict[str, Any]]):
    """`{client: {split: part}}`. It remembers what arrays cannot say, such as absent classes."""

    def __init__(self, data: FederatedData, settings: DataSettings, lazy: bool) -> None:
        super().__init__({name: {} for name in data.names})
        for name, split in data.splits.items():
            y = split.y
            if data.targets.scale:
                y = data.targets.in_own_unit(y).astype(np.float32)
            for client, own in enumerate(self.values()):
                rows = slice(*split.offsets[client : client + 2])
                if rows.stop > rows.start or data.source is None:
                    own[name] = _part(data.source, split.x[rows], y[rows], lazy)
        self._data, self._made = _as_given(data), (settings, _digest(self))

    def loaded_under(self, settings: DataSettings) -> FederatedData | None:
        """The data that these were made of, unless they or the settings have changed since."""
        return self._data if (settings, _digest(self)) == self._made else None


def _as_given(data: FederatedData) -> FederatedData:
    """A model that is trained on encoded arrays predicts on such, and gives classes as indices."""
    if data.source:
        return data
    classes = data.classes and tuple(map(str, range(len(data.classes))))
    targets = replace(data.targets, written=())
    steps = data.preparation.get("transform")
    preparation = {"transformed": steps} if steps else {}
    return FederatedData(data.names, data.splits, classes, targets=targets, preparation=preparation)


@dataclass(frozen=True, eq=False)
class _View:
    """A Dataset of some of a lazy source's rows."""

    source: Lazy = field(repr=False)
    handles: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)
    identity: str = field(default_factory=lambda: uuid4().hex)  # which outlasts pickling

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> Any:
        import torch

        if isinstance(self.source, Rows):
            return self.source.given(int(self.handles[index]))
        return self.source.inputs(torch.from_numpy(self.handles[[index]]), False)[0], self.y[index]


def _part(source: Source | None, x: np.ndarray, y: np.ndarray, lazy: bool) -> Any:
    if source is None:
        return x, y
    if lazy and isinstance(source, Lazy):
        return _View(source, x[:, 0], y)
    import torch

    inputs = source.inputs(torch.from_numpy(x[:, 0]), False)
    named = inputs if isinstance(inputs, Mapping) else {"": inputs}
    if "edge_index" in named or any(
        getattr(v, "shape", ())[:1] != (len(y),) for v in named.values()
    ):
        raise ConfigError(
            f"load_data gives each row's inputs by themselves, which {source.kind} does not have: "
            "edges join its rows or their parts. To train a network of your own on it, pass model=."
        )
    arrays = {name: value.numpy() for name, value in named.items()}
    return arrays.get("", arrays), y


def _digest(value: Any) -> bytes:
    """Of all that nested parts hold."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        form = f"{value.dtype.str}{value.shape}".encode()
        return form + hashlib.sha256(np.ascontiguousarray(value).reshape(-1).data).digest()
    if isinstance(value, Mapping | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        return hashlib.sha256(b",".join(map(_digest, items))).digest()
    return repr(value if isinstance(value, str | _View) else id(value)).encode()
