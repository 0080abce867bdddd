"""Which entries of a model's `state_dict` are frozen, and so can be held once for all clients."""

import contextlib

import torch
from torch import nn

from fedhpo.engines.average import frozen_names
from fedhpo.engines.calling import outputs_of
from fedhpo.engines.habits import shaken_copy
from fedhpo.models.frozen import frozen_buffers
from fedhpo.models.generators import all_seeded
from fedhpo.models.sharing import lazy_copy, same_values
from fedhpo.models.state import dense_state, tied_names


def unchanging_names(model: nn.Module, x: torch.Tensor) -> set[str]:
    """The frozen parameters and buffers, but for those that passes over the rows `x` write to.

    A buffer is frozen by `model.freeze` alone: no dry run can show that it is never written later.
    """
    names = (frozen_names(model) | frozen_buffers(model)) & dense_state(model).keys()
    if not names:
        return names
    with contextlib.suppress(Exception):  # the check of the engine, or the trial, reports it
        names -= _written(model, names, x)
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
    return {
        name
        for name, tensor in before.items()
        if after[name] is not tensor
        or tensor._version != versions[name]  # noqa: SLF001
        or not same_values(tensor, values[name])
    }
