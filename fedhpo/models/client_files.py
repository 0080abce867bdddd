"""The file beside a model's that holds what its clients keep for themselves.

Each tensor has a first axis of rows. The metadata gives each client's row; several may share one.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from fedhpo.errors import ConfigError
from fedhpo.models.state import Weights

_METADATA_KEY = "fedhpo"


@dataclass(frozen=True)
class ClientModels:
    """What replaces some of the global model's tensors, for some clients."""

    rows: dict[str, int]  # by the client's name
    tensors: Weights
    model: str = ""  # the SHA-256 of the model's file

    def to_bytes(self) -> bytes:
        import safetensors.torch

        tensors = {name: value.cpu().contiguous().clone() for name, value in self.tensors.items()}
        about = json.dumps({"clients": self.rows, "model": self.model})
        return safetensors.torch.save(tensors, {_METADATA_KEY: about})


def read_client_models(path: Path) -> ClientModels:
    """The content of the file `path`."""
    import safetensors

    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()[_METADATA_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        rows = dict(about["clients"])
        if all(0 <= row < len(t) for row in set(rows.values()) for t in tensors.values()):
            return ClientModels(rows, tensors, about["model"])
        cause = "a client's row is missing"
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = type(error).__name__
    raise ConfigError(f"{path} holds no clients' models that can be read ({cause}).")
