"""The file beside a model's that holds what its clients keep for themselves.

Each tensor has a first axis of rows. The metadata gives each client's row; several may share one.
Models that clients have fine-tuned for their scores are there too, under names of their own.
"""

import json
from dataclasses import dataclass
from pathlib import Path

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


def read_client_models(path: Path) -> ClientModels:
    """The content of the file `path`."""
    import safetensors

    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()[METADATA_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        own = {n.removeprefix(_TUNED): tensors.pop(n) for n in [*tensors] if n.startswith(_TUNED)}
        tuned = ClientModels(dict(about.get("finetuned", {})), own)
        found = ClientModels(
            dict(about["clients"]), tensors, about["model"], tuned if own else None
        )
        if found.is_whole() and tuned.is_whole():
            return found
        cause = "a client's row is missing"
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = type(error).__name__
    raise ConfigError(f"{path} holds no clients' models that can be read ({cause}).")
