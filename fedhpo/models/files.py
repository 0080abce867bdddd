"""A model's `state_dict` in a file: torch's format by the names .pt and .pth, else safetensors."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedhpo.errors import ConfigError
from fedhpo.models.frozen import digest_of
from fedhpo.models.sharing import pieces_of
from fedhpo.models.state import Weights, is_dense, tied_names

# There is one key only, since safetensors writes several in an order that differs between runs.
METADATA_KEY = "fedhpo"


def is_torch_file(path: Path) -> bool:
    """Whether a model file of that name has torch's format."""
    return path.suffix.lower() in (".pt", ".pth")


def model_pieces(
    state_dict: dict[str, Any], encoding: dict[str, Any], path: Path
) -> Iterator[bytes]:
    """The content of a model file by that name. Only safetensors has a place for `encoding`."""
    import safetensors.torch

    if is_torch_file(path):
        buffer = io.BytesIO()
        # Copies, since a view would drag its whole storage along.
        torch.save({n: _own(v) if is_dense(v) else v for n, v in state_dict.items()}, buffer)
        yield buffer.getvalue()
        return
    # safetensors would hold a backbone twice more. So it lays out only a header, of empty tensors.
    tensors = _dense_only(state_dict)
    empty = {name: torch.empty(0, dtype=value.dtype) for name, value in tensors.items()}
    header = json.loads(safetensors.torch.save(empty, {METADATA_KEY: json.dumps(encoding)})[8:])
    names, end = [name for name in header if name in tensors], 0
    for name in names:
        start, end = end, end + tensors[name].nbytes
        header[name] |= {"shape": list(tensors[name].shape), "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        yield from pieces_of(tensors[name])


def _own(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().contiguous().clone()


def _is_sparse(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is not torch.strided


def _dense_only(state_dict: dict[str, Any]) -> Weights:
    """What safetensors can hold: a sparse tensor as its indices and values, and no objects."""
    dense = {name: value for name, value in state_dict.items() if is_dense(value)}
    for name, value in state_dict.items():
        if _is_sparse(value):
            pairs = value.to_sparse_coo().coalesce()
            dense[f"{name}.indices"] = _own(pairs.indices())
            dense[f"{name}.values"] = _own(pairs.values())
    return dense


def _with_sparse(found: Mapping[str, Any], like: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `_dense_only`."""
    joined = dict(found)
    for name, value in like.items():
        parts = f"{name}.indices", f"{name}.values"
        if _is_sparse(value) and all(part in joined for part in parts):
            indices, values = (joined.pop(part) for part in parts)
            pairs = torch.sparse_coo_tensor(indices, values, value.shape, check_invariants=True)
            joined[name] = pairs.to_sparse(layout=value.layout)
    return joined


def _frozen_elsewhere(path: Path, place: str) -> Weights:
    """The frozen tensors that the file of a front's member leaves to the winner's file."""
    import safetensors

    try:
        with safetensors.safe_open(path, "pt") as file:
            frozen = json.loads(file.metadata()[METADATA_KEY])["model"]["frozen"]
        other, names, digest = (
            path.resolve().parent / frozen["file"],
            frozen["names"],
            frozen["digest"],
        )
    except (LookupError, TypeError, ValueError):
        return {}
    with suppress(OSError, TypeError, safetensors.SafetensorError):
        with safetensors.safe_open(other, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in names}
        if digest_of(tensors) == digest:
            return tensors
    raise ConfigError(
        f"{place} takes its frozen weights from {other.resolve()}, which is missing or holds "
        "others. Keep the two files where they were written, or run `fedhpo train` on its config, "
        "which writes a whole model."
    )


def load_weights(path: Path, model: nn.Module, place: str, way_out: str) -> None:
    """Load the `state_dict` in `path`, which must have the names and shapes of `model`'s."""
    import safetensors.torch

    if not path.is_file():
        raise ConfigError(f"{place} is not a file. Name one that federate.save_to has written.")
    try:
        if is_torch_file(path):
            found = torch.load(path, map_location="cpu", weights_only=True)
        else:
            found = safetensors.torch.load(path.read_bytes())
    except Exception as error:  # each kind of damage raises a type of its own
        raise ConfigError(
            f"{place} cannot be read ({type(error).__name__}). It must hold a state_dict of plain "
            "tensors: from torch.save if its name ends in .pt or .pth, else as safetensors."
        ) from error
    if not is_torch_file(path):
        found |= _frozen_elsewhere(path, place)
    if isinstance(found, Mapping) and isinstance(found.get("model"), Mapping):
        found = found["model"]  # FederatedScope stores the round beside the model
    like, tied = model.state_dict(), tied_names(model)
    if not isinstance(found, Mapping) or not all(
        torch.is_tensor(value) or not torch.is_tensor(like.get(name, torch.empty(0)))
        for name, value in found.items()
    ):
        raise ConfigError(f"{place} holds no state_dict. Save model.state_dict() there.")
    try:
        found = _with_sparse(found, like)
    except RuntimeError as error:
        raise ConfigError(f"{place} has a sparse tensor that does not fit: {error}.") from error
    # One name of a tied weight will do, and safetensors' save_model writes no more.
    faults = [f"'{name}' is missing" for name in tied if found.keys().isdisjoint(tied[name])]
    faults += [f"the model has no '{name}'" for name in found if name not in like]
    faults += [
        f"'{name}' has the shape {list(found[name].shape)}, not {list(tensor.shape)}"
        for name, tensor in like.items()
        if name in found and torch.is_tensor(tensor) and found[name].shape != tensor.shape
    ]
    if faults:
        raise ConfigError(f"{place} does not fit the model: {'; '.join(faults[:4])}. {way_out}")
    like.update(found)
    for name in tied.keys() - found.keys():
        del like[name]
    model.load_state_dict(like, strict=False)
