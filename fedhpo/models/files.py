"""A model's `state_dict` in a file: torch's format by the names .pt and .pth, else safetensors."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fedhpo.errors import ConfigError

Weights = dict[str, torch.Tensor]

_TORCH_SUFFIXES = (".pt", ".pth")
# There is one key only, since safetensors writes several in an order that differs between runs.
_METADATA_KEY = "fedhpo"


def model_bytes(state_dict: Weights, encoding: dict[str, Any], path: Path) -> bytes:
    """The content of a model file by that name. Only safetensors has a place for `encoding`."""
    import safetensors.torch

    # Copies, since a view would drag its whole storage along and safetensors refuses tied ones.
    own = {name: w.detach().cpu().contiguous().clone() for name, w in state_dict.items()}
    if path.suffix.lower() in _TORCH_SUFFIXES:
        buffer = io.BytesIO()
        torch.save(own, buffer)
        return buffer.getvalue()
    return safetensors.torch.save(own, {_METADATA_KEY: json.dumps(encoding)})


def read_model(path: Path, like: Weights) -> Weights:
    """The `state_dict` in `path`, which must have the names and shapes of `like`."""
    import safetensors.torch

    place = f"federate.restore_from: {path}"
    if not path.is_file():
        raise ConfigError(f"{place} is not a file. Name one that federate.save_to has written.")
    try:
        if path.suffix.lower() in _TORCH_SUFFIXES:
            found = torch.load(path, map_location="cpu", weights_only=True)
        else:
            found = safetensors.torch.load(path.read_bytes())
    except Exception as error:  # each kind of damage raises a type of its own
        raise ConfigError(
            f"{place} cannot be read ({type(error).__name__}). It must hold a state_dict of plain "
            "tensors: from torch.save if its name ends in .pt or .pth, else as safetensors."
        ) from error
    if isinstance(found, Mapping) and isinstance(found.get("model"), Mapping):
        found = found["model"]  # FederatedScope stores the round beside the model
    if not isinstance(found, Mapping) or not all(map(torch.is_tensor, found.values())):
        raise ConfigError(f"{place} holds no state_dict. Save model.state_dict() there.")
    faults = [f"'{name}' is missing" for name in like if name not in found]
    faults += [f"the model has no '{name}'" for name in found if name not in like]
    faults += [
        f"'{name}' has the shape {list(found[name].shape)}, not {list(tensor.shape)}"
        for name, tensor in like.items()
        if name in found and found[name].shape != tensor.shape
    ]
    if faults:
        raise ConfigError(
            f"{place} does not fit the model: {'; '.join(faults[:4])}. "
            "Use the model settings that it was trained with."
        )
    return {name: found[name].detach() for name in like}
