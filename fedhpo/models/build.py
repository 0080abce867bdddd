"""Making a model from a registered name, a function, a class or a module."""

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.errors import ConfigError
from fedhpo.models.copies import copy_model
from fedhpo.models.generators import all_seeded
from fedhpo.models.sharing import make_shareable, memory_of
from fedhpo.models.size import built_if_small, built_within_limits
from fedhpo.models.state import is_dense
from fedhpo.register import MODELS


def model_factory(model: Any, name: str) -> Callable[..., Any]:
    """A `fn(model_cfg, input_shape)` for what the user gave as `model`, or else for `name`."""
    if model is None:
        return MODELS[name]
    if isinstance(model, nn.Module):
        return lambda model_cfg, input_shape: copy_model(model)
    if not callable(model):
        raise ConfigError(
            f"model: give a torch.nn.Module or a function that makes one, not {model!r:.60}."
        )
    parameters = inspect.signature(model).parameters.values()
    # A class such as Net(hidden=32, classes=10) is called without arguments, although it takes two.
    optional = all(
        p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters
    )
    if optional and (
        isinstance(model, type) or not any(p.kind is p.VAR_POSITIONAL for p in parameters)
    ):
        return lambda model_cfg, input_shape: model()
    return model


def build_model(factory: Any, model_cfg: Any, rows: np.ndarray, seed: int) -> nn.Module:
    """A model on the CPU for inputs like `rows`, with the initial weights of `seed`."""
    return built_within_limits(functools.partial(_build, factory, model_cfg, rows, seed), "model")


def require_size(factory: Any, model_cfg: Any, rows: np.ndarray, place: str) -> None:
    """Refuse a model that is too large, without building a large one."""
    built_if_small(functools.partial(_build, factory, model_cfg, rows, 0), place)


def _build(factory: Any, model_cfg: Any, rows: np.ndarray, seed: int) -> nn.Module:
    with all_seeded(seed, torch.device("cpu")):
        model = factory(model_cfg, rows.shape[1:])
        if not isinstance(model, nn.Module):
            raise ConfigError(f"The model's factory gave {model!r:.60}. Return a torch.nn.Module.")
        model.cpu()
        if lazy_names(model):
            with torch.no_grad():
                first_outputs(model.eval(), torch.from_numpy(rows[:2]))
            model.train()
    if unreached := lazy_names(model):
        raise ConfigError(
            f"model: the lazy '{unreached[0]}' has no shape after a forward pass in evaluation "
            "mode. Remove its layer, or give the layer its number of inputs."
        )
    _own_frozen_memory(model)
    return model


def _own_frozen_memory(model: nn.Module) -> None:
    """Libraries map a file of weights into memory, which each copy of the model would copy."""
    plain = [p for p in model.parameters() if type(p) is nn.Parameter and is_dense(p)]
    if all(parameter.requires_grad or parameter.is_meta for parameter in plain):
        return
    users = Counter(map(memory_of, plain))
    for parameter in [p for p in plain if not p.requires_grad and users[memory_of(p)] == 1]:
        make_shareable(parameter)


def lazy_names(model: nn.Module) -> list[str]:
    """The parameters and buffers that still wait for their shape."""
    named = [*model.named_parameters(), *model.named_buffers()]
    return [name for name, value in named if nn.parameter.is_lazy(value)]


def first_outputs(model: nn.Module, x: torch.Tensor) -> tuple[Any, torch.dtype]:
    """What `model` returns for `x`, and the type it takes them in: theirs, or else a weight's."""
    try:
        return model(x.clone()), x.dtype
    except (RuntimeError, ValueError):
        for dtype in dict.fromkeys(parameter.dtype for parameter in model.parameters()):
            if x.is_floating_point() and dtype.is_floating_point and dtype != x.dtype:
                with contextlib.suppress(RuntimeError, ValueError):
                    return model(x.to(dtype)), dtype
        raise
