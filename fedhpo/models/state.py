"""What a course carries of a module: the tensors that are stacked, averaged and checkpointed."""

import copy
import operator
from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from fedhpo.models.sharing import lazy_copy, memory_of, same_values

Weights = dict[str, torch.Tensor]

# For a model and its copies, the entries that stay in the module because no course changes them.
HELD: WeakKeyDictionary[nn.Module, frozenset[str]] = WeakKeyDictionary()


def is_dense(value: Any) -> bool:
    """Whether an entry of a `state_dict` is an ordinary tensor."""
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and value.layout is torch.strided and not value.is_quantized


def dense_state(model: nn.Module, keep_vars: bool = False) -> Weights:
    """The `state_dict`, without sparse buffers and extra state, which stay as they were built."""
    entries = model.state_dict(keep_vars=keep_vars)
    return {name: value for name, value in entries.items() if is_dense(value)}


def carried_state(model: nn.Module, keep_vars: bool = False) -> Weights:
    """The dense entries that are not held."""
    entries, held = dense_state(model, keep_vars), HELD.get(model, ())
    return {name: value for name, value in entries.items() if name not in held}


def tied_names(model: nn.Module) -> dict[str, list[str]]:
    """For each dense entry, all the names under which its memory is known."""
    entries = dense_state(model)
    names: dict[Hashable, list[str]] = {}
    for name, value in entries.items():
        names.setdefault(memory_of(value) or name, []).append(name)
    return {name: names[memory_of(value) or name] for name, value in entries.items()}


def attribute(model: nn.Module, path: str) -> Any:
    """The attribute at a dotted path."""
    return operator.attrgetter(path)(model)


def set_attribute(model: nn.Module, path: str, value: torch.Tensor) -> None:
    """Set the attribute at a dotted path. One that is a Python number stays so."""
    owner, _, name = path.rpartition(".")
    is_tensor = torch.is_tensor(attribute(model, path))
    layer = attribute(model, owner) if owner else model
    setattr(layer, name, value.clone() if is_tensor else value.item())


class HeldEntries:
    """Undoes what one module has written into its held entries."""

    def __init__(self, model: nn.Module) -> None:
        held = HELD.get(model, ())
        entries = dense_state(model, keep_vars=True) if held else {}
        self._model = model
        self._entries = [(n, entry, lazy_copy(entry)) for n, entry in entries.items() if n in held]

    def reset(self) -> None:
        """Give them their first values."""
        for name, entry, first in self._entries:
            if not isinstance(entry, nn.Parameter):  # a buffer may have been assigned anew
                owner, _, last = name.rpartition(".")
                setattr(attribute(self._model, owner) if owner else self._model, last, entry)
            entry.requires_grad = False
            if not same_values(entry, first):
                entry.data = lazy_copy(first)


class ModelState:
    """Reads and loads the weights of one module.

    `unsaved` are attributes outside its `state_dict` that are carried too, with their first values.
    """

    def __init__(self, model: nn.Module, unsaved: Weights) -> None:
        self._model, self._unsaved = model, unsaved
        entries = model.state_dict()
        self._fixed = {name: value for name, value in entries.items() if not is_dense(value)}
        self._versions = getattr(entries, "_metadata", None)
        self.held = HeldEntries(model)

    def read(self) -> Weights:
        """The weights as they stand. They may share memory with the module."""
        return carried_state(self._model) | {
            path: torch.as_tensor(attribute(self._model, path), dtype=v.dtype, device=v.device)
            for path, v in self._unsaved.items()
        }

    def load(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Copy `weights` into the module."""
        self.held.reset()
        entries = _Entries(weights)
        for name, value in self._fixed.items():
            # A layer may keep the extra state that it is given, and change it.
            entries[name] = copy.deepcopy(value) if isinstance(value, dict | list) else value
        vars(entries)["_metadata"] = self._versions
        self._model.load_state_dict(entries, strict=False)
        for path in self._unsaved:
            set_attribute(self._model, path, weights[path])


class _Entries(dict[str, Any]):
    """A `state_dict` that can hold the layers' versions, as torch's own does."""


def widened(value: torch.Tensor) -> torch.Tensor:
    """`value` as real numbers that can be summed: half precision as float32, complex as pairs."""
    if value.is_complex():
        return torch.view_as_real(value)
    return value.float() if value.is_floating_point() and value.itemsize < 4 else value


def narrowed(value: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The reverse of `widened`, for a tensor of the shape and type of `like`."""
    if like.is_complex():
        return torch.view_as_complex(value.reshape(*like.shape, 2))
    return value.view(like.shape).to(like.dtype)
