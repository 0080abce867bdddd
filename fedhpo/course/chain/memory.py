"""What a trial's server and clients remember beside the global weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fedhpo.engines.device import upload
from fedhpo.engines.interface import Weights


class ClientRows:
    """Named tensors with a row for each client that has been given one, changed in place."""

    def __init__(self, clients: np.ndarray | None = None, tensors: Weights | None = None) -> None:
        known = [] if clients is None else clients.tolist()
        self._rows = {client: row for row, client in enumerate(known)}
        self._tensors = tensors or {}  # each [capacity, ...]

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def clients(self) -> np.ndarray:
        """The client of each row."""
        return np.fromiter(self._rows, np.int64, len(self._rows))

    @property
    def tensors(self) -> Weights:
        """Views of the rows that are in use."""
        return {name: self.tensor(name) for name in self._tensors}

    def tensor(self, name: str) -> torch.Tensor:
        held = self._tensors[name]
        return held if held.shape[0] == len(self._rows) else held[: len(self._rows)]

    def copy(self) -> "ClientRows":
        return ClientRows(self.clients, {name: t.clone() for name, t in self.tensors.items()})

    def are(self, clients: np.ndarray) -> bool:
        """Whether the rows are those of `clients`, in that order."""
        return len(clients) == len(self._rows) and clients.tolist() == list(self._rows)

    def lay_over(self, target: Weights, clients: np.ndarray) -> None:
        """Copy the rows of those `clients` that have some into `target`, [clients, ...]."""
        if not self._rows:
            return
        if self.are(clients):
            for name, tensor in self.tensors.items():
                if name in target:  # a checkpoint of 0.1.0 has constant buffers too
                    target[name].copy_(tensor)
            return
        rows = np.array([self._rows.get(client, -1) for client in clients.tolist()], np.int64)
        device, places = next(iter(target.values())).device, np.flatnonzero(rows >= 0)
        source, place = upload(rows[places], device), upload(places, device)
        for name, tensor in self._tensors.items() if len(places) else ():
            if name in target:
                own = tensor.index_select(0, source).to(target[name].dtype)
                target[name].index_copy_(0, place, own)

    def put(self, clients: np.ndarray, values: Weights) -> None:
        """Give `clients` copies of `values`, [clients, ...]."""
        used = len(self._rows)
        rows = np.array([self._rows.setdefault(c, len(self._rows)) for c in clients.tolist()], int)
        index = upload(rows, next(iter(values.values())).device)
        for name, value in values.items():
            held = self._tensors.get(name, value[:0])
            if len(held) < len(self._rows) or name not in self._tensors:
                # Memory that was never written takes no room.
                grown = held.new_empty((max(len(self._rows), 2 * used), *value.shape[1:]))
                grown[:used] = held[:used]
                held = self._tensors[name] = grown
            held.index_copy_(0, index, value.to(held.dtype))


@dataclass
class Memory:
    """A cohort changes its own copy in place."""

    kept: ClientRows = field(default_factory=ClientRows)  # the tensors that stay on a client
    personal: ClientRows = field(default_factory=ClientRows)  # whole models, which are scored
    server: dict[str, dict[str, Any]] = field(default_factory=dict)  # by algorithm, then by name
    states: dict[str, dict[str, ClientRows]] = field(default_factory=dict)

    def copy(self) -> "Memory":
        return Memory(
            self.kept.copy(),
            self.personal.copy(),
            {key: {n: _copy(v) for n, v in own.items()} for key, own in self.server.items()},
            {key: {n: rows.copy() for n, rows in own.items()} for key, own in self.states.items()},
        )

    def keep_only(self, keys: set[str]) -> None:
        """An algorithm that is turned off forgets, and starts afresh if it comes back."""
        self.server = {key: own for key, own in self.server.items() if key in keys}
        self.states = {key: own for key, own in self.states.items() if key in keys}

    def as_data(self) -> dict[str, Any]:
        """Nested dicts of arrays, tensors and numbers."""
        states = {key: {n: _data(r) for n, r in own.items()} for key, own in self.states.items()}
        own = {"kept": _data(self.kept), "personal": _data(self.personal)}
        return {
            name: part
            for name, part in (own | {"server": self.server, "states": states}).items()
            if part
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Memory":
        """The reverse of `as_data`."""
        states = data.get("states", {})
        return cls(
            ClientRows(*data.get("kept", ())),
            ClientRows(*data.get("personal", ())),
            data.get("server", {}),
            {key: {n: ClientRows(*rows) for n, rows in own.items()} for key, own in states.items()},
        )


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _data(rows: ClientRows) -> list[Any]:
    return [rows.clients, rows.tensors] if len(rows) else []


def slices(count: int, most: int) -> Iterator[slice]:
    """`range(count)` in parts of at most `most`."""
    return (slice(start, min(start + most, count)) for start in range(0, count, most))
