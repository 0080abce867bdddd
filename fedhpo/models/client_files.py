"""The file beside a model's that holds what its clients keep for themselves.

Each tensor has a first axis of rows. The metadata gives each client's row; several may share one.
Models that clients have fine-tuned for their scores are there too, under names of their own.
The models of `hpo.personalize` have a second file of this form, with their mixing weights.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import torch

from fedhpo.errors import ConfigError
from fedhpo.models.files import METADATA_KEY
from fedhpo.models.state import Weights

_TUNED = "finetuned/"


@dataclass(frozen=True)
class ClientModels:
    """What replaces some of the global model's tensors, for some clients."""

    rows: dict[str, int]  # by the client's name
    tensors: Weights
    model: str = ""  # the SHA-256 of the model's file
    tuned: "ClientModels | None" = None
    mix: dict[str, float] = field(default_factory=dict)  # by the client's name, for `mixed`
    logs: bool = False  # for `mixed`

    @property
    def names(self) -> list[str]:
        """The clients that have a model of their own."""
        return list(self.rows | (self.tuned.rows if self.tuned else {}))

    def of(self, client: str) -> Weights:
        """The tensors with which a client was scored; none if those were the global ones."""
        if self.tuned and client in self.tuned.rows:
            return self.tuned.of(client)
        row = self.rows.get(client)
        return {} if row is None else {name: rows[row] for name, rows in self.tensors.items()}

    def to_bytes(self) -> bytes:
        import safetensors.torch

        tensors, about = dict(self.tensors), {"clients": self.rows, "model": self.model}
        if self.tuned:
            tensors |= {_TUNED + name: value for name, value in self.tuned.tensors.items()}
            about["finetuned"] = self.tuned.rows
        copies = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
        return safetensors.torch.save(copies, {METADATA_KEY: json.dumps(about)})

    def is_whole(self) -> bool:
        rows = set(self.rows.values())
        return all(0 <= row < len(tensor) for row in rows for tensor in self.tensors.values())


def mixed(shared: torch.Tensor, own: torch.Tensor, mix: Any, logs: bool) -> torch.Tensor:
    """Two models' outputs, with the weight `mix` on `own`. With `logs`, log-probabilities."""
    outputs = mix * own + (1 - mix) * shared
    return outputs.log_softmax(-1) if logs else outputs


class MixedModelsWriter:
    """Writes clients' models as they come, since all of them together may exceed the memory.

    safetensors writes only whole files, so this lays one out: the header's length, the header,
    and the tensors' bytes. The header comes last, into the room that was left for it.
    """

    def __init__(self, file: BinaryIO, model: str) -> None:
        self._file, self._model = file, model

    def begin(self, mix: dict[str, float], like: Weights, logs: bool) -> None:
        """Make room for a model with the tensors `like` for each client whose mix is not 0."""
        import safetensors.torch

        clients = [client for client in mix if mix[client]]
        self._rows, self._like, self._logs = {c: r for r, c in enumerate(clients)}, like, logs
        empty = {name: torch.empty(0, dtype=value.dtype) for name, value in like.items()}
        kinds, end, self._written = json.loads(safetensors.torch.save(empty)[8:]), 0, 0
        self._tensors: dict[str, Any] = {}
        for name in sorted(like, key=lambda name: -like[name].itemsize):  # which aligns them all
            start, end = end, end + len(clients) * like[name].nbytes
            place = {"shape": [len(clients), *like[name].shape], "data_offsets": [start, end]}
            self._tensors[name] = kinds[name] | place
        self._room = self._padded(len(self._header(mix)))

    def add(self, weights: Weights) -> None:
        """The models of the next clients, [clients, *shape]."""
        for name, like in self._like.items():
            start = self._tensors[name]["data_offsets"][0] + self._written * like.nbytes
            self._file.seek(8 + self._room + start)
            flat = weights[name].to("cpu", like.dtype).flatten().clone()  # for a stride of 1
            self._file.write(flat.view(torch.uint8).numpy().data)
        self._written += len(next(iter(weights.values())))

    def finish(self, mix: dict[str, float]) -> None:
        """`mix` is as it began, but with a 0 for any client that has given its model up."""
        if not any(mix.values()):
            self._tensors = {}
            self._room = self._padded(len(self._header(mix)))
            self._file.truncate(0)
        self._file.seek(0)
        self._file.write(self._room.to_bytes(8, "little") + self._header(mix).ljust(self._room))

    def _header(self, mix: dict[str, float]) -> bytes:
        rows = {client: self._rows[client] for client in mix if mix[client]}
        about = {"clients": rows, "model": self._model, "mix": mix, "logs": self._logs}
        header = {"__metadata__": {METADATA_KEY: json.dumps(about)}} | self._tensors
        return json.dumps(header).encode()

    @staticmethod
    def _padded(length: int) -> int:
        return length + -length % 8


def read_client_models(path: Path) -> ClientModels:
    """The content of the file `path`."""
    import safetensors

    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()[METADATA_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        own = {n.removeprefix(_TUNED): tensors.pop(n) for n in [*tensors] if n.startswith(_TUNED)}
        tuned = ClientModels(dict(about.get("finetuned", {})), own)
        rows = dict(about["clients"])
        mix = {name: float(weight) for name, weight in dict(about.get("mix", {})).items()}
        mixing = mix, bool(about.get("logs"))
        found = ClientModels(rows, tensors, about["model"], tuned if own else None, *mixing)
        if found.is_whole() and tuned.is_whole():
            return found
        cause = "a client's row is missing"
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = type(error).__name__
    raise ConfigError(f"{path} holds no clients' models that can be read ({cause}).")
