"""A copy of a module that trains as the module does, and a way to try one and leave no trace."""

import contextlib
import copy
import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any

import torch
from torch import nn

from fedhpo.models.sharing import lazy_copy, memory_of, same_values
from fedhpo.models.state import HELD, dense_state, is_dense

_LARGE = 1 << 16  # numbers, from which even a trained parameter is copied only when it is written
_CONTAINERS = (list, dict, OrderedDict, defaultdict)  # a subclass, such as a config, may be frozen


def copy_model(model: nn.Module) -> nn.Module:
    """`copy.deepcopy`, and what that refuses or loses. Frozen tensors are copied lazily."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    held = [*_attributes(model), *(h for p in parameters.values() for h in gradient_hooks(p))]
    memo: dict[int, Any] = {}
    for value in held:
        if isinstance(value, nn.UninitializedBuffer):
            memo[id(value)] = nn.UninitializedBuffer(device=value.device, dtype=value.dtype)  # type: ignore[call-arg]
        elif isinstance(value, torch.Tensor) and not value.is_leaf:  # such as weight_norm's weight
            memo[id(value)] = value.detach().clone()
        elif isinstance(value, torch.Tensor) and value.layout not in (
            torch.strided,
            torch.sparse_coo,
        ):
            memo[id(value)] = value.clone()
    _keep_shared_memory(model, memo)
    _copy_lazily(held, memo)
    cells = _open_closures(model, held, memo)
    copied = copy.deepcopy(model, memo)
    for cell, content in cells:
        cell.cell_contents = copy.deepcopy(content, memo)
    for name, new in copied.named_parameters():
        old = parameters[name]
        if not isinstance(new, nn.Parameter):  # TorchScript's are clones, which get no gradient
            new.detach_().requires_grad_(old.requires_grad)
        for hook in _hooks(old, "_backward_hooks"):
            new.register_hook(memo.get(id(hook), hook))
        for hook in _hooks(old, "_post_accumulate_grad_hooks"):
            new.register_post_accumulate_grad_hook(memo.get(id(hook), hook))
    if names := HELD.get(model):
        HELD[copied] = names
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
            entries = dense_state(model)  # which TorchScript has copied in full
            for name, entry in dense_state(copied, keep_vars=True).items():
                if name in names:
                    entry.data = lazy_copy(entries[name])
    return copied


def gradient_hooks(parameter: torch.Tensor) -> list[Any]:
    """The functions that see or change the gradient of `parameter`."""
    return _hooks(parameter, "_backward_hooks") + _hooks(parameter, "_post_accumulate_grad_hooks")


def _hooks(parameter: torch.Tensor, table: str) -> list[Any]:
    return list((getattr(parameter, table) or {}).values())  # torch has no public way to list them


def _attributes(model: nn.Module) -> Iterator[Any]:
    """What the layers hold, directly or in a container. Hooks and buffers are in such."""
    for layer in model.modules():
        for value in vars(layer).values():
            if isinstance(value, dict):
                yield from value.values()
            elif isinstance(value, list | tuple):
                yield from value
            else:
                yield value


def _keep_shared_memory(model: nn.Module, memo: dict[int, Any]) -> None:
    """Parameters that are tied by their data, as a decoder's transposed weight is, stay so."""
    plain = [p for p in model.parameters() if type(p) is nn.Parameter and p.layout is torch.strided]
    users = Counter(map(memory_of, plain))
    for parameter in plain:
        if users[memory_of(parameter)] > 1:
            data = copy.deepcopy(parameter.data, memo)
            memo[id(parameter)] = nn.Parameter(data, parameter.requires_grad)


def _copy_lazily(held: list[Any], memo: dict[int, Any]) -> None:
    """Of the plain tensors that have their memory to themselves, the frozen and the large."""
    plain = {id(t): t for t in held if type(t) in (nn.Parameter, torch.Tensor) and is_dense(t)}
    users = Counter(tensor.untyped_storage()._cdata for tensor in plain.values())  # noqa: SLF001
    for identity, tensor in plain.items():
        if identity in memo or users[tensor.untyped_storage()._cdata] > 1:  # noqa: SLF001
            continue
        if isinstance(tensor, nn.Parameter):
            if not tensor.requires_grad or tensor.numel() >= _LARGE:
                memo[identity] = nn.Parameter(lazy_copy(tensor), tensor.requires_grad)
        elif not (tensor.requires_grad or vars(tensor)) and tensor.is_contiguous():
            memo[identity] = lazy_copy(tensor)


def _open_closures(
    model: nn.Module, held: list[Any], memo: dict[int, Any]
) -> list[tuple[CellType, Any]]:
    """Give a function that closes over a part of `model` new cells, for the copies of the parts."""
    parts = set(map(id, itertools.chain(model.modules(), model.parameters(), model.buffers())))
    opened: list[tuple[CellType, Any]] = []
    for old in held:
        if not isinstance(old, FunctionType) or not old.__closure__ or id(old) in memo:
            continue
        cells = list(old.__closure__)
        for place, cell in enumerate(cells):
            if cell != CellType() and id(cell.cell_contents) in parts:
                cells[place] = CellType()
                opened.append((cells[place], cell.cell_contents))
        new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, tuple(cells))
        new.__kwdefaults__ = old.__kwdefaults__
        vars(new).update(vars(old))
        memo[id(old)] = new
    return opened


def _kept(tensor: torch.Tensor) -> torch.Tensor:
    is_plain = is_dense(tensor) and not tensor.requires_grad
    return lazy_copy(tensor) if is_plain else tensor.detach().clone()


@contextlib.contextmanager
def restored(model: nn.Module) -> Iterator[None]:
    """Put back the tensors, gradients, modes and attributes of `model` afterwards."""
    layers = [
        (layer, layer.training, dict(layer.named_buffers(recurse=False)))
        for layer in model.modules()
    ]
    held = [value for layer in model.modules() for value in vars(layer).values()]
    containers: list[Any] = [vars(layer) for layer in model.modules()]
    containers += [value for value in held if type(value) in _CONTAINERS]
    contents = [copy.copy(container) for container in containers]
    tensors = [*model.parameters(), *model.buffers(), *filter(torch.is_tensor, held)]
    values = [(t, _kept(t)) for t in tensors if t.layout is torch.strided]
    gradients = [(parameter, parameter.grad) for parameter in model.parameters()]
    try:
        yield
    finally:
        for container, content in zip(containers, contents, strict=True):
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(content)
        for layer, training, buffers in layers:
            if isinstance(layer, torch.jit.ScriptModule):  # which keeps these outside Python
                for name, value in {"training": training, **buffers}.items():
                    setattr(layer, name, value)
        for tensor, value in values:
            if tensor.shape != value.shape:
                tensor.data = value
            elif not same_values(tensor, value):  # an expanded tensor cannot be written to
                tensor.data.copy_(value)
        for parameter, gradient in gradients:
            parameter.grad = gradient
