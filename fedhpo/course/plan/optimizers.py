"""Checks an optimiser's name and arguments against `torch.optim`."""

import functools
import inspect
from typing import Any

import torch

from fedhpo.engines.interface import Optimizer
from fedhpo.errors import ConfigError, did_you_mean

_UNUSABLE = {"SparseAdam": "it needs sparse gradients"}
_CLASSES = {
    name: thing
    for name, thing in vars(torch.optim).items()
    if isinstance(thing, type)
    and issubclass(thing, torch.optim.Optimizer)
    and thing is not torch.optim.Optimizer
}
_SPELLINGS = {name.lower(): name for name in _CLASSES}
_PLAIN = {name: Optimizer(name) for name in _CLASSES}


def optimizer_name(name: str, section: str) -> str:
    """`name` as `torch.optim` spells it."""
    spelling = _SPELLINGS.get(name.lower())
    if spelling is None or spelling in _UNUSABLE:
        usable = sorted(_CLASSES.keys() - _UNUSABLE.keys())
        cause = (
            f"{spelling} cannot train a client, since {_UNUSABLE[spelling]}."
            if spelling
            else f"unknown optimiser '{name}'.{did_you_mean(name, usable)}"
        )
        raise ConfigError(f"{section}.type: {cause} Choose from: {', '.join(usable)}.")
    return spelling


@functools.cache
def optimizer_defaults(name: str) -> dict[str, Any]:
    """The arguments that the optimiser `name` takes, with their defaults."""
    parameters = inspect.signature(_CLASSES[name]).parameters
    return {key: parameter.default for key, parameter in parameters.items() if key != "params"}


@functools.cache
def _without_parameters(name: str) -> type:
    # A constructor checks its arguments, but adding parameters costs seconds of imports.
    def add_param_group(self: torch.optim.Optimizer, group: dict[str, Any]) -> None:
        self.param_groups.append(group)  # LBFGS looks at its group

    return type(name, (_CLASSES[name],), {"add_param_group": add_param_group})


def checked_optimizer(
    name: str, arguments: dict[str, Any], momentum: float, section: str
) -> Optimizer:
    """The optimiser `name` with its further `arguments`, if torch accepts them."""
    if not arguments:
        return _PLAIN[name]
    known = optimizer_defaults(name)
    for key in arguments.keys() - known.keys():
        raise ConfigError(
            f"{section}.{key}: {name} has no argument '{key}'.{did_you_mean(key, known)} "
            f"It takes: {', '.join(known)}."
        )
    given = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in sorted(arguments.items())
    }
    for key, value in given.items():
        if isinstance(known[key], bool) and not isinstance(value, bool):
            raise ConfigError(f"{section}.{key}: {value!r} is neither true nor false.")
    with_momentum = given | {"momentum": momentum} if "momentum" in known else given
    try:
        _without_parameters(name)([torch.zeros(1)], **with_momentum)
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        raise ConfigError(
            f"{section}: {name} refuses the arguments {with_momentum} ({error}). "
            f"See the documentation of torch.optim.{name}."
        ) from None
    return Optimizer(name, tuple(item for item in given.items() if item[1] != known[item[0]]))
