"""Making a model from a registered name, a function, a class or a module."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from fedhpo.errors import ConfigError
from fedhpo.register import MODELS


def model_factory(model: Any, name: str) -> Callable[..., Any]:
    """A `fn(model_cfg, input_shape)` for what the user gave as `model`, or else for `name`."""
    if model is None:
        return MODELS[name]
    if isinstance(model, nn.Module):
        return lambda model_cfg, input_shape: copy.deepcopy(model)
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
    # Layers draw from torch's global generator, so it is seeded for them and then put back.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = factory(model_cfg, rows.shape[1:])
        if not isinstance(model, nn.Module):
            raise ConfigError(f"The model's factory gave {model!r:.60}. Return a torch.nn.Module.")
        model.cpu()
        if any(map(nn.parameter.is_lazy, model.parameters())):
            with torch.no_grad():
                model.eval()(torch.from_numpy(rows))
            model.train()
    return model
