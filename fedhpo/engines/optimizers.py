"""Checks an optimiser's arguments against `torch.optim`."""

import functools
import inspect
from typing import Any

import torch

from fedhpo.engines.interface import Optimizer
from fedhpo.errors import ConfigError, did_you_mean

_plain = functools.cache(Optimizer)


@functools.cache
def optimizer_defaults(name: str) -> dict[str, Any]:
    """The arguments that the optimiser `name` takes, with their defaults."""
    parameters = inspect.signature(getattr(torch.optim, name)).parameters
    return {key: parameter.default for key, parameter in parameters.items() if key != "params"}


@functools.cache
def _without_parameters(name: str) -> type:
    # A constructor checks its arguments, but adding parameters costs seconds of imports.
    def add_param_group(self: torch.optim.Optimizer, group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | group)  # LBFGS and Adagrad look at their group

    return type(name, (getattr(torch.optim, name),), {"add_param_group": add_param_group})


def checked_optimizer(
    name: str, arguments: dict[str, Any], momentum: float, section: str
) -> Optimizer:
    """The optimiser `name` with its further `arguments`, if torch accepts them."""
    if not arguments:
        return _plain(name)
    known = optimizer_defaults(name)
    for key in arguments.keys() - known.keys():
        raise ConfigError(
            f"{section}.{key}: {name} has no argument '{key}'.{did_you_mean(key, known)} "
            f"It takes: {', '.join(known)}."
        )
    given = {k: tuple(v) if isinstance(v, list) else v for k, v in sorted(arguments.items())}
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
