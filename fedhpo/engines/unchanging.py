"""Which entries of a model's `state_dict` no training changes, seen on a few rows."""

import torch
from torch import nn

from fedhpo.engines.average import frozen_names
from fedhpo.engines.calling import outputs_of
from fedhpo.engines.habits import shaken_copy
from fedhpo.models.generators import all_seeded
from fedhpo.models.own_code import doubtful_buffers
from fedhpo.models.sharing import lazy_copy, same_values
from fedhpo.models.state import dense_state, tied_names

_LARGE_BUFFER = 1 << 14  # numbers


def unchanging_names(model: nn.Module, x: torch.Tensor) -> set[str]:
    """The frozen parameters and the buffers that passes over the rows `x` do not write to.

    A buffer may be written only later. So a small one is trusted only in a model with frozen
    parameters, and in a layer that has no trained ones of its own. None is trusted that a branch
    of the model's code might write to.
    """
    entries, frozen = dense_state(model, keep_vars=True), frozen_names(model)
    names, doubtful = frozen & entries.keys(), doubtful_buffers(model)
    for name, buffer in model.named_buffers(remove_duplicate=False):
        if name in entries and name not in doubtful and not buffer.requires_grad:
            layer = model
            for step in name.split(".")[:-1]:
                layer = getattr(layer, step)
            trains = any(p.requires_grad for p in layer.parameters(recurse=False))
            if buffer.numel() >= _LARGE_BUFFER or (frozen and not trains):
                names.add(name)
    if not names:
        return names
    try:
        names -= _written(model, names, x)
    except Exception:  # the check of the engine, or the trial, reports what the model raises
        names &= frozen
    tied = tied_names(model)
    return {name for name in names if names.issuperset(tied[name])}


def _written(model: nn.Module, names: set[str], x: torch.Tensor) -> set[str]:
    model = shaken_copy(model)
    before = {n: t for n, t in dense_state(model, keep_vars=True).items() if n in names}
    values = {name: lazy_copy(tensor) for name, tensor in before.items()}
    versions = {name: tensor._version for name, tensor in before.items()}  # noqa: SLF001
    with all_seeded(0, x.device):
        with torch.enable_grad():
            outputs_of(model.train(), x.clone()).sum().backward()
        with torch.no_grad():
            outputs_of(model.eval(), x[:2].clone())
    after = dense_state(model, keep_vars=True)
    learning = {  # even if these passes did not call it
        path
        for path, layer in model.train().named_modules(remove_duplicate=False)
        if layer.training and getattr(layer, "track_running_stats", False)
    }
    return {
        name
        for name, tensor in before.items()
        if after[name] is not tensor
        or (name.rpartition(".")[0] in learning and not isinstance(tensor, nn.Parameter))
        or tensor._version != versions[name]  # noqa: SLF001
        or not same_values(tensor, values[name])
    }
