"""Weights that do not train: `model.freeze`, and one copy of each such tensor for a search."""

import functools
import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import nn

from fedhpo.errors import ConfigError
from fedhpo.models.sharing import address, lazy_copy, memory_of, pieces_of
from fedhpo.models.state import HELD, Weights, dense_state

_LISTED = 6
_FROZEN_BUFFERS: WeakKeyDictionary[nn.Module, frozenset[str]] = WeakKeyDictionary()


def freezing(factory: Callable[..., Any], parts: Sequence[str]) -> Callable[..., Any]:
    """`factory`, whose models have the `parts` of `model.freeze` frozen."""
    if not parts:
        return factory

    def build(model_cfg: Any, input_shape: tuple[int, ...]) -> Any:
        model = factory(model_cfg, input_shape)
        if isinstance(model, nn.Module):
            freeze(model, parts)
        return model

    return build


def freeze(model: nn.Module, parts: Sequence[str]) -> None:
    """Freeze the parameters and buffers that have one of `parts` in their names.

    A layer with no other parameters is frozen with its buffers, and stays in evaluation mode: its
    dropout is off, and its statistics stay.
    """
    named = dict(model.named_parameters(remove_duplicate=False))
    buffers = dict(model.named_buffers(remove_duplicate=False))
    # A norm writes its statistics for as long as it trains, so they are frozen only with it.
    norms = (layer for layer in model.modules() if getattr(layer, "track_running_stats", False))
    statistics = {id(buffer) for norm in norms for buffer in norm.buffers()}
    chosen: set[int] = set()
    for part in parts:
        names = _matches(model, part, named)
        own_buffers = {id(buffer) for name, buffer in buffers.items() if part in name} - statistics
        if not names and not own_buffers:
            layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in named))
            shown = layers if len(layers) <= _LISTED else [*layers[:3], "...", *layers[-3:]]
            raise ConfigError(
                f"model.freeze: no parameter has '{part}' in its name. "
                f"The model's layers are {', '.join(shown)}."
            )
        chosen |= {id(named[name]) for name in names} | own_buffers
    if not any(p.requires_grad and id(p) not in chosen for p in named.values()):
        raise ConfigError(f"model.freeze: {list(parts)} leaves no parameter to train. Name less.")
    for parameter in named.values():
        if id(parameter) in chosen:
            parameter.requires_grad = False
    for layer in model.modules():
        own = set(map(id, layer.parameters()))
        if own and own <= chosen and not isinstance(layer, torch.jit.ScriptModule):
            layer.train = functools.partial(_stay_evaluating, layer)  # type: ignore[method-assign]
            layer.eval()
            chosen.update(map(id, layer.buffers()))
    _FROZEN_BUFFERS[model] = frozenset(name for name in buffers if id(buffers[name]) in chosen)


def frozen_buffers(model: nn.Module) -> frozenset[str]:
    """The buffers that `freeze` has frozen in this very model."""
    return _FROZEN_BUFFERS.get(model, frozenset())


def _matches(model: nn.Module, part: str, names: Collection[str]) -> list[str]:
    if part == "backbone":
        if (listed := getattr(model, "backbone_names", None)) is not None:
            return [name for name in listed if name in names]
        base = getattr(model, "base_model", None)  # as a model of transformers has
        if isinstance(base, nn.Module) and base is not model:
            inside = set(map(id, base.parameters()))
            if found := [name for name in names if part in name]:
                return found
            return [name for name, p in model.named_parameters() if id(p) in inside]
    return [name for name in names if part in name]


def _stay_evaluating(layer: nn.Module, mode: bool = True) -> nn.Module:
    return type(layer).train(layer, False)


class Held:
    """The tensors of one model that no course changes. Its copies share their memory."""

    def __init__(self, tensors: Weights, digests: dict[str, str]) -> None:
        self.tensors = tensors
        self.digest = _joined(digests)


class TensorPool:
    """Keeps one copy of equal tensors, whichever models and names they come under."""

    def __init__(self) -> None:
        self._tensors: WeakValueDictionary[tuple[Any, ...], torch.Tensor] = WeakValueDictionary()

    def hold(self, model: nn.Module, names: Collection[str]) -> Held:
        """Take the entries `names` out of what a course carries of `model`, and share them."""
        entries = dense_state(model, keep_vars=True)
        known = {_place(tensor): key[0] for key, tensor in self._tensors.items()}
        users: dict[Any, set[int]] = {}
        for entry in entries.values():
            users.setdefault(memory_of(entry), set()).add(id(entry))
        tensors, digests = {}, {}
        for name in filter(entries.__contains__, sorted(names)):
            entry = entries[name]
            digest = digests[name] = known.get(_place(entry)) or _digest(entry)
            key = digest, entry.device, entry.stride()
            if (tensor := self._tensors.get(key)) is None:
                tensor = self._tensors[key] = lazy_copy(entry)
            if (
                len(users.get(memory_of(entry), ())) < 2
            ):  # else it is tied by its data, and stays so
                entry.data = lazy_copy(tensor)
            tensors[name] = tensor
        HELD[model] = frozenset(tensors)
        return Held(tensors, digests)


def digest_of(tensors: Weights) -> str:
    """The digest that `Held` has for these."""
    return _joined({name: _digest(tensor) for name, tensor in tensors.items()})


def pretrained_digest(model: nn.Module) -> str:
    """Of the pretrained weights that `model` goes on to train; empty if it has none."""
    names = set(getattr(model, "backbone_names", ()))
    return digest_of({n: p for n, p in model.named_parameters() if n in names and p.requires_grad})


def _joined(digests: dict[str, str]) -> str:
    listed = json.dumps(sorted(digests.items())).encode()
    return hashlib.sha256(listed).hexdigest()[:16] if digests else ""


def _place(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.device, address(tensor), tensor.dtype, tensor.shape, tensor.stride()


def _digest(tensor: torch.Tensor) -> str:
    hashed = hashlib.sha256(f"{tensor.dtype}{list(tensor.shape)}".encode())
    for piece in pieces_of(tensor):
        hashed.update(piece)
    return hashed.hexdigest()
